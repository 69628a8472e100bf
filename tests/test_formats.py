"""The formats of settings, artefacts and result tables: parsing, escaping and round trips."""

import csv
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy.stats import beta

from chimesep.corpus.manifest import Utterance, deserialise_utterances, serialise_utterances
from chimesep.messages import InputError
from chimesep.pipeline.results.score import summarise_outcomes
from chimesep.scoring import challenge, formats
from chimesep.scoring.escaping import escape_latex
from chimesep.scoring.metrics import compute_edit_distance, count_correct_words
from chimesep.scoring.statistics import Outcome
from chimesep.store.artefact import Artefact, pack_records, write_artefact
from chimesep.store.audio import Clip
from chimesep.store.config import load_settings
from chimesep.store.files import escape_filename
from chimesep.store.output import ARTEFACT_SIGNATURE, ARTEFACT_SIGNATURE_END

ALPHABET = list("ab1 .é/\\$%'\"<&=\t")


def make_random_text(rng):
    return "".join(rng.choice(ALPHABET, rng.integers(1, 8)))


def test_settings_are_parsed_from_config_and_overrides(tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_bytes(
        b"\xef\xbb\xbffactorise:\r\n\ttolerance:\xc2\xa01e-4\r\ngmm:\r\nkeywords: {cue: no}\r\n"
    )
    settings = load_settings([config], ["simulate.snrs=[3, -3] gaussians = 2", "noise.atoms=1e3"])
    assert (settings.factorise.tolerance, settings.keywords.cue) == (1e-4, "no")
    assert settings.simulate.snrs == (3, -3)
    assert (settings.gmm.gaussians, settings.noise.atoms) == (2, 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("factorise.group_wieght=0", "did you mean factorise.group_weight"),
        ("iterations=3", "ambiguous"),
        ("gaussians=2.5", "whole number from 1 to 64"),
        ("speech_l1=-1", "number from 0"),
        ("speech_l1=nan", "number from 0"),
        ("solver=fast", "active-set or multiplicative"),
        ("features.hop_ms=20", "at most half"),
        ("bands", "key=value"),
    ],
)
def test_invalid_settings_raise_specific_errors(text, message):
    with pytest.raises(InputError, match=message):
        load_settings([], [text])


def test_yaml_python_tags_are_not_executed(tmp_path):
    config = tmp_path / "tagged.yaml"
    config.write_text(f"gmm:\n  gaussians: !!python/object/apply:os.mkdir [{tmp_path / 'ran'}]")
    with pytest.raises(InputError, match="whole number"):
        load_settings([config])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("seed", range(10))
def test_artefacts_round_trip_and_open_in_plain_numpy(seed, tmp_path):
    rng = np.random.default_rng(seed)
    records = [
        {
            "x": rng.random((rng.integers(4), 3)).astype("f2"),
            "y": rng.integers(9, size=rng.integers(3)),
        }
        for _ in range(rng.integers(1, 6))
    ]
    clip = Clip(make_random_text(rng), rng.random(), 2.0)
    utterances = [
        Utterance(
            make_random_text(rng),
            make_random_text(rng),
            (make_random_text(rng),),
            clip,
            embedded=embedded,
            context=(clip,),
        )
        for embedded in (clip, None)
    ]
    arrays = {**pack_records(records), "utterances": serialise_utterances(utterances)}
    write_artefact(tmp_path / "a.npz", "test", arrays, traits={"rate": seed})
    artefact = Artefact(tmp_path / "a.npz", "test")
    np.testing.assert_equal(artefact.read_records(), records)
    assert deserialise_utterances(artefact["utterances"]) == utterances
    assert artefact.traits == {"rate": seed}
    with np.load(tmp_path / "a.npz") as archive:
        assert json.loads(archive["header"].item())["format"] == 3
        np.testing.assert_equal(archive["x"], arrays["x"])


def test_corruption_at_any_offset_is_detected_or_harmless(tmp_path):
    path = tmp_path / "a.npz"
    values = np.arange(40.0)
    write_artefact(path, "test", {"x": values})
    content = path.read_bytes()
    for offset in range(0, len(content), 3):
        for damaged in (
            content[:offset],
            content[:offset] + bytes([content[offset] ^ 0x5B]) + content[offset + 1 :],
        ):
            path.write_bytes(damaged)
            try:
                np.testing.assert_array_equal(Artefact(path, "test")["x"], values)
            except InputError as error:
                has_signature = damaged[:ARTEFACT_SIGNATURE_END].endswith(ARTEFACT_SIGNATURE)
                expected = "is damaged" if has_signature or not damaged else "not a chimesep"
                assert expected in str(error)


def test_pickles_are_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", header=np.array({"kind": "bases"}))
    with pytest.raises(InputError, match="is damaged"):
        Artefact(tmp_path / "a.npz")


def test_escaped_filenames_are_distinct_and_have_no_path_syntax():
    rng = np.random.default_rng(0)
    texts = {"..", ".", "../a", *(make_random_text(rng) for _ in range(500))}
    names = set(map(escape_filename, texts))
    assert len(names) == len(texts)
    assert all(re.fullmatch(r"[\w%][\w%.-]*", name, re.ASCII) for name in names)


def test_word_accuracy_counts_keyword_positions_or_edit_distance():
    assert compute_edit_distance("kitten", "sitting") == 3
    assert count_correct_words("ab", "ba", keywords=True) == 0
    assert count_correct_words("a", "bbb", keywords=False) == -2


