"""A hierarchical Bayesian bootstrap of speakers and items, for linear contrasts of table cells.

A replicate is value + item deviation + scale * speaker deviation. Each deviation is the change of
the contrast under random Dirichlet weights (Rubin, 1981). An item's speaker weight is the product
of its speakers' weights. The speaker deviation includes the items' variance already, so `scale`
keeps only the variance that the item deviation lacks.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

SIGNIFICANCE_LEVEL = 0.05
UPPER_BOUNDS = {"accuracy": 100, "pruned": 100, "stoi": 1}  # of the metrics that are bounded


class Sample(NamedTuple):
    """The items of one cell, whose value is sum(points) / sum(out_of)."""

    items: tuple[str, ...]
    speakers: tuple[tuple[str, ...], ...]  # of each item; empty if they are unknown
    totals: np.ndarray  # (items, 2): points and out_of

    @property
    def value(self) -> float:
        """The value of the cell."""
        return float(self.totals[:, 0].sum() / self.totals[:, 1].sum())


type Contrast = Sequence[tuple[float, Sample]]  # the terms of sum(coefficient * cell value)


class BootstrapResult(NamedTuple):
    """A contrast's value and 95% interval. The interval excludes 0 exactly if `p_value` < 0.05."""

    value: float
    low: float
    high: float
    item_count: int
    speaker_count: int
    p_value: float


class _Weights(NamedTuple):
    """The random draws for one list of items."""

    items: np.ndarray  # (resamples, items)
    prior: np.ndarray  # (resamples, 2): of the two pseudo-items
    speakers: np.ndarray  # (resamples, items): the product of each item's speaker weights
    jackknife: np.ndarray  # (speakers, items): 0 for the items of that speaker, and otherwise 1


def bootstrap_contrast(contrast: Contrast, metric: str, resample_count: int) -> BootstrapResult:
    """Estimate a contrast. Its cells share the weights of their common items and speakers."""
    item_speakers, totals = _align_items(contrast)
    coefficients = np.array([coefficient for coefficient, _ in contrast])
    weights = _draw_weights(item_speakers, resample_count)
    value = sum(coefficient * sample.value for coefficient, sample in contrast)
    counts = len(item_speakers), len(weights.jackknife)
    smallest_item_count = min(len(sample.items) for _, sample in contrast)

    if metric == "accuracy":
        deviations = _resample_accuracies(weights, totals, coefficients) - value
    elif smallest_item_count > 1:
        deviations = _resample_means(weights, totals, coefficients) - value
        deviations *= np.sqrt(_draw_variance_factors(smallest_item_count, resample_count, seed=1))
    else:  # one item gives no estimate of the variance
        return BootstrapResult(value, -math.inf, math.inf, *counts, 1.0)
    deviations += _draw_speaker_deviations(weights, totals, coefficients, deviations.var())

    replicates = np.sort(np.clip(value + deviations, *_compute_bounds(contrast, metric)))
    tail_count = min((replicates <= 0).sum(), (replicates >= 0).sum())
    p_value = min(1.0, (2 * tail_count + 1) / (resample_count + 1))
    # The largest tail_count whose p_value is below the significance level.
    index = max(math.ceil((SIGNIFICANCE_LEVEL * (resample_count + 1) - 1) / 2) - 1, 0)
    low, high = min(replicates[index], value), max(replicates[-1 - index], value)
    return BootstrapResult(value, float(low), float(high), *counts, float(p_value))


def _align_items(contrast: Contrast) -> tuple[tuple[tuple[str, ...], ...], np.ndarray]:
    """Return all items' speakers, and (items, terms, 2) totals that are 0 for an absent item."""
    speakers = {
        item: item_speakers
        for _, sample in contrast
        for item, item_speakers in zip(sample.items, sample.speakers, strict=True)
    }
    indices = {item: index for index, item in enumerate(sorted(speakers))}
    totals = np.zeros((len(indices), len(contrast), 2))
    for term_index, (_, sample) in enumerate(contrast):
        totals[[indices[item] for item in sample.items], term_index] = sample.totals
    return tuple(speakers[item] for item in indices), totals


