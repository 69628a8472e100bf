"""Word accuracy and SI-SDR."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike


def compute_edit_distance(reference: Sequence[str], hypothesis: Sequence[str]) -> int:
    """Return the Levenshtein distance: the fewest substitutions, deletions and insertions."""
    row = list(range(len(hypothesis) + 1))
    for reference_word in reference:
        previous_row = row
        row = [previous_row[0] + 1]
        for index, hypothesis_word in enumerate(hypothesis):
            substitution = previous_row[index] + (reference_word != hypothesis_word)
            deletion = previous_row[index + 1] + 1
            insertion = row[-1] + 1
            row.append(min(substitution, deletion, insertion))
    return row[-1]


def count_correct_words(
    reference: Sequence[str], hypothesis: Sequence[str], *, keywords: bool
) -> int:
    """Return len(reference) minus the edit distance. With `keywords`, count matching positions."""
    if keywords:
        return sum(a == b for a, b in zip(reference, hypothesis, strict=False))
    return len(reference) - compute_edit_distance(reference, hypothesis)


def compute_si_sdr(reference: np.ndarray, estimate: np.ndarray) -> float:
    """Return the scale-invariant SDR of two (samples,) signals in dB (Le Roux et al., 2019).

    SI-SDR = |t|^2 / |estimate - t|^2, where t is the projection of the estimate onto the
    reference. A silent estimate scores 1 / samples, as uncorrelated noise does.
    """
    if not estimate.any():
        return float(-10 * np.log10(len(estimate)))
    reference = reference.astype(float)
    estimate = estimate.astype(float)
    target = reference * (estimate @ reference) / (reference @ reference)
    error_energy = np.sum((estimate - target) ** 2)
    return float(10 * np.log10((target @ target + 1e-20) / (error_energy + 1e-20)))


def smooth_scores(scores: ArrayLike) -> np.ndarray:
    """Convolve the scores of a setting's ordered values with [1, 2, 1], repeating the edges."""
    return np.convolve(np.pad(np.asarray(scores), 1, "edge"), [1, 2, 1], "valid")
