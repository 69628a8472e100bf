"""Compile a grammar to a decoding graph of left-to-right word models.

States are numbered consecutively through the vocabulary. A node is a state at one position in the
grammar, so a word that two slots allow has two nodes for each of its states.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from chimesep.hmm.automaton import START, Automaton, Slot

SILENCE = -1  # both a word index and a state index; selects the last column of the scores
SILENCE_SELF_LOOP_PROBABILITY = 0.9
_ENTRY_NODE = -1  # a non-emitting node, whose arcs become Graph.start
_BOUNDARY = -1  # the index of a sentence's start and end in a bigram

type _Exit = tuple[int, int]  # a node that a next word may follow, and the word before that


class Graph(NamedTuple):
    """A decoding graph. Self-loops are implicit: the acoustic model has their probabilities."""

    state: np.ndarray  # (nodes,)
    word: np.ndarray  # (nodes,)
    begins_word: np.ndarray  # (nodes,)
    start: np.ndarray  # (nodes,) initial log probability
    end: np.ndarray  # (nodes,) log weight of ending a sentence; -inf where none may end
    source: np.ndarray  # (arcs,) in ascending order
    target: np.ndarray  # (arcs,)
    arc_log_probability: np.ndarray  # (arcs,) log P(arc | the path leaves the arc's source)

    def get_node_self_loops(self, self_loop_probability: np.ndarray) -> np.ndarray:
        """Return the (nodes,) self-loop probabilities, given those of the (states,)."""
        return np.append(self_loop_probability, SILENCE_SELF_LOOP_PROBABILITY)[self.state]


def build_graph(
    slots: Sequence[Slot],
    state_counts: Sequence[int],
    *,
    silence: bool = False,
    word_penalty: float = 0.0,
    bigram: np.ndarray | None = None,
    language_weight: float = 1.0,
) -> Graph:
    """Return the graph of all sentences that fill `slots` in order.

    `state_counts` has each word's number of states; a word without states is omitted. With
    `silence`, a pause is optional before and after every word. `word_penalty` is subtracted from a
    path's log likelihood for each word.

    `bigram` has log P(word | previous word), with the sentence boundary in its last row and
    column. `language_weight` multiplies its log ratios to a uniform choice, and the slots' biases.
    """
    state_offsets = np.cumsum([0, *state_counts]).tolist()
    nodes: list[tuple[int, int, bool]] = []  # state, word, begins_word
    arcs: list[tuple[int, int, float]] = []  # source, target, log probability
    bigram_biases = None if bigram is None else (bigram + np.log(len(bigram) - 1)).tolist()

    def add_word(word: int) -> range:
        states = [SILENCE] if word == SILENCE else range(*state_offsets[word : word + 2])
        chain = range(len(nodes), len(nodes) + len(states))
        nodes.extend((state, word, state == states[0]) for state in states)
        arcs.extend((source, target, 0.0) for source, target in pairwise(chain))
        return chain

    def add_optional_silence(exits: list[_Exit]) -> list[_Exit]:
        if not silence or not exits:
            return exits
        if bigram is not None and len(exits) > 1:  # a shared pause would lose the previous word
            return [node for word_exit in exits for node in add_optional_silence([word_exit])]
        (silence_node,) = add_word(SILENCE)
        arcs.extend((source, silence_node, 0.0) for source, _ in exits)
        return [*exits, (silence_node, exits[0][1])]

    def scale_bias(bias: float, previous_word: int, word: int) -> float:
        if bigram_biases:
            bias += bigram_biases[previous_word][word]
        return bias if bias == -np.inf else language_weight * bias

    automaton = Automaton(slots)
    entries = []
    exits = {START: add_optional_silence([(_ENTRY_NODE, _BOUNDARY)])}
    for index, position in enumerate(automaton.positions):
        words = zip(position.words, position.word_biases, strict=True)
        chains = [(add_word(word), word, bias) for word, bias in words if state_counts[word]]
        entries.append([(chain[0], word, bias) for chain, word, bias in chains])
        exits[index] = add_optional_silence([(chain[-1], word) for chain, word, _ in chains])
    for position, targets in zip(automaton.positions, entries, strict=True):
        for predecessor, (branching_factor, bias) in position.predecessors.items():
            weight = -np.log(float(branching_factor)) - word_penalty
            arcs.extend(
                (source, target, weight + scale_bias(bias + word_bias, previous_word, word))
                for source, previous_word in exits[predecessor]
                for target, word, word_bias in targets
            )

    state, word, begins_word = np.array(nodes, int).reshape(-1, 3).T
    rows = np.array(sorted(arc for arc in arcs if arc[2] > -np.inf)).reshape(-1, 3)
    source, target, weights = rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 2]
    start, end = np.full((2, len(nodes)), -np.inf)
    inner = source != _ENTRY_NODE
    start[target[~inner]] = weights[~inner]
    for index, bias in automaton.final_positions.items():
        for node, previous_word in exits[index]:
            if node != _ENTRY_NODE:
                end[node] = scale_bias(bias, previous_word, _BOUNDARY)
    return Graph(
        state, word, begins_word > 0, start, end, source[inner], target[inner], weights[inner]
    )


def build_sentence_graph(
    words: Sequence[int], state_counts: Sequence[int], *, silence: bool = False
) -> Graph:
    """Return the graph of one transcript, for forced alignment."""
    return build_graph([([word], False) for word in words], state_counts, silence=silence)


def estimate_self_loop_probabilities(
    frame_counts: np.ndarray, visit_counts: np.ndarray
) -> np.ndarray:
    """Return 1 - visits / frames for each state: all frames of a visit but one take the loop."""
    return np.clip(1 - visit_counts / np.maximum(frame_counts, 1e-9), 0.01, 0.99)
