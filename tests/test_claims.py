"""The papers' claims, the note on departures, and the check of a row's table."""

import csv
from itertools import combinations, product

import numpy as np
import pytest
from conftest import run_cli, run_cli_expecting_error

from chimesep.corpus.manifest import Utterance
from chimesep.corpus.mixing import Mixture, serialise_mixtures
from chimesep.pipeline.results.score import summarise_outcomes
from chimesep.scoring.catalogue import find_similar_table, get_table_info
from chimesep.scoring.claim_tables import describe_result
from chimesep.scoring.claims import ClaimResult, load_claims
from chimesep.scoring.departures import format_departures
from chimesep.scoring.statistics import Estimate, Outcome, serialise_outcomes
from chimesep.store.artefact import Artefact, write_artefact
from chimesep.store.audio import Clip
from chimesep.store.config import get_changed_settings, get_preset_path, load_settings

CLAIMS = {claim.id: claim for claim in load_claims()}
# The planted SIR, SAR and SDR of each system, for different genders and for the same gender.
PLANTED_DECIBELS = {"nfhmm": (12, 9), "plca": (10, 5), "word-loop": (12, 10), "no-grammar": (9, 9)}


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def write_separation_inputs(directory, *, name="toy", search="screen", genders="mmmfff"):
    """Write mixtures and planted ratios, and return the arguments of `score` before -o."""
    rng = np.random.default_rng(0)
    mixtures = []
    for (first, second), take in product(combinations(range(6), 2), range(3)):
        pair = [Utterance(f"s{i}_{take}", f"s{i}", ("go",), Clip("a.wav")) for i in (first, second)]
        is_same = genders[first] == genders[second]
        mixtures.append(Mixture(*pair, "same-gender" if is_same else "different-gender"))
    truth = directory / "mixtures.npz"
    info = {"name": name, "set": "test", "notes": []}
    write_artefact(truth, "mixtures", serialise_mixtures(mixtures), info=info)
    arguments = ["score", truth]
    for system, decibels in PLANTED_DECIBELS.items():
        means = [decibels[mixture.condition == "same-gender"] for mixture in mixtures]
        arrays = {metric: rng.normal(means, 0.2) for metric in ("sir", "sar", "sdr")}
        info = {"mixtures": Artefact(truth).digest, "notes": [], "search": search}
        if system == "nfhmm":
            arrays["pruned"] = rng.normal(99.5, 0.1, len(mixtures))
        write_artefact(directory / f"{system}.npz", "ratios", arrays, info=info)
        arguments.append(f"separation:{system}={directory / system}.npz")
    return arguments


def test_published_values_of_claims_follow_from_the_published_tables():
    checked_count = 0
    for claim in CLAIMS.values():
        values = [get_table_info(cell.table).get_published_value(*cell[1:]) for cell in claim.terms]
        if all(values):
            expected = np.dot(list(map(float, values)), list(claim.terms.values()))
            assert claim.paper == pytest.approx(expected), claim.id
            checked_count += 1
        minimum, maximum = claim.required_range
        assert claim.paper is None or minimum < claim.paper < maximum
    assert checked_count == 17


@pytest.mark.parametrize(
    ("identifier", "low", "high", "verdict", "size", "description"),
    [
        ("sc-average", 1, 5, "holds", "as-published", "Reproduced"),
        ("sc-average", 1, 2, "holds", "smaller", "Reproduced (smaller than published)"),
        ("sc-average", -1, 5, "unclear", "as-published", "Inconclusive"),
        ("sc-average", -3, -1, "reversed", "smaller", "Not reproduced (the opposite holds)"),
        ("sir-same-gender", 2, 4, "holds", "smaller", "Not reproduced (a gain, but too small)"),
        ("sir-same-gender", 2, 9, "holds", "as-published", "Inconclusive (a gain, of uncertain"),
        ("same-gender-loss-sir", 2, 4, "holds", "larger", "Not reproduced (too large)"),
        ("same-gender-loss-sir", 0.2, 4, "holds", "as-published", "Inconclusive"),
        ("sc-gap-to-true-speaker", 3, 6, "holds", "larger", "Not reproduced (too large)"),
        ("sc-gap-to-true-speaker", -1, 1, "unclear", "as-published", "Reproduced"),
        ("enhancement-noisy-end", 5, 9, "holds", "", "Not reproduced (too large)"),
        ("pruning-paper-rule", 20, 22, "holds", "smaller", "Not reproduced (too small)"),
    ],
)
def test_a_claim_about_a_magnitude_needs_more_than_its_sign(
    identifier, low, high, verdict, size, description
):
    claim = CLAIMS[identifier]
    result = ClaimResult(claim, Estimate(claim.first_cell, (low + high) / 2, low, high, 9, 3))
    assert (result.verdict, result.size) == (verdict, size)
    assert describe_result(result).startswith(description)


