"""Viterbi training of GMM-HMMs: the E-step, the M-step and mixture splitting."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chimesep.hmm.gmm import GmmHmm, compute_moments
from chimesep.hmm.graph import SILENCE, Graph, estimate_self_loop_probabilities
from chimesep.kernel import kernel

SPLIT_OFFSET = 0.2  # standard deviations

# (frames, dimensions) features, with either a graph to align them to or their (frames,) states.
type Sentence = tuple[np.ndarray, Graph | np.ndarray]


class SufficientStatistics(NamedTuple):
    """The sufficient statistics for `estimate_parameters`. They are additive over batches."""

    moment_sums: np.ndarray  # (states, gaussians, moments), summed over frames
    visit_counts: np.ndarray  # (states,) number of times that each state was entered


def init_flat_model(state_count: int, dimension_count: int) -> GmmHmm:
    """Return the flat-start model, which has one standard Gaussian in every state."""
    shape = state_count, 1, dimension_count
    return GmmHmm(
        weights=np.ones((state_count, 1)),
        means=np.zeros(shape),
        variances=np.ones(shape),
        self_loop_probability=np.full(state_count, 0.5),
    )


def segment_uniformly(
    frame_count: int, graph: Graph, is_pause: np.ndarray | None = None
) -> np.ndarray:
    """Return (frames,) states that divide a sentence's frames equally among its words' states.

    Frames that the boolean mask `is_pause` selects are labelled SILENCE instead.
    """
    states = graph.state[graph.state != SILENCE]
    speech_frames = np.arange(frame_count) if is_pause is None else np.flatnonzero(~is_pause)
    speech_count = len(speech_frames)
    labels = np.full(frame_count, SILENCE)
    labels[speech_frames] = states[np.arange(speech_count) * len(states) // max(speech_count, 1)]
    return labels


def align_sentence(model: GmmHmm, sentence: Sentence) -> tuple[np.ndarray, np.ndarray]:
    """Return the features and their (frames,) states, by forced alignment if there is a graph."""
    features, alignment = sentence
    if isinstance(alignment, Graph):
        return features, alignment.state[model.decode_features(features, alignment).nodes]
    return features, alignment


def accumulate_statistics(model: GmmHmm, sentences: Iterable[Sentence]) -> SufficientStatistics:
    """Run the E-step: align each sentence, and sum its frames' moments for each Gaussian."""
    moment_sums = np.zeros(model.coefficients.shape)
    visit_counts = np.zeros(len(model.self_loop_probability))
    for sentence in sentences:
        features, states = align_sentence(model, sentence)
        moments = compute_moments(features)
        _accumulate_moments(
            moment_sums, visit_counts, moments, states.astype(np.int64), model.coefficients
        )
    return SufficientStatistics(moment_sums, visit_counts)


def estimate_parameters(
    statistics: SufficientStatistics, prior: GmmHmm, *, prior_frames: float, variance_floor: float
) -> GmmHmm:
    """Run the M-step: return the MAP estimate, with a relevance factor of `prior_frames`.

    See `estimate_gaussians` for the parameters.
    """
    means, variances = estimate_gaussians(
        statistics.moment_sums,
        prior_means=prior.means,
        prior_variances=prior.variances,
        prior_frames=prior_frames,
        variance_floor=variance_floor,
    )
    occupancies = np.maximum(statistics.moment_sums[..., 0] + prior_frames * prior.weights, 1e-3)
    frame_counts = occupancies.sum(axis=1)
    visit_counts = statistics.visit_counts + prior_frames * (1 - prior.self_loop_probability)
    return GmmHmm(
        weights=occupancies / frame_counts[:, None],
        means=means,
        variances=variances,
        self_loop_probability=estimate_self_loop_probabilities(frame_counts, visit_counts),
    )


def estimate_gaussians(
    moment_sums: np.ndarray,
    *,
    prior_means: np.ndarray | float = 0.0,
    prior_variances: np.ndarray | float = 0.0,
    prior_frames: float,
    variance_floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return (..., gaussians, dimensions) means and variances from sums of [1, x, x^2].

    Each Gaussian's sums are smoothed with `prior_frames` frames from its prior. The minimum
    variance is `variance_floor` times the dimension's variance over all frames.
    """
    dimension_count = moment_sums.shape[-1] // 2
    counts, sums, square_sums = np.split(moment_sums, [1, 1 + dimension_count], axis=-1)
    gaussian_axes = tuple(range(moment_sums.ndim - 1))
    global_mean = sums.sum(axis=gaussian_axes) / counts.sum()
    global_mean_square = square_sums.sum(axis=gaussian_axes) / counts.sum()
    min_variances = np.maximum(variance_floor * (global_mean_square - global_mean**2), 1e-6)

    counts = counts + prior_frames
    means = (sums + prior_frames * prior_means) / counts
    mean_squares = (square_sums + prior_frames * (prior_variances + prior_means**2)) / counts
    return means, np.maximum(mean_squares - means**2, min_variances)


def split_gaussians(model: GmmHmm, gaussian_count: int) -> GmmHmm:
    """Split each state's highest-weight Gaussians, up to `gaussian_count` (at most double)."""
    state_count, current_count = model.weights.shape
    rows = np.arange(state_count)[:, None]
    selected = rows, np.argsort(-model.weights, axis=1)[:, : gaussian_count - current_count]
    offsets = SPLIT_OFFSET * np.sqrt(model.variances[selected])
    weights = model.weights.copy()
    weights[selected] /= 2
    means = model.means.copy()
    means[selected] -= offsets
    return replace(
        model,
        weights=np.hstack([weights, weights[selected]]),
        means=np.hstack([means, model.means[selected] + offsets]),
        variances=np.hstack([model.variances, model.variances[selected]]),
    )


@kernel
def _accumulate_moments(
    moment_sums: np.ndarray,
    visit_counts: np.ndarray,
    moments: np.ndarray,
    states: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """Add each frame's moments to the Gaussians of its state, weighted by their posteriors."""
    _, gaussian_count, moment_count = coefficients.shape
    densities = np.empty(gaussian_count, np.float32)  # logarithms at first
    for frame in range(len(states)):
        state = states[frame]
        if frame == 0 or state != states[frame - 1]:
            visit_counts[state] += 1
        max_log_density = np.float32(-np.inf)
        for gaussian in range(gaussian_count):
            log_density = np.float32(0)
            for i in range(moment_count):
                log_density += coefficients[state, gaussian, i] * moments[frame, i]
            densities[gaussian] = log_density
            max_log_density = max(max_log_density, log_density)
        total = np.float32(0)
        for gaussian in range(gaussian_count):
            densities[gaussian] = np.exp(densities[gaussian] - max_log_density)
            total += densities[gaussian]
        for gaussian in range(gaussian_count):
            posterior = densities[gaussian] / total
            if posterior > 1e-6:
                for i in range(moment_count):
                    moment_sums[state, gaussian, i] += posterior * moments[frame, i]
