"""Pronunciation lexicons. Only the number of phones in each word is used."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from chimesep.store.text import read_rows

LEXICON_GLOBS = ("lexicon.txt", "etc/*.dic", "*.dic")


def find_lexicons(root: Path) -> list[Path]:
    """Return the lexicon files of a corpus."""
    return [path for glob in LEXICON_GLOBS for path in sorted(root.glob(glob))]


def normalise_command(words: Sequence[str]) -> str:
    """Join a command's words into one lower-case token. They share a recording, and so a model."""
    return unicodedata.normalize("NFC", "-".join(words).lower())


def read_phone_counts(paths: Iterable[Path], words: Sequence[str]) -> dict[str, int]:
    """Return the number of phones in the first pronunciation of each of `words` that is listed."""
    words_by_key = {normalise_command([word]): word for word in words}
    phone_counts: dict[str, int] = {}
    for _, fields in (row for path in paths for row in read_rows(path)):
        for prefix_length in reversed(range(1, len(fields))):  # a command can have several words
            if word := words_by_key.get(normalise_command(fields[:prefix_length])):
                phone_counts.setdefault(word, len(fields) - prefix_length)
                break
    return phone_counts