def make_sid_outcomes(system, correct_flags):
    return [
        Outcome("sid", system, condition, "accuracy", f"u{item}", int(is_correct))
        for condition in ("0dB", "-6dB")
        for item, is_correct in enumerate(correct_flags)
    ]


def test_intervals_and_paired_tests_match_binomial_theory():
    first, second = np.arange(200) < 140, np.arange(200) < 150
    second[:6] = False
    info = {"data": "x", "split": "test", "notes": []}
    results = summarise_outcomes(
        make_sid_outcomes("ms-l1", first) + make_sid_outcomes("ms-group", second), info, 20000
    )
    average = next(e for e in results.estimates if e.cell[1:3] == ("ms-l1", "avg"))
    # An utterance's SNRs are resampled together, so repeated results do not narrow the interval.
    assert (average.value, average.item_count) == (70, 200)
    assert average.high - average.low == pytest.approx(392 * np.sqrt(0.7 * 0.3 / 200), rel=0.06)
    assert results.comparisons[-1].difference.value == pytest.approx(2)
    # Of the 16 utterances on which the systems differ, ms-group wins 10.
    expected = 2 * beta.cdf(0.5, 10.5, 6.5)
    assert results.comparisons[-1].p_value == pytest.approx(expected, abs=0.02)


def test_user_text_is_escaped_in_every_format():
    info = {"data": r"=cmd|\input{x} <b>_50%", "split": "test", "notes": ["[a](b)"]}
    results = summarise_outcomes(
        make_sid_outcomes("@me", [True, False]) + make_sid_outcomes("sda", [True, True]),
        info,
        100,
    )
    rows = list(csv.DictReader(formats.format_estimates_csv(results).splitlines()))
    assert (rows[1]["data"][:2], rows[1]["system"], rows[1]["condition"]) == ("'=", "'@me", "-6dB")
    assert [row["paper"] for row in rows] == ["", "", "", "96.7", "85.7", ""]
    assert r"\textbackslash{}input\{x\} \textless{}b\textgreater{}\_50\%" in formats.format_latex(
        results
    )
    assert r"=cmd\|\\input{x} \<b\>\_50%" in formats.format_markdown(results)
    assert r"[a]\(b)" in formats.format_markdown(results)


def test_latex_tables_are_unnumbered_and_resized_to_the_page():
    info = {"data": "x", "split": "test", "notes": []}
    text = formats.format_latex(
        summarise_outcomes(make_sid_outcomes("ms-l1", [True, True]), info, 100)
    )
    assert r"\caption{Speaker identification rate" in text
    assert re.search(r"100.0 \{\\tiny \[\d\d\.\d, 100.0\]\}", text)
    assert text.count(r"\resizebox") == text.count(r"\begin{tabular}") == 1
    assert text.count("{") == text.count("}")


@pytest.mark.parametrize(
    "text",
    [
        *("# a", "a #", "- a", "+ a", "* a", "1. a", "12) a", "> a", "---", "===", "```", "~~~"),
        *("    a", "a\n# b", "[a]: b", "[ ] a", "[a](b)", "![a](b)", "<b>", "<http://a>"),
        *("&amp;", "*a* _b_ ~~c~~ `d`", "a | b", "a\\"),
    ],
)
def test_markdown_syntax_in_notes_and_names_renders_as_text(text):
    def parse_document(text):
        outcomes = [Outcome(text, text, "0dB", "accuracy", "a", 1)]
        results = summarise_outcomes(outcomes, {"data": text, "split": "test", "notes": [text]}, 10)
        parser = MarkdownIt().enable(["table", "strikethrough"])
        tokens = parser.parse(formats.format_markdown(results))
        return [(t.type, [(c.type, c.content) for c in t.children or []]) for t in tokens]

    visible_text = " ".join(text.split())
    expected = [
        (kind, [(child, content.replace("NAME", visible_text)) for child, content in children])
        for kind, children in parse_document("NAME")
    ]
    assert parse_document(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Δ-Net", r"\ensuremath{\Delta}-Net"),
        ("Jose\u0301 Łoś", r"Jos\'{e} \L{}o\'{s}"),
        ("λ日", r"\ensuremath{\lambda}[U+65E5]"),
    ],
)
def test_latex_uses_commands_or_code_points_for_unicode(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_with_any_unicode_compiles(tmp_path):
    outcomes = [o for name in ("Δ-Net", "Жук", "[日本]") for o in make_sid_outcomes(name, [1, 0])]
    info = {"data": "Việt þ", "split": "test", "notes": ["“naïve” © ≠ 🙂"]}
    lines = [
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}",
        formats.format_latex(summarise_outcomes(outcomes, info, 10)),
        *(rf"{escape_latex(chr(code))}\par" for code in range(0x3000)),
        r"\end{document}",
    ]
    (tmp_path / "tables.tex").write_text("\n".join(lines), encoding="ascii")
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout[-2000:]


def test_result_files_distinguish_numerals_and_case(tmp_path):
    vocabulary = ["one", "1", "two", "A", "a"]
    answers = [("u", "-6dB", tuple(vocabulary))]
    [(path, text)] = challenge.format_result_files(tmp_path, "test", answers, vocabulary).items()
    assert (path.name, text) == ("test_m6dB.txt", "u one 1 2 A a\n")
    path.write_text(text.replace("one", "ONE"))
    assert challenge.read_result_file(path, vocabulary) == answers
