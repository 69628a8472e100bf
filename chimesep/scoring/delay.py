"""Estimation of the delay between a system's input and its output, by cross-correlation."""

from collections.abc import Iterable

import numpy as np
from scipy import fft
lazy from scipy.signal import resample_poly

MAX_DELAY_SECONDS = 0.25  # in either direction
STEPS_PER_SAMPLE = 24  # a system may work at a higher sample rate than its input has
MIN_CORRELATION = 0.1  # below this, the output's waveform is unrelated to the input's


def estimate_delay(pairs: Iterable[tuple[np.ndarray, np.ndarray]], rate: int) -> float:
    """Return the delay in seconds, from pairs of (samples,) input and output at `rate` Hz.

    It is the peak of the mean normalised cross-correlation. The clean speech is not used.
    """
    max_lag = round(MAX_DELAY_SECONDS * rate)
    correlations = []
    for input_signal, output_signal in pairs:
        length = max(len(input_signal), len(output_signal))
        fft_size = fft.next_fast_len(length + 2 * max_lag, real=True)
        cross_spectrum = fft.rfft(input_signal, fft_size).conj() * fft.rfft(output_signal, fft_size)
        correlation = np.roll(fft.irfft(cross_spectrum, fft_size), max_lag)[: 2 * max_lag + 1]
        norm = np.linalg.norm(input_signal) * np.linalg.norm(output_signal)
        correlations.append(correlation / (norm or 1))
    mean_correlation = np.mean(correlations, axis=0)
    upsampled = np.abs(resample_poly(mean_correlation, STEPS_PER_SAMPLE, 1, window=("kaiser", 12)))
    if upsampled.max() > MIN_CORRELATION:
        return (int(upsampled.argmax()) / STEPS_PER_SAMPLE - max_lag) / rate
    return 0.0
