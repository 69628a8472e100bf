"""Noise floor estimation, pause detection and passband detection from magnitude spectra."""

import numpy as np
from scipy.ndimage import binary_opening

NOISE_FLOOR_PERCENTILE = 20
MIN_PAUSE_SECONDS = 0.15  # longer than the closure of a stop consonant
MIN_PASSBAND_HZ = 70
MAX_STOPBAND_LEVEL = 0.03  # relative to the median band
MIN_PASSBAND_LEVEL = 0.25  # relative to the median band


def estimate_noise_floor(magnitudes: np.ndarray) -> np.ndarray:
    """Return the (bands,) 20th percentile over time. Frames of digital silence are ignored."""
    nonzero = magnitudes[magnitudes.any(axis=1)]
    return np.percentile(nonzero if len(nonzero) else magnitudes, NOISE_FLOOR_PERCENTILE, axis=0)


def detect_digital_silence(signal: np.ndarray, min_length: int) -> np.ndarray:
    """Return a (samples, channels) boolean mask of the runs of `min_length` or more equal samples.

    The value need not be 0: A-law cannot represent it, and a DC offset shifts it.
    """
    is_silent = np.zeros(signal.shape, bool)
    for channel, samples in enumerate(signal.T):
        repeats = samples[1:] == samples[:-1]
        runs = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
        for first, last in runs[runs[:, 1] - runs[:, 0] + 1 >= min_length]:
            is_silent[first : last + 1, channel] = True
    return is_silent


def detect_pauses(magnitudes: np.ndarray, hop_seconds: float) -> np.ndarray:
    """Return a (frames,) boolean mask of the pauses in clean speech.

    A pause is at least MIN_PAUSE_SECONDS below a threshold. The threshold is twice the noise level,
    clipped to between 30 dB and 22 dB below the loudest frame.
    """
    levels = magnitudes.sum(axis=1, dtype=np.float32)
    threshold = np.clip(2 * np.percentile(levels, 5), 0.03 * levels.max(), 0.08 * levels.max())
    return binary_opening(levels <= threshold, np.ones(round(MIN_PAUSE_SECONDS / hop_seconds)))


def detect_passband(levels: np.ndarray) -> range:
    """Return the band indices in a recording's passband, from its (bands,) equalised levels.

    A side is band-limited if its outermost band is below MAX_STOPBAND_LEVEL. On that side, the
    transition bands below MIN_PASSBAND_LEVEL are excluded too.
    """
    relative = levels / (np.median(levels) or 1)
    passband = np.flatnonzero(relative >= MIN_PASSBAND_LEVEL)
    if not len(passband):
        return range(len(levels))
    start = passband[0] if relative[0] < MAX_STOPBAND_LEVEL else 0
    stop = passband[-1] + 1 if relative[-1] < MAX_STOPBAND_LEVEL else len(levels)
    return range(start, stop)


def detect_passband_bins(levels: np.ndarray, frequencies: np.ndarray) -> slice:
    """Return the FFT bins in the passband, from the (bins,) mean magnitudes of speech.

    Bins below MIN_PASSBAND_HZ are always excluded.
    """
    edges = np.searchsorted(frequencies, np.geomspace(MIN_PASSBAND_HZ, frequencies[-1], 33))
    edges = np.unique(np.append(edges[:-1], len(levels)))
    # Compensate for the spectral tilt of speech, about -6 dB per octave above 500 Hz.
    equalised = levels * np.hypot(1, frequencies / 500) * np.hypot(1, 100 / (frequencies + 1))
    bands = detect_passband(np.maximum.reduceat(equalised, edges[:-1]))
    return slice(int(edges[bands.start]), int(edges[bands.stop]))
