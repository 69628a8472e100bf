"""The reader for GRID and SSC. Each talker has a directory, and file names encode transcripts."""

import re
import string
from pathlib import Path

from chimesep.corpus.manifest import CLEAN, Corpus, Utterance
from chimesep.store.audio import Clip
from chimesep.store.files import is_audio

DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
FEMALE_TALKER_IDS = {4, 7, 11, 15, 16, 18, *range(20, 26), 29, 31, 33, 34}
TALKER_DIRECTORY = re.compile(r"(?:s|id)?(\d+)")


def _index_by_initial(words: str) -> dict[str, str]:
    return {word[0]: word for word in words.split()}


# For each character of a sentence code: the word that each value stands for.
_CODE_TABLES = [
    _index_by_initial("bin lay place set"),
    _index_by_initial("blue green red white"),
    _index_by_initial("at by in with"),
    {letter: letter for letter in string.ascii_lowercase if letter != "w"},
    dict(zip("z123456789", DIGIT_WORDS, strict=True)),
    _index_by_initial("again now please soon"),
]


def parse_sentence_code(code: str) -> tuple[str, ...]:
    """Return the words of a code such as bbaf2n, or an empty tuple if the code is invalid."""
    try:
        return tuple(table[char] for table, char in zip(_CODE_TABLES, code.lower(), strict=True))
    except KeyError, ValueError:
        return ()


def get_gender(talker_id: int) -> str:
    """Return "f" or "m"."""
    return "f" if talker_id in FEMALE_TALKER_IDS else "m"


def add_sentence(
    corpus: Corpus, set_name: str, path: Path, talker_id: int, code: str, condition: str = CLEAN
) -> None:
    """Add the utterance of a sentence code to `corpus`, or a problem if the code is invalid."""
    words = parse_sentence_code(code)
    if not words:
        corpus.problems.append(
            f"{path}: {code!r} is not a sentence code, such as bbaf2n: rename or remove the file"
        )
        return
    speaker = f"s{talker_id}"
    name = f"{speaker}_{code.lower()}"
    utterance = Utterance(name, speaker, words, Clip(str(path)), condition, get_gender(talker_id))
    corpus.add_utterance(set_name, utterance)


def matches_layout(files: list[Path]) -> bool:
    """Return whether a talker's directory contains an audio file named by a sentence code."""
    return any(
        is_audio(path)
        and TALKER_DIRECTORY.fullmatch(path.parent.name)
        and parse_sentence_code(path.stem)
        for path in files
    )


def read_corpus(root: Path, files: list[Path]) -> Corpus:
    """Return all utterances in the set train, because GRID has no official split."""
    corpus = Corpus()
    for path in filter(is_audio, files):
        if match := TALKER_DIRECTORY.fullmatch(path.parent.name):
            add_sentence(corpus, "train", path, int(match[1]), path.stem)
    return corpus
