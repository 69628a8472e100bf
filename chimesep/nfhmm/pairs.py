"""The interaction model (equation 5): a mixture frame, given one state of each speaker.

P(f | q1, q2) = sum over s and z of P(f | z, s, q_s) P(z, s | q1, q2)
"""

from typing import NamedTuple

import numpy as np

from chimesep.kernel import kernel
from chimesep.nfhmm.plca import (
    MIN_PROBABILITY,
    add_components,
    compute_log_likelihood,
    init_uniform_weights,
    update_weights,
)


class Pairs(NamedTuple):
    """Indices of cells in a (frames, first's nodes, second's nodes) array. Each is (pairs,)."""

    frame: np.ndarray
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Pairs:
        """Return the true cells of a (frames, first's nodes, second's nodes) mask."""
        return cls(*map(np.ascontiguousarray, np.unravel_index(np.flatnonzero(mask), mask.shape)))

    def select_subset(self, mask: np.ndarray) -> Pairs:
        """Return the pairs where the (pairs,) mask is true."""
        return Pairs(*(indices[mask] for indices in self))


class InteractionModel(NamedTuple):
    """A mixture, and both speakers' dictionaries."""

    counts: np.ndarray  # (frames, bins)
    first_dictionaries: np.ndarray  # (nodes, components, bins)
    second_dictionaries: np.ndarray

    def init_weights(self, pairs: Pairs) -> np.ndarray:
        """Return a uniform (pairs, components) P(z, s | q1, q2), with speaker 1's columns first."""
        component_count = self.first_dictionaries.shape[1] + self.second_dictionaries.shape[1]
        return init_uniform_weights(len(pairs.frame), component_count)

    def make_score_array(self, pairs: Pairs, log_likelihoods: np.ndarray) -> np.ndarray:
        """Return the lattice's scores: `log_likelihoods` at `pairs`, and -inf elsewhere."""
        shape = len(self.counts), len(self.first_dictionaries), len(self.second_dictionaries)
        scores = np.full(shape, -np.inf, np.float32)
        scores[pairs] = log_likelihoods
        return scores

    def reconstruct_sources(
        self, pairs: Pairs, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each speaker's (frames, bins) term of equation 5, summed over `pairs`."""

        def reconstruct_source(
            nodes: np.ndarray, source_weights: np.ndarray, dictionaries: np.ndarray
        ) -> np.ndarray:
            totals = np.zeros((len(self.counts), *dictionaries.shape[:2]), np.float32)
            np.add.at(totals, (pairs.frame, nodes), source_weights)
            return totals.reshape(len(totals), -1) @ dictionaries.reshape(-1, dictionaries.shape[2])

        first_weights, second_weights = np.hsplit(weights, [self.first_dictionaries.shape[1]])
        return (
            reconstruct_source(pairs.first, first_weights, self.first_dictionaries),
            reconstruct_source(pairs.second, second_weights, self.second_dictionaries),
        )


@kernel
def fit_pairs(
    interaction: InteractionModel, pairs: Pairs, weights: np.ndarray, iterations: int
) -> np.ndarray:
    """Update `weights` in place by EM, and return the (pairs,) log likelihoods under equation 5.

    A pair's posterior cancels in the update of its weights, so each pair is fitted independently.
    """
    counts, first_dictionaries, second_dictionaries = interaction
    frames, first_nodes, second_nodes = pairs
    bin_count = counts.shape[1]
    split_index = first_dictionaries.shape[1]
    log_likelihoods = np.empty(len(frames), np.float32)
    spectrum = np.empty(bin_count, np.float32)
    for pair in range(len(frames)):
        observed = counts[frames[pair]]
        pair_weights = weights[pair]
        first_dictionary = first_dictionaries[first_nodes[pair]]
        second_dictionary = second_dictionaries[second_nodes[pair]]
        total_count = np.float32(MIN_PROBABILITY)
        for f in range(bin_count):
            total_count += observed[f]
        for iteration in range(iterations + 1):
            spectrum[:] = 0
            add_components(spectrum, first_dictionary, pair_weights[:split_index])
            add_components(spectrum, second_dictionary, pair_weights[split_index:])
            if iteration < iterations:
                for f in range(bin_count):  # reuse the buffer for the ratio observed / modelled
                    spectrum[f] = observed[f] / (spectrum[f] * total_count)
                update_weights(pair_weights[:split_index], first_dictionary, spectrum)
                update_weights(pair_weights[split_index:], second_dictionary, spectrum)
        log_likelihoods[pair] = compute_log_likelihood(observed, spectrum)
    return log_likelihoods
