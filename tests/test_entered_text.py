"""Transcripts, challenge files and speaker labels, as external systems write them."""

from itertools import product

import pytest
from conftest import run_cli, run_cli_expecting_error

from chimesep import Grammar
from chimesep.corpus.grammar import DIGITS_GRAMMAR, GRID_GRAMMAR, load_grammar
from chimesep.corpus.grid import DIGIT_WORDS, parse_sentence_code
from chimesep.corpus.manifest import Utterance, serialise_utterances
from chimesep.models.traits import GRAMMAR, RATE
from chimesep.scoring import challenge
from chimesep.scoring.keywords import ScoredWordSelector
from chimesep.scoring.statistics import load_outcomes
from chimesep.store.artefact import Artefact, write_artefact
from chimesep.store.audio import Clip

GRID = load_grammar(GRID_GRAMMAR)
DIGITS = load_grammar(DIGITS_GRAMMAR)
GRID_CODES = "bbazzn", "lgbz7s", "prifzp", "swwa1a"
GRID_SENTENCES = [parse_sentence_code(code) for code in GRID_CODES]
DIGIT_SENTENCES = [("zero", "one"), ("two",), ("nine", "zero", "zero"), ("four", "four")]
SPEAKERS = "ann", "José", "ann lee", "84"


class Submission:
    """A test set of four utterances u0 to u3, and a directory for one file of answers."""

    def __init__(self, directory, grammar, sentences):
        self.directory = directory / "mine"
        self.directory.mkdir()
        self.output = directory / "outcomes.npz"
        truth = directory / "test.npz"
        (directory / "speech.wav").touch()
        utterances = [
            Utterance(f"u{index}", speaker, words, Clip(str(directory / "speech.wav")), "0dB")
            for index, (speaker, words) in enumerate(zip(SPEAKERS, sentences, strict=True))
        ]
        write_artefact(
            truth,
            "manifest",
            {"utterances": serialise_utterances(utterances)},
            traits={RATE: 8000, GRAMMAR: grammar.to_json()},
            info={"name": "toy", "set": "test", "notes": []},
        )
        self.command = "enter", truth, "--system", f"mine={self.directory}", "-o", self.output

    def write_answers(self, filename, answers):
        suffix = "" if filename.endswith(".txt") else "_0dB"
        lines = [f"u{index}{suffix} {answer}\n" for index, answer in enumerate(answers)]
        (self.directory / filename).write_text("".join(lines), encoding="utf-8")

    def score_answers(self, filename, answers):
        self.write_answers(filename, answers)
        run_cli(*self.command)
        return [outcome.points for outcome in load_outcomes(Artefact(self.output))]

    def get_error(self, filename, answers):
        self.write_answers(filename, answers)
        return run_cli_expecting_error(*self.command)


@pytest.mark.parametrize("filename", ["text", "test_0dB.txt"])
@pytest.mark.parametrize("zero", ["z", "Z", "0", "zero"])
def test_every_spelling_of_zero_is_read_by_its_slot(tmp_path, filename, zero):
    answers = [f"z {zero}", "z 7", f"place red in f {zero} please", f"{zero} 1"]
    submission = Submission(tmp_path, GRID, GRID_SENTENCES)
    assert submission.score_answers(filename, answers) == [2, 2, 2, 1]


def test_challenge_files_have_the_characters_of_the_sentence_codes(tmp_path):
    codes = [f"bba{letter}{digit}n" for letter, digit in product("aoz", "z123456789")]
    answers = [(code, "0dB", parse_sentence_code(code)[3:5]) for code in codes]
    [text] = challenge.format_result_files(tmp_path, "test", answers, GRID.words).values()
    assert text.splitlines() == [f"{code} {code[3]} {code[4]}" for code in codes]


@pytest.mark.parametrize("vocabulary", [DIGIT_WORDS, ("z", "zero"), ("Z", "zero", "0")])
def test_challenge_files_are_lossless_if_no_slot_identifies_zero(tmp_path, vocabulary):
    answers = [("u", "0dB", words) for words in product(vocabulary, repeat=2)]
    [(path, text)] = challenge.format_result_files(tmp_path, "test", answers, vocabulary).items()
    path.write_text(text)
    assert challenge.read_result_file(path, vocabulary) == answers