@lru_cache(2)  # the cells of a table share their draws
def _draw_weights(item_speakers: tuple[tuple[str, ...], ...], resample_count: int) -> _Weights:
    """Draw gamma variates. They act as Dirichlet weights, because every cell is a ratio."""
    rng = np.random.default_rng(0)
    speakers = sorted({speaker for names in item_speakers for speaker in names})
    membership = np.array(
        [[speaker in names for names in item_speakers] for speaker in speakers], float
    ).reshape(len(speakers), len(item_speakers))
    return _Weights(
        items=rng.exponential(size=(resample_count, len(item_speakers))),
        prior=rng.gamma(0.5, size=(resample_count, 2)),
        speakers=np.exp(np.log(rng.exponential(size=(resample_count, len(speakers)))) @ membership),
        jackknife=1 - membership,
    )


def _draw_variance_factors(unit_count: int, resample_count: int, *, seed: int) -> np.ndarray:
    """Return the factors that give a Dirichlet-weighted mean the tails of Student's t."""
    return (unit_count + 1) / np.random.default_rng(seed).chisquare(unit_count - 1, resample_count)


def _sum_totals(weights: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted sums of points and of out_of, each (resamples, terms)."""
    sums = np.tensordot(weights, totals, 1)
    return sums[..., 0], sums[..., 1]


def _resample_accuracies(
    weights: _Weights, totals: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Reweight the items, and two pseudo-items: one for the contrast, and one against it.

    For items that are right or wrong, this gives Jeffreys' interval. For items of several words, a
    pseudo-item has the size-weighted mean size of the observed errors and of one whole item.
    """
    errors = np.abs((totals[..., 1] - totals[..., 0] / 100) @ coefficients)
    sizes = np.append(errors, totals[..., 1].max(axis=1).mean())
    prior = weights.prior * (sizes @ sizes / sizes.sum())
    points, out_of = _sum_totals(weights.items, totals)
    points = points + 100 * prior[:, (coefficients < 0).astype(int)]
    return points / (out_of + prior.sum(axis=1, keepdims=True)) @ coefficients


def _resample_means(weights: _Weights, totals: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Reweight the items. Equal differences get two pseudo-items, at the values' deviation."""
    points, out_of = _sum_totals(weights.items, totals)
    replicates = points / out_of @ coefficients
    if np.ptp(replicates) < 1e-9:
        item_points, item_out_of = totals[totals[:, 0, 1] > 0, 0].T
        deviation = np.std(item_points / item_out_of)
        total_weight = weights.items.sum(axis=1) + weights.prior.sum(axis=1)
        replicates += deviation * (weights.prior @ [1, -1]) / total_weight
    return replicates


def _draw_speaker_deviations(
    weights: _Weights, totals: np.ndarray, coefficients: np.ndarray, item_variance: float
) -> np.ndarray | float:
    """Reweight the speakers, and scale the deviations to the variance beyond `item_variance`.

    A bootstrap of few speakers underestimates the variance. So the total variance is that of a
    leave-one-speaker-out jackknife, with the uncertainty of (speakers - 1) degrees of freedom.
    """
    points, out_of = _sum_totals(weights.jackknife, totals)
    is_defined = (out_of > 0).all(axis=1)  # not for a speaker who is in every item of a cell
    estimates = points[is_defined] / out_of[is_defined] @ coefficients
    replicates = np.divide(*_sum_totals(weights.speakers, totals)) @ coefficients
    if (speaker_count := len(estimates)) < 2 or np.ptp(replicates) < 1e-9:
        return 0.0
    jackknife_variance = (speaker_count - 1) * estimates.var()
    factors = _draw_variance_factors(speaker_count, len(replicates), seed=2)
    variances = jackknife_variance * factors * (speaker_count - 1) / (speaker_count + 1)
    scales = np.sqrt(np.maximum(variances - item_variance, 0) / replicates.var())
    return scales * (replicates - replicates.mean())


def _compute_bounds(contrast: Contrast, metric: str) -> tuple[float, float]:
    """Return the range of the contrast. A cell is below 0 only if an item is, by insertions."""
    if metric not in UPPER_BOUNDS:
        return -math.inf, math.inf
    bounds = np.zeros(2)
    for coefficient, sample in contrast:
        minimum = np.divide(*sample.totals.T).min(initial=0)
        bounds += sorted([coefficient * minimum, coefficient * UPPER_BOUNDS[metric]])
    return bounds[0], bounds[1]
