"""Viterbi decoding of state scores, and selection of the word insertion penalty."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chimesep.corpus.grammar import Grammar
from chimesep.hmm.graph import Graph
from chimesep.hmm.viterbi import run_viterbi
from chimesep.scoring.metrics import compute_edit_distance, smooth_scores
from chimesep.settings import Penalty

CANDIDATE_PENALTIES = (0, 3, 6, 10, 15, 22, 30, 40, 55, 75, 100, 130, 170, 220)


class StateScores(NamedTuple):
    """The output of an acoustic model for one utterance, and the input of the Viterbi search."""

    scores: np.ndarray  # (frames, states) log likelihoods; an extra last column is silence
    self_loop_probability: np.ndarray  # (states,)
    grammar: Grammar
    language_weight: float = 1.0  # of the grammar's weights and bigram

    def decode_words(self, word_penalty: float) -> np.ndarray:
        """Return the most likely sentence as (words, 3) rows: word index, start and end frame.

        The result is empty if there are too few frames for any sentence.
        """
        return self.decode_path(word_penalty)[0]

    def decode_path(
        self, word_penalty: float, *, sentence_loop: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the words as `decode_words` does, and the state index of every frame.

        If `sentence_loop` is true, the path may contain zero or more sentences instead of one.
        """
        has_silence = self.grammar.has_silence_state(self.scores.shape[1])
        graph = _build_decoding_graph(
            self.grammar, word_penalty, self.language_weight, has_silence, sentence_loop
        )
        path = run_viterbi(graph, self.scores[:, graph.state], self.self_loop_probability)
        return path.extract_words(graph), graph.state[path.nodes]

    def count_errors_by_penalty(self, reference: Sequence[str]) -> list[int]:
        """Return the number of word errors against `reference` for each of CANDIDATE_PENALTIES."""
        hypotheses = (
            self.grammar.decode(self.decode_words(penalty)[:, 0]) for penalty in CANDIDATE_PENALTIES
        )
        return [compute_edit_distance(reference, hypothesis) for hypothesis in hypotheses]


def resolve_word_penalty(setting: Penalty, model_penalty: float) -> float:
    """Return `setting`, or `model_penalty` if `setting` is "auto"."""
    return model_penalty if setting == "auto" else setting


def select_best_penalty(errors: Iterable[Sequence[int]]) -> float:
    """Return the penalty with the fewest errors, after smoothing over neighbouring candidates.

    `errors` holds the result of `StateScores.count_errors_by_penalty` for each utterance.
    """
    total_errors = smooth_scores(np.sum(list(errors), axis=0))
    best_indices = np.flatnonzero(total_errors == total_errors.min())
    return float(CANDIDATE_PENALTIES[best_indices[len(best_indices) // 2]])


@lru_cache(64)
def _build_decoding_graph(
    grammar: Grammar,
    word_penalty: float,
    language_weight: float,
    has_silence: bool,
    sentence_loop: bool,
) -> Graph:
    slots = grammar.sentence_loop_slots if sentence_loop else grammar.indexed_slots
    return grammar.build_graph(
        slots,
        grammar.states,
        silence=has_silence,
        word_penalty=word_penalty,
        language_weight=language_weight,
    )