@pytest.mark.parametrize("filename", ["text", "test_0dB.txt"])
@pytest.mark.parametrize(
    "format_words",
    [
        lambda words: " ".join(words).upper(),
        lambda words: " ".join(words).capitalize() + ".",
        lambda words: f'"{" ".join(words)}"',
        lambda words: " ".join(f"“{word}”" for word in words) + " !",
        lambda words: str(list(words)),
        ",".join,
    ],
)
def test_case_and_punctuation_of_words_are_ignored(tmp_path, filename, format_words):
    submission = Submission(tmp_path, DIGITS, DIGIT_SENTENCES)
    assert submission.score_answers(filename, map(format_words, DIGIT_SENTENCES)) == [2, 1, 3, 2]


@pytest.mark.parametrize(
    "template", ["{} 0.93", "{}\t-1.2e3", "{} (87%)", "95 {}", "{} 0,5", "{} .5"]
)
def test_a_score_column_in_transcripts_is_rejected(tmp_path, template):
    answers = [template.format(" ".join(words)) for words in DIGIT_SENTENCES]
    message = Submission(tmp_path, DIGITS, DIGIT_SENTENCES).get_error("text", answers)
    assert "column of scores" in message and "u0 at 0dB" in message


def test_unknown_words_are_errors_unless_no_word_is_known(tmp_path):
    submission = Submission(tmp_path, DIGITS, DIGIT_SENTENCES)
    assert submission.score_answers("text", ["z won", "", "<unk>", "44"]) == [1, 0, 0, 0]
    assert "no result has a word" in submission.get_error("text", ["null eins", "zwei", "a", "b"])


@pytest.mark.parametrize("format_name", [str.upper, '"{}"'.format, "'{}'".format, "{}.".format])
def test_case_and_punctuation_of_speakers_are_ignored(tmp_path, format_name):
    submission = Submission(tmp_path, DIGITS, DIGIT_SENTENCES)
    assert submission.score_answers("utt2spk", map(format_name, SPEAKERS)) == [1, 1, 1, 1]


def test_unknown_speakers_are_errors_unless_they_have_scores_or_none_is_known(tmp_path):
    submission = Submission(tmp_path, DIGITS, DIGIT_SENTENCES)
    labels = ["(unknown)", "Jose\N{COMBINING ACUTE ACCENT}", "ann", ""]
    assert submission.score_answers("utt2spk", labels) == [0, 1, 0, 0]
    for template in "{} 0.9", "-31 {}":
        assert "without a score" in submission.get_error("utt2spk", map(template.format, SPEAKERS))
    assert "names no speaker" in submission.get_error("utt2spk", map("spk-{}".format, SPEAKERS))


@pytest.mark.parametrize("sentence", GRID_SENTENCES)
def test_one_word_error_in_a_transcript_affects_only_its_own_keyword(sentence):
    selector = ScoredWordSelector(GRID)
    for index, replacement in product(range(6), [(), ("<unk>",)]):
        expected = list(sentence)
        expected[index] = "".join(replacement)
        hypothesis = *sentence[:index], *replacement, *sentence[index + 1 :]
        assert selector.select_words(hypothesis) == tuple(expected[3:5])
    for index in range(7):
        hypothesis = *sentence[:index], "uh", *sentence[index:]
        assert selector.select_words(hypothesis) == sentence[3:5]


def test_incomplete_transcripts_are_scored_and_alternatives_gain_nothing(tmp_path):
    submission = Submission(tmp_path, GRID, GRID_SENTENCES)
    answers = ["bin at z z now", "lay green by seven soon", "", "set white with a one"]
    assert submission.score_answers("text", answers) == [2, 1, 0, 2]
    all_keywords = " ".join(word for slot in GRID.slots if slot.keyword for word in slot.choices)
    assert sum(submission.score_answers("text", [all_keywords] * 4)) < 5


def test_keyword_phrases_are_selected_from_an_incomplete_transcript():
    keyword_slot = {"words": ["far out", "in"], "keyword": True}
    grammar = Grammar.parse({"slots": [{"words": ["go"]}, keyword_slot, {"words": ["now"]}]})
    for text in "go far out now", "far out now", "go far out", "far out":
        assert ScoredWordSelector(grammar).select_words(text.split()) == ("far", "out")
