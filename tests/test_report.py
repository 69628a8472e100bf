"""The report, its error analysis and the results directory, from handwritten outcomes."""

import io
import re
import shutil
from base64 import b64decode
from itertools import product

import numpy as np
import pytest
import soundfile
from conftest import run_cli, run_cli_expecting_error

from chimesep import Grammar
from chimesep.corpus.manifest import Utterance
from chimesep.corpus.mixing import Mixture, serialise_mixtures
from chimesep.models.traits import GRAMMAR, RATE, SPECTRA
from chimesep.pipeline.results.cases import make_separation_examples, score_decoded_words
from chimesep.pipeline.results.score import summarise_outcomes
from chimesep.scoring import plots, report
from chimesep.scoring.error_analysis import (
    align_word_errors,
    make_error_tables,
    make_speaker_tables,
)
from chimesep.scoring.metrics import count_correct_words
from chimesep.scoring.statistics import Outcome, serialise_outcomes
from chimesep.store.artefact import Artefact, pack_records, write_artefact
from chimesep.store.audio import Clip

MARKUP_NAME = "_<i>$\\x$&"
INFO = {"data": MARKUP_NAME, "split": "test", "notes": []}
RESULT_FILES = [
    *(f"ssc{suffix}" for suffix in (".csv", ".md", ".tex", "-comparisons.csv", "-utterances.csv")),
    *(f"ssc{suffix}" for suffix in (".html", ".png")),
    *(f"sweep{suffix}" for suffix in (".csv", ".md", ".png", "-comparisons.csv")),
]


def make_word_outcome(reference, hypothesis, *, keywords=False, item="a"):
    points = count_correct_words(reference.split(), hypothesis.split(), keywords=keywords)
    word_count = len(reference.split())
    return Outcome("sc", "ss", "0dB", "accuracy", item, points, word_count, reference, hypothesis)


def make_sdr_outcome(system, condition, item, decibels):
    return Outcome("separation", system, condition, "sdr", item, decibels)


def make_outcomes_for_all_tables():
    rng = np.random.default_rng(0)
    snrs = ["9dB", "6dB", "3dB", "0dB", "-3dB", "-6dB"]
    levels = ["30dB", "20dB", "10dB", "0dB"]
    enrolments = [f"{a}-gender, {b} min" for b in (0.5, 1, 2) for a in ("different", "same")]
    recognisers = ["gmm-clean", "gmm-mc", "ms-l1", "ms-group", "ss", "tuned", "tuned-mono"]
    outcomes = []
    for table, systems, conditions, metrics in [
        ("enhancement", [*recognisers, MARKUP_NAME], snrs, ["accuracy"]),
        ("quality", ["noisy", "ms-group", MARKUP_NAME], snrs, ["si-sdr", "stoi", "pesq"]),
        ("recordings", ["noisy", "enhance"], levels, ["si-sdr"]),
        ("recordings", ["sc-decode", "sid"], levels, ["accuracy"]),
        ("voices", ["nfhmm", "plca"], enrolments, ["sdr"]),
        ("voices-sid", ["0.5 min", "1 min"], levels, ["accuracy"]),
    ]:
        for key in product(systems, conditions, metrics, "abc"):
            hypothesis = str(rng.choice(["go", "go", MARKUP_NAME]))
            outcomes.append(Outcome(table, *key, int(hypothesis == "go"), 1, "go", hypothesis))
    return outcomes


@pytest.mark.parametrize(
    ("reference", "hypothesis", "keywords", "expected"),
    [
        ("a b c", "a x c", False, [("b", "x")]),
        ("a b c", "a c", False, [("b", "")]),
        ("a b c", "b c d", False, [("a", ""), ("", "d")]),
        ("a b c", "b c d", True, [("a", "b"), ("b", "c"), ("c", "d")]),
        ("a b", "", True, [("a", ""), ("b", "")]),
    ],
)
def test_word_errors_follow_the_scoring_alignment(reference, hypothesis, keywords, expected):
    outcome = make_word_outcome(reference, hypothesis, keywords=keywords)
    assert align_word_errors(outcome) == expected


def test_word_error_count_equals_the_edit_distance():
    rng = np.random.default_rng(0)
    for _ in range(300):
        reference = rng.choice(list("abc"), rng.integers(1, 7))
        hypothesis = rng.choice(list("abc"), rng.integers(0, 7))
        outcome = make_word_outcome(" ".join(reference), " ".join(hypothesis))
        errors = align_word_errors(outcome)
        assert len(errors) == outcome.out_of - outcome.points
        assert sum(bool(b) - bool(a) for a, b in errors) == len(hypothesis) - len(reference)


