"""Sum pooling of adjacent FFT bins, which makes models of (..., bins) spectra faster to fit."""

import numpy as np

UNPOOLED_BIN_COUNT = 223  # Above these bins, the harmonics of speech need not be resolved.
BINS_PER_POOL = 9
BAND_COUNT = 64


def pool_upper_bins(spectra: np.ndarray) -> np.ndarray:
    """Keep the first UNPOOLED_BIN_COUNT bins, and sum the rest in groups of BINS_PER_POOL."""
    return np.add.reduceat(spectra, _compute_pool_edges(spectra.shape[-1])[:-1], axis=-1)


def unpool_upper_bins(spectra: np.ndarray, bin_count: int) -> np.ndarray:
    """Return (..., bin_count) spectra, with each pooled sum divided equally among its bins."""
    widths = np.diff(_compute_pool_edges(bin_count))
    return np.repeat(spectra / widths.astype(np.float32), widths, axis=-1)


def pool_to_bands(spectra: np.ndarray) -> np.ndarray:
    """Sum the bins into at most BAND_COUNT bands. The low bands resolve the harmonics of speech."""
    bin_count = spectra.shape[-1]
    if bin_count <= BAND_COUNT:
        return spectra
    bands = np.arange(BAND_COUNT)
    edges = bands + (bin_count - BAND_COUNT) * np.expm1(3 * bands / BAND_COUNT) / np.expm1(3)
    return np.add.reduceat(spectra, np.round(edges).astype(int), axis=-1)


def _compute_pool_edges(bin_count: int) -> np.ndarray:
    unpooled = range(min(UNPOOLED_BIN_COUNT, bin_count))
    return np.array([*unpooled, *range(UNPOOLED_BIN_COUNT, bin_count, BINS_PER_POOL), bin_count])