def test_score_recovers_planted_claims_and_keeps_them_when_rescored(tmp_path):
    score = write_separation_inputs(tmp_path)
    run_cli(*score, "-o", tmp_path / "ssc.csv")
    claims = {row["claim"]: row for row in read_csv(tmp_path / "ssc-claims.csv")}
    for identifier, value, verdict, size in [
        ("sir-different-gender", 2, "holds", "smaller"),
        ("same-gender-loss-sdr", 3, "holds", "larger"),
        ("plca-loses-more-sdr", 2, "holds", "larger"),
        ("language-model-different-gender", 4, "holds", ""),
        ("language-model-same-gender", -4, "reversed", ""),
        ("grammar-different-gender", 0, "unclear", ""),
        ("grammar-same-gender", -1, "reversed", ""),
        ("word-models-different-gender", 3, "holds", ""),
        ("pruning-beam-search", 99.5, "holds", "larger"),
    ]:
        row = claims[identifier]
        assert float(row["value"]) == pytest.approx(value, abs=0.2)
        assert (row["verdict"], row["size"]) == (verdict, size), identifier
    assert "pruning-paper-rule" not in claims
    assert {row["metric"] for row in read_csv(tmp_path / "ssc.csv")} == {"sir", "sar", "sdr"}
    run_cli("report", tmp_path / "ssc.npz", "-o", tmp_path / "ssc.html")
    for suffix in "md", "tex", "html":
        text = (tmp_path / f"ssc.{suffix}").read_text(encoding="utf-8")
        for expected in "Not reproduced (too large)", "Departures from", "the 6 speakers":
            assert expected in text

    run_cli(*score[:2], f"all:all={tmp_path}/ssc.npz", "-o", tmp_path / "again.csv")
    for suffix in ".md", "-claims.csv":
        assert (tmp_path / f"again{suffix}").read_bytes() == (
            tmp_path / f"ssc{suffix}"
        ).read_bytes()
    run_cli("sweep", "plca.components", tmp_path / "ssc.npz", "-o", tmp_path / "sweep.csv")
    intervals = [
        [(row["low"], row["high"]) for row in read_csv(tmp_path / name)]
        for name in ("ssc.csv", "sweep.csv")
    ]
    assert intervals[0] == intervals[1]


def test_a_row_that_is_a_copy_of_another_tests_no_claim(tmp_path):
    score = write_separation_inputs(tmp_path)
    (tmp_path / "word-loop.npz").write_bytes((tmp_path / "nfhmm.npz").read_bytes())
    run_cli(*score, "-o", tmp_path / "ssc.csv")
    claims = {row["claim"] for row in read_csv(tmp_path / "ssc-claims.csv")}
    assert "word-models-same-gender" in claims
    assert "grammar-same-gender" not in claims


def test_claims_replaces_its_own_page_but_not_an_edited_one(tmp_path):
    run_cli(*write_separation_inputs(tmp_path), "-o", tmp_path / "ssc.csv")
    page = tmp_path / "claims.md"
    arguments = "claims", tmp_path / "ssc.npz", "-o", page
    run_cli(*arguments)
    run_cli(*arguments)
    page.write_text("my notes")
    assert "was edited" in run_cli_expecting_error(*arguments)
    assert page.read_text() == "my notes"


def test_outcomes_supply_the_speakers_of_their_own_items(tmp_path):
    score = [*write_separation_inputs(tmp_path)[:2], "--set", "score.resamples=2000"]
    outcomes = [Outcome("voices", "plca", "c", "sdr", f"x{i}", i % 4) for i in range(400)]
    widths = []
    for speakers in {}, {f"x{i}": [f"speaker{i % 4}"] for i in range(400)}:
        info = {"notes": [], "item_speakers": speakers}
        write_artefact(
            path := tmp_path / f"{len(speakers)}.npz",
            "outcomes",
            serialise_outcomes(outcomes),
            info=info,
        )
        run_cli(*score, f"voices:all={path}", "-o", tmp_path / "voices.csv")
        [row] = read_csv(tmp_path / "voices.csv")
        widths.append(float(row["high"]) - float(row["low"]))
    assert widths == pytest.approx([0.22, 4.1], rel=0.2)  # Student's t, for 400 and for 4 values
    assert not (tmp_path / "voices-claims.csv").exists()