def test_error_tables_count_error_types_and_separate_speakers_from_words():
    outcomes = [make_word_outcome("a b c d", text) for text in ("a x c d", "a x c", "y a x c d y")]
    outcomes.append(Outcome("sid", "ss", "0dB", "accuracy", "a", 0, 1, "Ann Lee", "bob"))
    types, words, speakers = (table.rows[1:] for table in make_error_tables(outcomes, {}))
    assert types == [["sc, ss", "12", "3 (25.0%)", "1 (8.3%)", "2 (16.7%)"]]
    assert words == [["sc, ss", "“b” as “x”\xa0(3), “y” inserted\xa0(2), “d” deleted\xa0(1)"]]
    assert speakers == [["sid, ss", "“Ann Lee” as “bob”\xa0(1)"]]


def test_speaker_accuracy_is_weighted_by_words_and_sorted_ascending():
    pairs = {"a": ("a b c", "a b c"), "b": ("a", "x"), "c": ("a b", "a x")}
    outcomes = [make_word_outcome(*pair, item=item) for item, pair in pairs.items()]
    [table] = make_speaker_tables(outcomes, {"a": ["ann"], "b": ["ann"], "c": ["bob"]})
    assert table.rows[1:] == [["bob", "1", "50.0"], ["ann", "2", "75.0"]]


def test_speaker_sdr_uses_only_conditions_that_all_systems_have():
    speakers = {"ab": ("ann", "bob"), "ac": ("ann", "cy"), "aa": ("ann", "ann")}
    sdrs = [("nfhmm", "ab", 8), ("nfhmm", "ac", 4), ("plca", "ab", 3), ("plca", "ac", 1)]
    outcomes = [make_sdr_outcome(system, "same-gender", item, sdr) for system, item, sdr in sdrs]
    outcomes.append(make_sdr_outcome("nfhmm", "same-talker", "aa", -9))
    [table] = make_speaker_tables(outcomes, speakers)
    assert table.rows[1:] == [
        ["cy", "1", "4.0", "1.0"],
        ["ann", "2", "6.0", "2.0"],
        ["bob", "1", "8.0", "3.0"],
    ]


@pytest.mark.parametrize("has_path", [True, False])
def test_cases_are_the_worst_and_median_mixtures_with_their_signals(tmp_path, has_path):
    signals = np.random.default_rng(0).normal(0, 0.1, (5, 4000, 2))
    soundfile.write(path := tmp_path / "source.wav", signals[0, :, 0], 8000)
    utterances = [Utterance(name, MARKUP_NAME, ("go",), Clip(str(path))) for name in "abcde"]
    mixtures = [
        Mixture(u._replace(words=("up",)), utterances[0], "same-talker") for u in utterances
    ]
    grammar = Grammar.parse({"slots": [{"words": ["go", "up"]}]}).to_json()
    traits = {RATE: 8000, GRAMMAR: grammar, SPECTRA: {"frame_ms": 64, "hop_ms": 16}}
    write_artefact(tmp_path / "m.npz", "mixtures", serialise_mixtures(mixtures), traits=traits)
    truth = Artefact(tmp_path / "m.npz")
    decoded = {"first_words": np.array([[0, 2, 32]]), "second_words": np.array([[1, 0, 32]])}
    if has_path:
        decoded["path"] = np.repeat([[-1, -1], [0, -1], [1, -1]], [2, 10, 20], axis=0)
    arrays = pack_records([{"signals": signal, **decoded} for signal in signals])
    header = {"traits": traits, "info": {"mixtures": truth.digest}, "settings": {"nfhmm": {}}}
    write_artefact(tmp_path / "s.npz", "separation", arrays, **header)
    separation = Artefact(tmp_path / "s.npz")
    outcomes = [
        make_sdr_outcome(system, "same-talker", mixture.name, sdr)
        for system, sdrs in {"mine": [0, 50, 90, 10, 70], "nfhmm": [9, 7, 1, 3, 5]}.items()
        for mixture, sdr in zip(mixtures, sdrs, strict=True)
    ]

    cases = list(make_separation_examples(truth, separation, outcomes=outcomes))
    titles = ["The worst in same-talker: c+a", "The median in same-talker: e+a"]
    assert [(case.title, len(case.plots)) for case in cases] == [(t, has_path) for t in titles]
    word_outcomes = score_decoded_words(truth, separation)
    assert [(o.reference, o.result) for o in word_outcomes] == [("up", "up"), ("go", "go")] * 5
    results = summarise_outcomes(outcomes, INFO, 10)
    html = report.render_report(results, {}, speaker_tables=[], error_tables=[], cases=cases)
    assert "<i>" not in html
    flac = b64decode(re.findall('audio/flac;base64,([^"]*)', html)[1])
    assert np.corrcoef(soundfile.read(io.BytesIO(flac))[0], signals[2, :, 0])[0, 1] > 0.999


