"""Signal arrays: validation, levels, and the SNR as the CHiME corpus defines it."""

from functools import cache, partial

import numpy as np
lazy from scipy.signal import butter

from chimesep.kernel import kernel
from chimesep.messages import InputError

HIGH_PASS_HZ = 80


def convert_to_signal(values: object, name: str = "signal") -> np.ndarray:
    """Return `values` with shape (samples, channels). An array is not copied or cast.

    Raise InputError, which refers to the argument as `name`, unless `values` holds real
    numbers with shape (samples,) or (samples, channels).
    """
    try:
        signal = np.asarray(values)
    except ValueError:  # Nested sequences of different lengths.
        signal = np.empty(0, object)
    if signal.dtype.kind in "fiu":
        if signal.ndim == 1:
            return signal[:, None]
        if signal.ndim == 2 and signal.shape[1]:
            return signal
        actual = str(signal.shape)
    elif isinstance(values, str) or hasattr(values, "__fspath__"):
        actual = f"the path {str(values)!r}. Read the audio file first"
    elif isinstance(values, np.ndarray):
        actual = f"dtype {signal.dtype}"
    else:
        actual = type(values).__name__
    raise InputError(
        f"{name} must be an array of real numbers with shape (samples,) or (samples, channels), "
        f"got {actual}"
    )


def compute_rms(signal: np.ndarray) -> float:
    """Return the RMS over all samples and channels, as a linear amplitude."""
    return float(np.sqrt(np.mean(np.square(signal), dtype=np.float64)))


def average_channels(signal: np.ndarray) -> np.ndarray:
    """Return the (samples,) mean of the channels. A matrix product is faster than `mean`."""
    if signal.shape[1] == 1:
        return signal[:, 0]
    return signal @ np.full(signal.shape[1], 1 / signal.shape[1], np.float32)


def compute_snr_gain(speech: np.ndarray, noise: np.ndarray, *, snr: float, rate: int) -> float:
    """Return the gain for `speech` that makes its level `snr` dB above the level of `noise`.

    Both levels are measured after an 80 Hz high-pass filter. If either level is 0, the gain is 1.
    """
    sections = _design_high_pass(rate)
    speech_rms, noise_rms = (
        _compute_filtered_rms(np.ascontiguousarray(x.reshape(len(x), -1), np.float32), sections)
        for x in (speech, noise)
    )
    return 10 ** (snr / 20) * noise_rms / speech_rms if speech_rms and noise_rms else 1.0


@cache
def _design_high_pass(rate: int) -> np.ndarray:
    return butter(4, HIGH_PASS_HZ, "highpass", fs=rate, output="sos")


@partial(kernel, in_order=True)
def _compute_filtered_rms(signal: np.ndarray, sections: np.ndarray) -> float:
    """Return the RMS after two biquad sections, x -> y -> z. A digit suffix is a delay in samples.

    Each sum adds its most recent output last, which shortens the dependency chain.
    """
    b0, b1, b2, _, a1, a2 = sections[0]
    c0, c1, c2, _, d1, d2 = sections[1]
    energy = 0.0
    for channel in range(signal.shape[1]):
        x1 = x2 = y1 = y2 = z1 = z2 = 0.0
        for x in signal[:, channel]:
            y = b0 * x + b1 * x1 + b2 * x2 - a2 * y2 - a1 * y1
            z = c0 * y + c1 * y1 + c2 * y2 - d2 * z2 - d1 * z1
            x1, x2 = x, x1
            y1, y2 = y, y1
            z1, z2 = z, z1
            energy += z * z
    return np.sqrt(energy / signal.size)
