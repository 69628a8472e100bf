"""GMM-HMMs: hidden Markov models whose emissions are mixtures of diagonal Gaussians."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chimesep.hmm.graph import Graph
from chimesep.hmm.viterbi import StatePath, run_viterbi
from chimesep.kernel import kernel

# Relative to the mixture's best Gaussian. Lower values would give denormal floats, which are slow.
MIN_LOG_DENSITY = -30


@dataclass(frozen=True)
class GmmHmm:
    """The states of all words, in one set of arrays. A `Graph` defines the arcs between them."""

    weights: np.ndarray  # (states, gaussians)
    means: np.ndarray  # (states, gaussians, dimensions)
    variances: np.ndarray  # (states, gaussians, dimensions)
    self_loop_probability: np.ndarray  # (states,)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The (states, gaussians, moments) result of `compute_density_coefficients`."""
        return compute_density_coefficients(self.weights, self.means, self.variances)

    def compute_log_likelihoods(
        self, features: np.ndarray, states: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return the (frames, states) log likelihoods of (frames, dimensions) features."""
        coefficients = self.coefficients.swapaxes(0, 1)[:, states]
        # One matrix product scores all Gaussians: (gaussians, states, frames).
        log_densities = np.tensordot(coefficients, compute_moments(features).T, 1)
        densities, log_scale = exponentiate_in_place(log_densities)
        return (log_scale + np.log(densities.sum(axis=0))).T

    def decode_features(self, features: np.ndarray, graph: Graph) -> StatePath:
        """Return the Viterbi path of (frames, dimensions) features through `graph`."""
        scores = self.compute_log_likelihoods(features, graph.state)
        return run_viterbi(graph, scores, self.self_loop_probability)


def compute_density_coefficients(
    weights: np.ndarray, means: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """Return (..., gaussians, moments) coefficients c of the weighted Gaussians' log densities.

    log(weight * N(x; mean, variance)) = c @ [1, x, x^2]. See `compute_moments`.
    """
    precisions = 1 / variances
    offsets = np.log(2 * np.pi * variances) + means**2 * precisions
    constant = np.log(weights) - offsets.sum(axis=-1) / 2
    terms = [constant[..., None], means * precisions, -precisions / 2]
    return np.concatenate(terms, axis=-1, dtype=np.float32)


def exponentiate_in_place(log_densities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return exp(log_densities - maximum) and the maximum, taken over axis 0 (the Gaussians)."""
    maximum = log_densities.max(axis=0)
    log_densities -= maximum
    np.maximum(log_densities, MIN_LOG_DENSITY, out=log_densities)
    return np.exp(log_densities, out=log_densities), maximum


@kernel
def compute_moments(features: np.ndarray) -> np.ndarray:
    """Return [1, x, x^2] for each frame x, with shape (frames, 1 + 2 * dimensions)."""
    frame_count, dimension_count = features.shape
    moments = np.empty((frame_count, 1 + 2 * dimension_count), np.float32)
    for frame in range(frame_count):
        moments[frame, 0] = 1
        for i, value in enumerate(features[frame]):
            moments[frame, 1 + i] = value
            moments[frame, 1 + dimension_count + i] = value * value
    return moments
