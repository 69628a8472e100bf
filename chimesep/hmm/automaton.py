"""Compile a grammar's slots to a weighted word automaton by Glushkov's construction.

A slot is a choice among alternatives, and may repeat. An alternative is a word index or a phrase.
A phrase is a sequence of slots, so an empty phrase makes its slot optional.

Without weights, a slot's alternatives are equally likely, and skipping or repeating it is free. A
bias is the log ratio of a weighted probability to that default, so it is 0 without weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

START = -1  # index of the position before the first word

type Alternatives = Sequence[int | Sequence[Slot]]
# The alternatives, whether the slot may repeat, and optionally each alternative's probability.
type Slot = tuple[Alternatives, bool] | tuple[Alternatives, bool, Sequence[float]]


class Transition(NamedTuple):
    """Leads to each word of a position with the probability exp(bias) / branching_factor."""

    branching_factor: int
    bias: float


class Position(NamedTuple):
    """A state of the automaton: the single-word alternatives of one slot."""

    words: tuple[int, ...]
    word_biases: tuple[float, ...]  # added to the bias of a transition
    slot_index: int  # of the top-level slot that contains this position
    predecessors: dict[int, Transition]


class _Fragment(NamedTuple):
    """Glushkov's First set, Last set and nullability for a sub-expression of the grammar."""

    first: dict[int, Transition]  # by position index
    last: dict[int, float]  # the bias of ending at each position
    skip_bias: float | None  # None if the sub-expression cannot be empty


class Automaton:
    """A Glushkov automaton. `final_positions` has the bias of each position that ends a sentence.

    More than `max_transitions` transitions from a word to a word is a ValueError.

    >>> Automaton([([0, ()], False), ([1, 2], True)]).parse_words([2, 1])
    [1, 1]
    """

    def __init__(self, slots: Sequence[Slot], max_transitions: float = math.inf) -> None:
        self.positions: list[Position] = []
        self._positions_by_word: dict[int, list[int]] = defaultdict(list)
        self._max_transitions = max_transitions
        self._transition_count = 0
        fragments = [self._compile_slot(slot, index) for index, slot in enumerate(slots)]
        sentence = self._concatenate_fragments(fragments)
        self._add_transitions({START: 0.0}, sentence.first)
        empty_sentence = {} if sentence.skip_bias is None else {START: sentence.skip_bias}
        self.final_positions = sentence.last | empty_sentence

    def parse_words(self, words: Sequence[int]) -> list[int] | None:
        """Return each word's top-level slot index, or None if the grammar rejects `words`."""
        paths: dict[int, list[int]] = {START: []}
        for word in words:
            next_paths = {}
            for index in self._positions_by_word.get(word, ()):
                position = self.positions[index]
                if predecessors := paths.keys() & position.predecessors.keys():
                    next_paths[index] = [*paths[max(predecessors)], position.slot_index]
            paths = next_paths
        return next((paths[index] for index in self.final_positions if index in paths), None)

    def _compile_slot(self, slot: Slot, slot_index: int) -> _Fragment:
        alternatives, may_repeat = slot[:2]
        phrases = {
            index: self._concatenate_fragments(
                [self._compile_slot(inner, slot_index) for inner in phrase]
            )
            for index, phrase in enumerate(alternatives)
            if isinstance(phrase, Sequence)
        }
        words = {i: word for i, word in enumerate(alternatives) if not isinstance(word, Sequence)}
        count = len(words) + sum(bool(phrase.first) for phrase in phrases.values())
        biases = skip_biases = [0.0] * len(alternatives)
        if len(slot) == 3:
            skip_biases = [math.log(p) if p else -math.inf for p in slot[2]]
            biases = [bias + math.log(count or 1) for bias in skip_biases]

        first: dict[int, Transition] = {}
        last: dict[int, float] = {}
        skips = []
        for index, phrase in phrases.items():
            first |= _scale_transitions(phrase.first, count, biases[index])
            last |= phrase.last
            if phrase.skip_bias is not None:
                skips.append(phrase.skip_bias + skip_biases[index])
        if words:
            first[len(self.positions)] = Transition(count, 0.0)
            last[len(self.positions)] = 0.0
            for word in words.values():
                self._positions_by_word[word].append(len(self.positions))
            word_biases = tuple(biases[index] for index in words)
            self.positions.append(Position(tuple(words.values()), word_biases, slot_index, {}))
        if may_repeat:
            self._add_transitions(last, first)
        return _Fragment(first, last, max(skips, default=None))

    def _concatenate_fragments(self, fragments: Sequence[_Fragment]) -> _Fragment:
        first: dict[int, Transition] = {}
        last: dict[int, float] = {}
        skip_bias: float | None = 0.0
        for fragment in fragments:
            self._add_transitions(last, fragment.first)
            if skip_bias is not None:
                first |= _scale_transitions(fragment.first, 1, skip_bias)
            if fragment.skip_bias is None:
                last, skip_bias = fragment.last, None
            else:
                last = {i: bias + fragment.skip_bias for i, bias in last.items()} | fragment.last
                skip_bias = None if skip_bias is None else skip_bias + fragment.skip_bias
        return _Fragment(first, last, skip_bias)

    def _count_words(self, indices: Iterable[int]) -> int:
        return sum(len(self.positions[index].words) for index in indices if index != START)

    def _add_transitions(
        self, sources: Mapping[int, float], targets: Mapping[int, Transition]
    ) -> None:
        self._transition_count += self._count_words(sources) * self._count_words(targets)
        if self._transition_count > self._max_transitions:
            raise ValueError(
                f"the grammar exceeds the limit of {self._max_transitions:,} transitions between "
                "words: use fewer alternatives and optional words"
            )
        for target, (branching_factor, bias) in targets.items():
            for source, exit_bias in sources.items():
                transition = Transition(branching_factor, bias + exit_bias)
                self.positions[target].predecessors.setdefault(source, transition)


def _scale_transitions(
    transitions: Mapping[int, Transition], factor: int, bias: float
) -> dict[int, Transition]:
    return {
        index: Transition(transition.branching_factor * factor, transition.bias + bias)
        for index, transition in transitions.items()
    }