def test_all_table_types_are_plotted_and_names_are_escaped(tmp_path, monkeypatch):
    figures = []
    render_png = plots.render_png
    monkeypatch.setattr(
        plots, "render_png", lambda figure: figures.append(figure) or render_png(figure)
    )
    header = {"info": INFO, "fingerprint": "", "settings": {"score": {"resamples": 20}}}
    arrays = serialise_outcomes(make_outcomes_for_all_tables())
    write_artefact(tmp_path / "all.npz", "scores", arrays, **header)
    run_cli("report", tmp_path / "all.npz", "-o", tmp_path / "all.html")
    labels = ["accuracy (%)", "SI-SDR (dB)", "STOI", "SI-SDR (dB)", "SDR (dB)", "accuracy (%)"]
    assert [axes.get_ylabel() for axes in figures[0].axes] == labels
    assert figures[0].axes[1].get_legend().get_texts()[-1].get_text().strip() == MARKUP_NAME
    html = (tmp_path / "all.html").read_text(encoding="utf-8")
    assert "<i>" not in html
    words, speakers = html.split("Word confusions")[1].split("Speaker confusions")
    assert ("sc-decode" in words, "sid" in words, "voices-sid" in speakers) == (True, False, True)


@pytest.fixture
def results(tmp_path):
    """A results directory, with the inputs of `score` in its parent."""
    info = {"name": "toy", "set": "test", "notes": []}
    utterance = Utterance("a", "ann", ("go",), Clip("a.wav"))
    mixtures = serialise_mixtures([Mixture(utterance, utterance, "same-talker")])
    write_artefact(tmp_path / "truth.npz", "mixtures", mixtures, info=info)
    outcomes = [make_sdr_outcome("nfhmm", "same-gender", item, 5.0) for item in "ab"]
    write_artefact(tmp_path / "rows.npz", "outcomes", serialise_outcomes(outcomes), info=info)
    write_results(tmp_path / "results")
    return tmp_path / "results"


def make_commands(directory):
    """Return the arguments of score, report and sweep."""
    truth, rows = directory.parent / "truth.npz", directory.parent / "rows.npz"
    return {
        "score": ["score", truth, f"all:all={rows}", "-o", directory / "ssc.csv"],
        "report": ["report", directory / "ssc.npz", "-o", directory / "ssc.html"],
        "sweep": ["sweep", "plca.components", directory / "ssc.npz", "-o", directory / "sweep.csv"],
    }


def write_results(directory):
    for arguments in make_commands(directory).values():
        run_cli(*arguments)


def test_an_edited_result_file_is_never_overwritten(results):
    assert {p.name for p in results.glob("[!.]*") if p.suffix != ".npz"} == set(RESULT_FILES)
    commands = make_commands(results)
    for name in RESULT_FILES:
        command = "report" if name in ("ssc.html", "ssc.png") else "score"
        arguments = commands["sweep" if name.startswith("sweep") else command]
        original = (results / name).read_bytes()
        (results / name).write_bytes(original + b"edit\n")
        for options in [], ["--force"]:
            assert f"{name} was edited" in run_cli_expecting_error(*arguments, *options)
        assert (results / name).read_bytes() == original + b"edit\n"
        (results / name).write_bytes(original)


def test_a_copied_results_directory_is_checked_independently(results):
    copy = shutil.copytree(results, results.with_name("copy"))
    (copy / "ssc.html").unlink()
    write_results(copy)
    assert (copy / "ssc.html").read_bytes() == (results / "ssc.html").read_bytes()
    (copy / "ssc.md").write_text("edit")
    assert f"{copy}/ssc.md was edited" in run_cli_expecting_error(*make_commands(copy)["score"])
    write_results(results)


def test_results_contain_no_absolute_path(results, tmp_path):
    for path in results.iterdir():
        assert bytes(tmp_path) not in path.read_bytes(), path
        assert bytes(report.TEMPLATE_DIRECTORY) not in path.read_bytes(), path


@pytest.mark.parametrize("name", ["report.html", "report.css"])
def test_editing_a_template_rebuilds_the_report(results, tmp_path, monkeypatch, name):
    copies = [shutil.copy(path, tmp_path / path.name) for path in report.TEMPLATE_PATHS]
    monkeypatch.setattr(report, "TEMPLATE_DIRECTORY", tmp_path)
    monkeypatch.setattr("chimesep.pipeline.results.report.TEMPLATE_PATHS", copies)
    run_cli(*make_commands(results)["report"])
    with (tmp_path / name).open("a") as file:
        file.write("appended text")
    run_cli(*make_commands(results)["report"])
    assert "appended text" in (results / "ssc.html").read_text(encoding="utf-8")
