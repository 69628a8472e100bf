"""Result files in the CHiME challenge's format: one per SNR, with lines like `s10_bgad7s p 7`."""

import re
import string
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from chimesep.corpus.grid import DIGIT_WORDS
from chimesep.corpus.manifest import format_condition_filename
from chimesep.messages import InputError
from chimesep.scoring.keywords import ZERO, ZERO_TOKEN
from chimesep.scoring.tokens import TokenMatcher, is_number, strip_punctuation
from chimesep.store.files import is_audio, list_files
from chimesep.store.text import read_rows

type Hypothesis = tuple[str, str, tuple[str, ...]]  # an utterance's name, condition and hypothesis

_NUMERALS = {word: str(digit) for digit, word in enumerate(DIGIT_WORDS)}
_CONDITION_SUFFIX = re.compile(r"(?:^|[_.])(?:([m-]?)(\d+)db|clean)$", re.IGNORECASE)


def make_token_map(vocabulary: Sequence[str]) -> dict[str, str]:
    """Return each word's token. A digit becomes its numeral, unless that is a word as well."""
    numerals = {word: numeral for word, numeral in _NUMERALS.items() if numeral not in vocabulary}
    return {word: numerals.get(word, word) for word in vocabulary}


def format_result_files(
    directory: Path, prefix: str, hypotheses: Sequence[Hypothesis], vocabulary: Sequence[str]
) -> dict[Path, str]:
    """Return the text of each condition's result file, by its path."""
    tokens = make_token_map(vocabulary)
    # If z is also a word, only its position after a letter identifies it as zero.
    if not _has_zero_token(vocabulary) or all(_is_chime_answer(words) for *_, words in hypotheses):
        tokens[ZERO] = ZERO_TOKEN
    lines = defaultdict(list)
    for name, condition, words in hypotheses:
        path = directory / f"{prefix}_{format_condition_filename(condition)}.txt"
        lines[path].append(" ".join([name, *(tokens[word] for word in words)]) + "\n")
    return {path: "".join(file_lines) for path, file_lines in lines.items()}


def _has_zero_token(vocabulary: Sequence[str]) -> bool:
    return ZERO_TOKEN in map(str.lower, vocabulary)


def _is_chime_answer(words: Sequence[str]) -> bool:
    match words:
        case [letter, digit]:
            return letter in set(string.ascii_lowercase) and digit in DIGIT_WORDS
    return not words


def is_result_file(path: Path) -> bool:
    """Return whether the file's stem ends in a condition, and the file is not audio."""
    return bool(_CONDITION_SUFFIX.search(path.stem)) and not is_audio(path)


def find_result_files(directory: Path) -> list[Path]:
    """Return the result files under `directory`. It is an InputError if there are none."""
    if paths := list(filter(is_result_file, list_files(directory))):
        return paths
    raise InputError(f"{directory} contains no result files: name them like mysystem_m6dB.txt")


def read_result_file(path: Path, vocabulary: Sequence[str]) -> list[Hypothesis]:
    """Return the hypotheses in a result file. The file's name gives their condition."""
    sign, snr = _CONDITION_SUFFIX.findall(path.stem)[0]
    condition = f"{'-' if sign else ''}{snr}dB" if snr else "clean"
    hypotheses = [(name, condition, tuple(tokens)) for _, (name, *tokens) in read_rows(path)]
    return expand_tokens(hypotheses, vocabulary)


def expand_tokens(hypotheses: Sequence[Hypothesis], vocabulary: Sequence[str]) -> list[Hypothesis]:
    """Map tokens to vocabulary words, ignoring case and punctuation. Unknown tokens are kept.

    A digit may be a word or a numeral. The token z is zero, unless z is a word as well: then
    `ScoredWordSelector` decides by its slot.
    """
    words_by_token = {token: word for word, token in make_token_map(vocabulary).items()}
    if ZERO in vocabulary and not _has_zero_token(vocabulary):
        words_by_token[ZERO_TOKEN] = ZERO
    matcher = TokenMatcher(words_by_token | {word: word for word in vocabulary})

    def expand_token(token: str) -> list[str]:
        if word := matcher.find_value(token):
            return [word]
        parts = [token] if is_number(token) else re.split(r"[,;|]", token)
        return [matcher.find_value(part) or part for part in parts if strip_punctuation(part)]

    return [
        (name, condition, tuple(word for token in tokens for word in expand_token(token)))
        for name, condition, tokens in hypotheses
    ]


def check_hypothesis_words(
    hypotheses: Sequence[Hypothesis], vocabulary: Sequence[str], path: Path
) -> None:
    """Raise InputError if the hypotheses have a column of scores, or no word of `vocabulary`.

    Any other unknown word is a recognition error.
    """
    known_words = set(vocabulary)
    answers = [hypothesis for hypothesis in hypotheses if hypothesis[2]]
    numbers = [
        (name, condition, number)
        for name, condition, words in answers
        if (number := next((w for w in words if w not in known_words and is_number(w)), None))
    ]
    if len(numbers) > len(answers) / 2:
        name, condition, number = numbers[0]
        raise InputError(
            f"{path}: {len(numbers)} of {len(answers)} results have a number that is not a word of "
            f"the grammar, such as {number} for {name} at {condition}: remove any column of scores "
            "or times, and put spaces between digits"
        )
    if answers and all(known_words.isdisjoint(words) for *_, words in answers):
        name, condition, words = answers[0]
        raise InputError(
            f"{path}: no result has a word of the grammar, and {name} at {condition} is "
            f"{' '.join(words)!r}: write words such as {vocabulary[0]}, separated by spaces"
        )