def test_an_average_over_other_snrs_has_no_published_value():
    def get_paper_values(snrs):
        keys = product(["sda", "sda-l1"], [f"{snr}dB" for snr in snrs], ["accuracy"], "ab")
        info = {"data": "", "split": "", "notes": []}
        results = summarise_outcomes([Outcome("sid", *key, 1) for key in keys], info, 100)
        return [result.claim.paper for result in results.claims]

    assert get_paper_values([9, 6, 3, 0, -3, -6]) == [0.7, 3.1]
    assert get_paper_values([0, -6]) == [None, 3.1]


def test_claims_about_our_classifier_need_our_classifier():
    outcomes = [
        Outcome("sid", system, "0dB", "accuracy", "a", 1) for system in ("ms-l1", "ms-group")
    ]
    for changed_keys, claim_count in ([], 1), (["sid.form"], 0):
        info = {"data": "", "split": "", "notes": [], "changed_keys": changed_keys}
        assert len(summarise_outcomes(outcomes, info, 100).claims) == claim_count


def test_the_claims_page_has_a_column_for_each_run(tmp_path):
    runs = {
        "men": {"genders": "m" * 6, "search": "prune"},
        "demo": {"name": "a (synthetic speech)"},
    }
    for name, options in runs.items():
        (tmp_path / name).mkdir()
        run_cli(
            *write_separation_inputs(tmp_path / name, **options), "-o", tmp_path / name / "ssc.csv"
        )
    run_cli("claims", *(tmp_path / name / "ssc.npz" for name in runs), "-o", tmp_path / "claims.md")
    text = (tmp_path / "claims.md").read_text(encoding="utf-8")
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in text.splitlines()
        if "|" in line
    ]
    cells = {row[0]: row[2:] for row in rows}
    assert cells["claim"] == ["paper", "men", "demo (synthetic speech)"]
    paper, men, demo = cells[CLAIMS["same-gender-loss-sdr"].wording]
    assert (paper, men) == ("0.54", "not tested")
    assert demo.startswith("Not reproduced (too large): ")
    assert cells[CLAIMS["pruning-paper-rule"].wording][2] == "not tested"
    assert "not run the real CHiME and SSC corpora" in text
    assert str(tmp_path) not in text


def test_departures_follow_the_settings():
    rows = [("sid", "sda"), ("separation", "nfhmm")]
    printed = get_changed_settings(load_settings([get_preset_path("printed")]))
    for departure in (
        "active-set",
        "our speaker classifier",
        "shrunk",
        "screen",
        "over-relaxed",
        "auto",
    ):
        assert departure in format_departures({}, rows)
        assert departure not in format_departures(printed, rows)
    assert "0.085 instead of the printed 0.85" in format_departures(printed, rows)
    assert "group_weight=0.3" in format_departures({"factorise.group_weight": "0.3"}, rows)
    assert "screen" not in format_departures({}, rows[:1])
    assert format_departures({}, [("voices", "nfhmm"), ("sid", "mine")]) == ""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *[("enhance", "enhancement"), ("seperation", "separation"), ("SID", "sid"), ("sdi", "sid")],
        *[("qualty", "quality"), ("keyword", "keywords"), ("mine", None), ("words", None)],
    ],
)
def test_misspelt_tables_are_recognised(name, expected):
    assert find_similar_table(name) == expected


def test_a_builtin_table_takes_only_its_own_kind_of_artefact(tmp_path):
    score = [*write_separation_inputs(tmp_path)[:2], "-o", tmp_path / "out.csv"]
    for table in "sid", "sc", "enhancement", "quality", "pair", "keywords", "voices":
        error = run_cli_expecting_error(*score, f"{table}:plca={tmp_path}/plca.npz")
        assert "give the table separation" in error
    error = run_cli_expecting_error(*score, f"seperation:plca={tmp_path}/plca.npz")
    assert "did you mean separation?" in error
    assert not (tmp_path / "out.csv").exists()
    assert "PRUNED" not in run_cli(*score, f"mine:plca={tmp_path}/nfhmm.npz")
