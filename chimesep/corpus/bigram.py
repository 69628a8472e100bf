"""Back-off bigram language models: estimation from transcripts, and the ARPA format."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chimesep.messages import InputError, log
from chimesep.store.text import read_rows

ARPA_SUFFIXES = (".arpa", ".lm")
SENTENCE_START, SENTENCE_END, UNKNOWN_WORD = "<s>", "</s>", "<unk>"
ARPA_ZERO = -99.0  # the format's log10 of a probability of zero
DISCOUNT = 0.75
DECIMALS = 4


@dataclass(frozen=True)
class Bigram:
    """P(word | previous) is that of their pair, or else backoff(previous) * unigram(word).

    All values are log10. The last index is the sentence's start as `previous`, and its end as
    `word`.
    """

    unigrams: tuple[float, ...]
    backoffs: tuple[float, ...]
    pairs: tuple[tuple[int, int, float], ...]  # previous, word, value

    @cached_property
    def log_probabilities(self) -> np.ndarray:
        """The (previous, word) natural logarithms of P(word | previous)."""
        matrix = np.add.outer(self.backoffs, self.unigrams)
        for previous, word, value in self.pairs:
            matrix[previous, word] = value
        return np.where(matrix > ARPA_ZERO, matrix * np.log(10), -np.inf)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Bigram:
        """Return the model whose fields were serialised as lists."""
        return cls(tuple(data["unigrams"]), tuple(data["backoffs"]), (*map(tuple, data["pairs"]),))


def estimate_bigram(sentences: Iterable[Sequence[int]], word_count: int) -> Bigram:
    """Return the interpolated Kneser-Ney estimate from sentences of word indices.

    Each continuation count is increased by one, so no word has a probability of zero.

    >>> probabilities = np.exp(estimate_bigram([[0, 1], [0, 1], [1]], 2).log_probabilities)
    >>> probabilities.argmax(axis=1).tolist()  # the likeliest successors of 0, 1 and the start
    [1, 2, 0]
    """
    boundary = word_count
    counts = Counter(
        pair
        for words in sentences
        for pair in zip((boundary, *words), (*words, boundary), strict=True)
    )
    previous, word = np.array(sorted(counts)).T
    pair_counts = np.array([counts[pair] for pair in sorted(counts)])
    unigrams = np.bincount(word, minlength=boundary + 1) + 1.0
    unigrams /= unigrams.sum()
    totals = np.bincount(previous, pair_counts, boundary + 1)
    discounts = DISCOUNT * np.bincount(previous, minlength=boundary + 1)
    backoffs = np.divide(discounts, totals, out=np.ones(len(totals)), where=totals > 0)
    values = (pair_counts - DISCOUNT) / totals[previous] + backoffs[previous] * unigrams[word]

    def take_logarithms(probabilities: np.ndarray) -> tuple[float, ...]:
        return tuple(np.log10(probabilities).round(DECIMALS).tolist())

    pairs = zip(previous.tolist(), word.tolist(), take_logarithms(values), strict=True)
    return Bigram(take_logarithms(unigrams), take_logarithms(backoffs), tuple(pairs))


class ArpaModel(NamedTuple):
    """The unigrams and bigrams of an ARPA file, as log10 values."""

    unigrams: dict[str, tuple[float, float]]  # each word's probability and back-off weight
    bigrams: dict[tuple[str, str], float]

    @property
    def words(self) -> list[str]:
        """The vocabulary, without the sentence markers and the unknown word."""
        markers = SENTENCE_START, SENTENCE_END, UNKNOWN_WORD
        return [word for word in self.unigrams if word not in markers]

    def to_bigram(self, words: Sequence[str]) -> Bigram:
        """Return the model of `words`. A word that it lacks has the probability of <unk>, or 0."""
        unknown = self.unigrams.get(UNKNOWN_WORD, (ARPA_ZERO, 0.0))
        entries = [self.unigrams.get(word, unknown) for word in words]
        end_probability, _ = self.unigrams.get(SENTENCE_END, (0.0, 0.0))
        _, start_backoff = self.unigrams.get(SENTENCE_START, (0.0, 0.0))
        unigrams, backoffs = zip(*entries, (end_probability, start_backoff), strict=True)
        indices = {word: index for index, word in enumerate(words)}
        indices |= dict.fromkeys([SENTENCE_START, SENTENCE_END], len(words))
        pairs = tuple(
            (indices[previous], indices[word], value)
            for (previous, word), value in self.bigrams.items()
            if previous in indices and word in indices
        )
        return Bigram(unigrams, backoffs, pairs)


def read_arpa(path: Path) -> ArpaModel:
    """Read the unigrams and bigrams of an ARPA file. Higher orders are ignored, with a warning."""
    rows = read_rows(path)
    if not any(fields == ["\\data\\"] for _, fields in rows):  # any text may precede this line
        raise InputError(f"{path} has no line \\data\\: give a language model in the ARPA format")
    model = ArpaModel({}, {})
    order = 0
    for location, fields in rows:
        if fields == ["\\end\\"]:
            break
        if heading := re.fullmatch(r"\\(\d+)-grams:", fields[0]):
            order = int(heading[1])
        elif order in (1, 2):
            words, value, backoff = _parse_ngram(fields, order, location)
            if order == 1:
                model.unigrams[words[0]] = value, backoff
            else:
                model.bigrams[words[0], words[1]] = value
    else:
        raise InputError(f"{path} has no line \\end\\, so it is truncated: restore the whole file")
    if not model.words:
        raise InputError(f"{path} has no unigram of a word: add the section \\1-grams:")
    if order > 2:
        log.warning("%s has %d-grams, but only its unigrams and bigrams are used", path, order)
    return model


def _parse_ngram(fields: list[str], order: int, location: str) -> tuple[list[str], float, float]:
    """Return the words, the log probability and the back-off weight of one line."""
    words = fields[1 : order + 1]
    try:
        value, backoff = map(float, [fields[0], *(fields[order + 1 :] or ["0"])])
    except ValueError:
        value = backoff = math.nan
    if len(words) < order or not (value <= 0 and backoff < math.inf):
        raise InputError(
            f"{location}: expected a log10 probability of at most 0, {order} word(s) and an "
            f"optional back-off weight, got {' '.join(fields)!r}"
        )
    words = [word.lower() if re.fullmatch("(?i)<(/?s|unk)>", word) else word for word in words]
    return words, max(value, ARPA_ZERO), max(backoff, ARPA_ZERO)
