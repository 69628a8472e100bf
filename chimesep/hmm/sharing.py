"""Smoothing of rare states with the Gaussians of frequent ones, as in a semi-continuous HMM.

A word with few examples has a model of those few voices. Most of its sounds also occur in frequent
words, whose Gaussians cover many voices.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from chimesep.hmm.gmm import GmmHmm, compute_moments

TEMPERATURE = 3  # flattens the posteriors, so that more Gaussians are candidates
PRIOR_FRAMES = 10  # for the MAP estimate of a shared Gaussian's mean
PRIOR_VISIT_FRACTION = 1 / 8  # of `min_visits`; the shared Gaussians then have half the weight


def share_gaussians(
    model: GmmHmm, sentences: Iterable[tuple[np.ndarray, np.ndarray]], min_visits: float
) -> GmmHmm:
    """Return the model with new mixtures for the states that have fewer than `min_visits` visits.

    Such a mixture has one Gaussian of the state's own frames. Its others are those Gaussians of
    the frequent states that best fit these frames. A sentence is its features and their states.
    """
    state_count, gaussian_count = model.weights.shape
    sentences = [(features, states % state_count) for features, states in sentences]
    entered = [states[np.diff(states, prepend=-1) != 0] for _, states in sentences]
    visit_counts = np.bincount(np.concatenate(entered), minlength=state_count)
    is_rare = visit_counts < min_visits
    if visit_counts[is_rare].sum() > visit_counts.sum() / 2 or gaussian_count == 1:
        return model  # the frequent states would not cover the sounds of the others
    frames = np.concatenate([features[is_rare[states]] for features, states in sentences])
    labels = np.concatenate([states[is_rare[states]] for _, states in sentences])
    source_coefficients, source_means, source_variances = (
        array[~is_rare].reshape(-1, array.shape[-1])
        for array in (model.coefficients, model.means, model.variances)
    )
    weights, means, variances = model.weights.copy(), model.means.copy(), model.variances.copy()
    for state in np.unique(labels):
        rows = frames[labels == state]
        posteriors = softmax(compute_moments(rows) @ source_coefficients.T / TEMPERATURE, axis=1)
        sources = np.argsort(-posteriors.sum(axis=0))[: gaussian_count - 1]
        occupancies = posteriors[:, sources].sum(axis=0) + 1e-6
        sums = posteriors[:, sources].T @ rows + PRIOR_FRAMES * source_means[sources]
        own_weight = visit_counts[state] / (visit_counts[state] + PRIOR_VISIT_FRACTION * min_visits)
        weights[state] = own_weight, *(1 - own_weight) * occupancies / occupancies.sum()
        means[state] = rows.mean(axis=0), *sums / (occupancies[:, None] + PRIOR_FRAMES)
        own_variance = np.maximum(rows.var(axis=0), model.variances[state].min(axis=0))
        variances[state] = own_variance, *source_variances[sources]
    return replace(model, weights=weights, means=means, variances=variances)
