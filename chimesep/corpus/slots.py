"""The syntax tree of a grammar: a sequence of slots, whose choices may be nested sequences."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from chimesep.messages import InputError

MAX_TERMS = 20_000  # in a whole grammar


class Slot(NamedTuple):
    """One position in a sentence, and the words or phrases that may fill it."""

    choices: tuple[Any, ...]  # each is a word or a Phrase; an empty Phrase makes the slot optional
    repeat: bool = False  # matches one or more choices, instead of exactly one
    keyword: bool = False  # if a grammar has keyword slots, only those are scored
    weights: tuple[float, ...] = ()  # each choice's probability; empty if they are not weighted


type Phrase = tuple[Slot, ...]


def parse_phrase(text: str) -> Phrase:
    """Return a phrase with one slot for each word of the text."""
    return tuple(Slot((word,)) for word in text.split())


def parse_weights(texts: Sequence[Any], choice_count: int) -> list[float]:
    """Return the weight of each choice, or no weights. Raise InputError if they are invalid."""
    weights = []
    for text in texts:
        try:
            weights.append(float(text))
        except TypeError, ValueError:
            weights.append(math.nan)
        if not 0 <= weights[-1] < math.inf:
            raise InputError(f"a weight must be a number of at least 0, got {text!r}")
    if weights and len(weights) != choice_count:
        raise InputError(
            f"a choice of {choice_count} alternatives has {len(weights)} weights: give a weight to "
            "each, or to none"
        )
    if weights and not any(weights):
        raise InputError("all weights of a choice are 0: raise one")
    return weights


def make_choice_slot(
    phrases: Iterable[Phrase],
    *,
    repeat: bool = False,
    keyword: bool = False,
    weights: Sequence[float] = (),
) -> Slot:
    """Return a slot that matches any of the phrases, in proportion to their `weights`, if any.

    A phrase of one plain slot is flattened.
    """
    totals: dict[str | Phrase, float] = {}
    is_weighted = bool(weights)
    for index, phrase in enumerate(phrases):
        is_plain_slot = len(phrase) == 1 and not (phrase[0].repeat or phrase[0].keyword)
        inner = phrase[0] if is_plain_slot else Slot((phrase,))
        is_weighted |= bool(inner.weights)
        probabilities = inner.weights or [1 / len(inner.choices)] * len(inner.choices)
        for choice, probability in zip(inner.choices, probabilities, strict=True):
            totals[choice] = totals.get(choice, 0) + probability * (
                weights[index] if weights else 1
            )
    total = sum(totals.values())
    normalised = tuple(weight / total for weight in totals.values()) if is_weighted else ()
    return Slot(tuple(totals), repeat, keyword, normalised)


def iterate_slots(phrase: Phrase) -> Iterator[Slot]:
    """Yield all slots, including nested ones, in pre-order."""
    for slot in phrase:
        yield slot
        for choice in slot.choices:
            if not isinstance(choice, str):
                yield from iterate_slots(choice)


def compute_depth(phrase: Phrase) -> int:
    """Return the number of levels of nested slots. A sequence of words has one level."""
    choices = (choice for slot in phrase for choice in slot.choices if not isinstance(choice, str))
    return 1 + max(map(compute_depth, choices), default=0) if phrase else 0


def list_words(phrase: Phrase) -> list[str]:
    """Return every occurrence of a word in the phrase."""
    return [
        word for slot in iterate_slots(phrase) for word in slot.choices if isinstance(word, str)
    ]
