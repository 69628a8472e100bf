"""Selection of the speech finder's training audio. Signals are (samples,) at 16 kHz."""

import numpy as np

FRAME_LENGTH = 512
MIN_SNR_DB = 32
MARGIN_FRAMES = 5
MAX_NOISE_SAMPLES = 120 * 16000


def select_clean_speech(signal: np.ndarray) -> np.ndarray:
    """Return `signal` without its leading and trailing pauses, or no samples if it is noisy.

    The SNR is estimated as the ratio of the 95th to the 3rd percentile of the frame variances.
    """
    power = _compute_frame_variances(signal)
    if not power.any():
        return signal[:0]
    floor, peak = np.percentile(power, [3, 95])
    if peak < floor * 10 ** (MIN_SNR_DB / 10):
        return signal[:0]
    first, last = np.flatnonzero(power > 0.01 * peak)[[0, -1]]
    start = max(first - MARGIN_FRAMES, 0)
    return signal[start * FRAME_LENGTH : (last + 1 + MARGIN_FRAMES) * FRAME_LENGTH]


def select_noise(signal: np.ndarray) -> np.ndarray:
    """Return at most the first two minutes, up to the last frame within 50 dB of the peak."""
    signal = signal[:MAX_NOISE_SAMPLES]
    power = _compute_frame_variances(signal)
    if not power.any():
        return signal[:0]
    last = np.flatnonzero(power > 1e-5 * power.max())[-1]
    return signal[: (last + 1) * FRAME_LENGTH].copy()  # a view would keep a long file in memory


def _compute_frame_variances(signal: np.ndarray) -> np.ndarray:
    frame_count = len(signal) // FRAME_LENGTH
    return signal[: frame_count * FRAME_LENGTH].reshape(frame_count, FRAME_LENGTH).var(axis=1)
