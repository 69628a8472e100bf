"""Inference over the lattice of two speakers' state pairs (section 3.1), in the log domain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chimesep.hmm.forward_backward import (
    FLOAT32_LOG_PRECISION,
    Arcs,
    SparseChain,
    add_log_probabilities,
    compute_viterbi_scores,
    run_forward_backward,
)
from chimesep.hmm.graph import Graph
from chimesep.kernel import kernel
from chimesep.nfhmm import hub


@dataclass(frozen=True)
class Chain:
    """One speaker's Markov chain: word models joined by the grammar (section 2.3)."""

    graph: Graph
    self_loop_probability: np.ndarray  # (states,)

    @cached_property
    def transitions(self) -> np.ndarray:
        """The (nodes, nodes) log probabilities of a transition from a row to a column."""
        graph = self.graph
        self_loops = graph.get_node_self_loops(self.self_loop_probability)
        matrix = np.where(np.eye(len(self_loops), dtype=bool), np.log(self_loops), -np.inf)
        arc_weights = np.log1p(-self_loops)[graph.source] + graph.arc_log_probability
        np.logaddexp.at(matrix, (graph.source, graph.target), arc_weights)
        return matrix.astype(np.float32)

    @cached_property
    def sparse(self) -> SparseChain:
        return SparseChain.from_dense(self.graph.start, self.transitions, self.graph.end)

    @cached_property
    def has_uniform_exits(self) -> bool:
        """Whether the transitions have the sparse factorisation of `hub.py`."""
        return hub.has_uniform_exits(self.transitions)

    @cached_property
    def _can_always_end(self) -> bool:
        """Whether all nodes are final, and the transitions from each node sum to one."""
        return not self.graph.end.any() and np.allclose(np.exp(self.transitions).sum(axis=1), 1)

    def compute_log_backward_variables(self, frame_count: int) -> np.ndarray:
        """Return (frames, nodes) log probabilities of reaching a final node at the last frame.

        These are the backward variables of the transitions alone, with no observations.
        """
        if self._can_always_end:
            return np.zeros((frame_count, len(self.graph.state)), np.float32)
        # The result is a suffix of any longer result, so only powers of two are computed.
        length = 1 << frame_count.bit_length()
        if length not in self._completion_cache:
            self._completion_cache[length] = _compute_log_backward_variables(
                self.sparse.forward_arcs, self.graph.end, length
            )
        return self._completion_cache[length][-frame_count:]

    @cached_property
    def _completion_cache(self) -> dict[int, np.ndarray]:
        return {}


@dataclass(frozen=True)
class Lattice:
    """The product of two chains. Scores are (frames, first's nodes, second's nodes)."""

    first: Chain
    second: Chain

    @property
    def log_start(self) -> np.ndarray:
        """The initial log probability of each pair."""
        return np.add.outer(self.first.graph.start, self.second.graph.start).astype(np.float32)

    @property
    def log_end(self) -> np.ndarray:
        """0 for the pairs where both sentences may end, and otherwise -inf."""
        return np.add.outer(self.first.graph.end, self.second.graph.end).astype(np.float32)

    @property
    def uses_half_steps(self) -> bool:
        """Whether inference factorises both chains' transitions, as `hub.py` describes."""
        return self.first.has_uniform_exits and self.second.has_uniform_exits

    def make_sparse_chains(self, *, max_product: bool) -> list[SparseChain]:
        """Return both chains' arcs for one frame, or with `uses_half_steps` for half a frame."""
        return [
            hub.build_half_step_chain(
                chain.graph.start, chain.transitions, chain.graph.end, max_product=max_product
            )
            if self.uses_half_steps
            else chain.sparse
            for chain in (self.first, self.second)
        ]

    def compute_log_posteriors(self, scores: np.ndarray) -> np.ndarray:
        """Return the log posterior of every pair in every frame: log(gamma) in section 3.3."""
        log_posteriors = self._run_forward_backward(scores, max_product=False)
        for frame in log_posteriors:
            # For speed, the sum omits negligible pairs, which are nearly all.
            frame -= np.log(np.exp(frame[frame > -30]).sum())
        return log_posteriors

    def compute_max_marginals(self, scores: np.ndarray) -> np.ndarray:
        """Return the score of the best path through each pair, minus the best score of all."""
        return self._run_forward_backward(scores, max_product=True)

    def find_best_path(self, scores: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the Viterbi path's (frames, 2) nodes, and log P(path, mixture)."""
        path_scores = self._run_recursion(compute_viterbi_scores, scores, max_product=True)
        path = np.empty((len(scores), 2), int)
        log_transition = self.log_end  # from each pair to the path's next pair
        log_likelihood = 0.0
        for frame in reversed(range(len(scores))):
            best_index = np.argmax(path_scores[frame] + log_transition)
            i, j = path[frame] = np.unravel_index(best_index, log_transition.shape)
            log_likelihood += float(scores[frame, i, j] + log_transition[i, j])
            log_transition = np.add.outer(
                self.first.transitions[:, i], self.second.transitions[:, j]
            )
        return path, log_likelihood + float(self.log_start[i, j])

    def _run_forward_backward(self, scores: np.ndarray, *, max_product: bool) -> np.ndarray:
        def compute_marginals(scores: np.ndarray, *chains: SparseChain) -> np.ndarray:
            return run_forward_backward(scores, *chains, max_product=max_product)[0]

        return self._run_recursion(compute_marginals, scores, max_product=max_product)

    def _run_recursion(
        self, recursion: Callable[..., np.ndarray], scores: np.ndarray, *, max_product: bool
    ) -> np.ndarray:
        """Return `recursion(scores, first chain, second chain)`, with the shape of `scores`."""
        chains = self.make_sparse_chains(max_product=max_product)
        if self.uses_half_steps:
            return hub.remove_hub_frames(recursion(hub.insert_hub_frames(scores), *chains))
        return recursion(scores, *chains)


@kernel
def _compute_log_backward_variables(
    arcs: Arcs, log_end: np.ndarray, frame_count: int
) -> np.ndarray:
    completion = np.full((frame_count, len(log_end)), -np.inf, np.float32)
    for node in range(len(log_end)):
        completion[-1, node] = log_end[node]
    for frame in range(frame_count - 2, -1, -1):
        for node in range(len(log_end)):
            for arc in range(arcs.offsets[node], arcs.offsets[node + 1]):
                via_arc = arcs.weight[arc] + completion[frame + 1, arcs.target[arc]]
                completion[frame, node] = add_log_probabilities(
                    completion[frame, node], via_arc, False, FLOAT32_LOG_PRECISION
                )
    return completion
