"""Noise reduction above 8 kHz, guided by the speech finder's result below 8 kHz."""

import numpy as np
from scipy.ndimage import uniform_filter

from chimesep.dsp.stft import Stft
from chimesep.neural.mask_network import STFT
from chimesep.recordings.chunks import MAX_SILENT_LEVEL

REFERENCE_BINS = slice(192, None)  # 6 to 8 kHz: a fricative above 8 kHz also has energy here
MAX_SPEECH_RATIO = 100  # of the speech's power density above 8 kHz to that in REFERENCE_BINS
MAX_PAUSE_LEVEL = 0.15  # of the speech estimate's magnitude, relative to its 95th percentile
MAX_PAUSE_GAIN = 0.3
NOISE_QUANTILE = 0.25  # of the power in the pauses, which may include weak fricatives
OVERSUBTRACTION = 1.25
SMOOTHING_SHAPE = 3, 5  # frames, bins


def filter_residual(
    residual: np.ndarray, rate: int, magnitudes: np.ndarray, gains: np.ndarray, strength: float
) -> np.ndarray:
    """Denoise the (samples,) part of one channel that resampling to 16 kHz loses.

    `magnitudes` and `gains` are the speech finder's (frames, bins) input and its attenuation.
    Below 8 kHz, the residual gets those gains. All gains are raised to the power `strength`.
    """
    stft = Stft(rate, STFT.frame_ms, STFT.hop_ms)
    spectra = stft(residual)[:, 0]
    frames = np.round(np.arange(len(spectra)) * stft.hop_seconds / STFT.hop_seconds).astype(int)
    magnitudes = magnitudes.take(frames, axis=0, mode="clip")
    gains = gains.take(frames, axis=0, mode="clip")
    bins = np.round(stft.frequencies / STFT.frequencies[1]).astype(int)
    mask = gains.take(bins, axis=1, mode="clip")
    is_high = bins >= gains.shape[1]
    if is_high.any() and (peak := magnitudes.max()):
        # An STFT's magnitudes are proportional to its frame length.
        high_magnitudes = np.abs(spectra[:, is_high]) * (STFT.rate / rate)
        mask[:, is_high] = _compute_high_band_mask(high_magnitudes / peak, magnitudes / peak, gains)
    return stft.invert((spectra * mask**strength)[:, None], len(residual))[:, 0]


def _compute_high_band_mask(
    high_magnitudes: np.ndarray, low_magnitudes: np.ndarray, low_gains: np.ndarray
) -> np.ndarray:
    """Return the (frames, high bins) minimum of three gains.

    A Wiener filter removes stationary noise. The gain of REFERENCE_BINS removes broadband
    transients. MAX_SPEECH_RATIO removes intermittent sounds that lie only above 8 kHz.
    """
    levels = low_magnitudes.sum(axis=1)
    speech_levels = np.sum(low_magnitudes * low_gains, axis=1)
    is_audible = levels + high_magnitudes.sum(axis=1) > MAX_SILENT_LEVEL * levels.max()
    pause_threshold = MAX_PAUSE_LEVEL * np.percentile(speech_levels[is_audible], 95)
    is_pause = is_audible & (speech_levels <= np.maximum(pause_threshold, MAX_PAUSE_GAIN * levels))

    power = high_magnitudes**2
    smoothed_power = np.maximum(uniform_filter(power, SMOOTHING_SHAPE), 1e-20)
    wiener_gains = 1 - OVERSUBTRACTION * _estimate_noise_power(power[is_pause]) / smoothed_power

    # Whiten the reference band, so that a tone in it does not attenuate the high band.
    reference_power = low_magnitudes[:, REFERENCE_BINS] ** 2
    reference_gains = low_gains[:, REFERENCE_BINS]
    reference_noise = _estimate_noise_power(reference_power[is_pause])
    weights = reference_power / (reference_noise + np.median(reference_noise) + 1e-20) + 1e-20
    frame_gains = np.average(reference_gains, axis=1, weights=weights)

    speech_ceiling = MAX_SPEECH_RATIO * np.mean(reference_power * reference_gains**2, axis=1)
    ceiling_gains = speech_ceiling[:, None] / smoothed_power
    return np.clip(np.minimum(wiener_gains, ceiling_gains), 0, frame_gains[:, None])


def _estimate_noise_power(pause_power: np.ndarray) -> np.ndarray:
    """Return the (bins,) mean of exponentially distributed power, or 0 if there are no frames."""
    if not len(pause_power):
        return np.zeros(pause_power.shape[1], np.float32)
    quantiles = np.quantile(pause_power, NOISE_QUANTILE, axis=0)
    return (quantiles / -np.log1p(-NOISE_QUANTILE)).astype(np.float32)
