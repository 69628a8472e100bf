"""Triangular filters, which serve both as filterbanks and for linear interpolation."""

import numpy as np
from numpy.typing import ArrayLike


def make_triangular_filters(positions: ArrayLike, centres: np.ndarray) -> np.ndarray:
    """Return (centres, positions) weights. Filter i is 1 at centres[i] and 0 at its neighbours.

    `centres` ascend, on the same scale as `positions`. Every column sums to one, so that
    `values @ filters` interpolates linearly from the centres to the positions. The first and last
    filters stay at 1 beyond their centres; drop them to get a band-limited filterbank.

    >>> make_triangular_filters([0, 0.5, 3], np.array([0, 1, 2])).tolist()
    [[1.0, 0.5, 0.0], [0.0, 0.5, 0.0], [0.0, 0.0, 1.0]]
    """
    positions = np.asarray(positions, float)
    return np.array([np.interp(positions, centres, row) for row in np.eye(len(centres))])
