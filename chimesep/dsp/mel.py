"""Mel magnitude spectrograms, MFCCs, and masks computed from mel estimates."""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from scipy import fft

from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.dsp.masks import compute_ratio_mask
from chimesep.dsp.stft import Stft
from chimesep.kernel import kernel

MIN_FREQUENCY_HZ = 64
CEPSTRAL_COEFFICIENTS = 13


@dataclass(frozen=True)
class MelBank:
    """A mel filterbank of `bands` triangular filters, from 64 Hz to the Nyquist frequency."""

    stft: Stft
    bands: int

    @cached_property
    def matrix(self) -> np.ndarray:
        """The (bands, bins) filter weights, equally spaced on the HTK scale log(1 + f / 700)."""
        mels = np.log1p(self.stft.frequencies / 700)
        edges = np.linspace(np.log1p(MIN_FREQUENCY_HZ / 700), mels[-1], self.bands + 2)
        filters = make_triangular_filters(mels, edges)[1:-1]
        # The Nyquist weight is 0 or about 1e-15, depending on rounding. The reported results depend
        # on that value: `compute_mask` is a ratio, so it passes the bin if the weight is not 0.
        filters[-1, -1] = max(1 - (edges[-1] - edges[-2]) / (edges[1] - edges[0]), 0)
        return filters.astype(np.float32)

    def compute_magnitudes(self, spectra: np.ndarray) -> np.ndarray:
        """Return (frames, bands) magnitudes, averaged over channels and scaled to a mean of 1."""
        return normalise_mean(np.abs(spectra).sum(axis=1) @ self.matrix.T)

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        """Return the (frames, bands) magnitudes of a (samples,) or (samples, channels) signal."""
        return self.compute_magnitudes(self.stft(signal))

    def compute_mask(self, speech: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return the (frames, bins) ratio mask for (frames, bands) speech and noise estimates."""
        return compute_ratio_mask(speech @ self.matrix, noise @ self.matrix)


def normalise_mean(magnitudes: np.ndarray) -> np.ndarray:
    """Return `magnitudes` scaled to a mean of 1. An all-zero array stays zero."""
    return magnitudes / (magnitudes.mean() or 1)


def compute_mfcc(magnitudes: np.ndarray, floor: float) -> np.ndarray:
    """Return (frames, 39) features: 13 mean-normalised MFCCs, their deltas and delta-deltas.

    `floor` is added to the (frames, bands) mel magnitudes before the logarithm.
    """
    cepstra = np.log(magnitudes.astype(np.float32) + floor) @ _make_dct_matrix(magnitudes.shape[1])
    return _append_deltas(cepstra - cepstra.mean(axis=0))


@cache
def _make_dct_matrix(band_count: int) -> np.ndarray:
    matrix = fft.dct(np.eye(band_count, dtype=np.float32), norm="ortho")
    return matrix[:, :CEPSTRAL_COEFFICIENTS].copy()


@partial(kernel, in_order=True)
def _append_deltas(cepstra: np.ndarray) -> np.ndarray:
    """Append deltas and delta-deltas: d[t] = (x[t+1] - x[t-1] + 2 (x[t+2] - x[t-2])) / 10."""
    frame_count, size = cepstra.shape
    two, ten = np.float32(2), np.float32(10)  # Python constants would promote the sum to float64.
    features = np.empty((frame_count, 3 * size), np.float32)
    for frame in range(frame_count):
        for i in range(size):
            features[frame, i] = cepstra[frame, i]
    for first_column in 0, size:
        for frame in range(frame_count):
            before1, before2 = max(frame - 1, 0), max(frame - 2, 0)
            after1, after2 = min(frame + 1, frame_count - 1), min(frame + 2, frame_count - 1)
            for i in range(first_column, first_column + size):
                inner = features[after1, i] - features[before1, i]
                outer = features[after2, i] - features[before2, i]
                features[frame, size + i] = (inner + two * outer) / ten
    return features
