"""Tests of whether audio files belong together: outputs with inputs, and sources with mixtures.

Every test is scale-invariant. The thresholds favour accepting the audio.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import fft
lazy from scipy.ndimage import maximum_filter1d

from chimesep.dsp.levels import average_channels, compute_rms
from chimesep.dsp.stft import Stft

FRAME_MS = 32
HOP_MS = 16
EPSILON = 1e-20

MIN_NOISE_RATIO = 1e-3  # of an input's noise energy to its speech energy
PAUSE_POWER_RATIO = 0.1  # in a pause, a bin's power is below this fraction of its mean
PAUSE_FILTER_FRAMES = 5
MIN_SPEECH_CORRELATION = 0.1
MIN_PAUSE_ENERGY = 0.03  # 15 dB below the whole output
MIN_NOISE_COHERENCE = 0.1  # spectral subtraction has 0.3 to 0.7, and under 0.05 in another noise

MIN_SPECTROGRAM_CORRELATION = 0.2  # unrelated speech has about 0.05, and a vocoder 0.8

LAG_TOLERANCE_SECONDS = 0.001
MIN_PEAK_Z_SCORE = 6.0
MIN_PEAK_RATIO = 0.5  # of the correlation at lag 0 to the highest, which may be a reflection's


class NoiseEvidence(NamedTuple):
    """How an output relates to the speech and the noise of its input."""

    speech_correlation: float  # of the waveforms
    pause_energy: float  # the output's fraction of energy in the speech pauses, minus the speech's
    noise_coherence: float  # the phase coherence with the input in those pauses, minus chance


def measure_noise_evidence(
    output: np.ndarray, noisy: np.ndarray, speech: np.ndarray, rate: int
) -> NoiseEvidence | None:
    """Compare an aligned (samples,) output with its (samples, channels) input and clean speech.

    `speech` is (samples,). Return None if the input has no noise, or if a signal is silent.
    """
    noise = _remove_projection(average_channels(noisy), speech)
    if not (output.any() and speech.any()) or noise @ noise < MIN_NOISE_RATIO * (speech @ speech):
        return None
    stft = Stft(rate, FRAME_MS, HOP_MS)
    output_spectra, speech_spectra = (stft(x / compute_rms(x))[:, 0] for x in (output, speech))
    output_power, speech_power = np.abs(output_spectra) ** 2, np.abs(speech_spectra) ** 2
    # Each bin has its own threshold, so that a system's frequency response has no effect.
    envelope = maximum_filter1d(speech_power, PAUSE_FILTER_FRAMES, axis=0)
    is_pause = envelope < PAUSE_POWER_RATIO * speech_power.mean(axis=0)
    output_fraction, speech_fraction = (
        power[is_pause].sum() / power.sum() for power in (output_power, speech_power)
    )

    pause_spectra = (output_spectra * is_pause)[:, None]
    # A system may use the mean of the channels or any one of them.
    phasors = np.exp(-1j * np.angle(stft(np.column_stack([average_channels(noisy), noisy]))))
    coherence, chance_coherence = (
        np.abs(np.sum(pause_spectra * np.roll(phasors, shift, axis=0), axis=0)).sum(axis=1).max()
        / (np.abs(pause_spectra).sum() + EPSILON)
        for shift in (0, len(phasors) // 3)
    )
    return NoiseEvidence(
        abs(compute_correlation(output, speech)),
        output_fraction - speech_fraction,
        coherence - chance_coherence,
    )


def has_other_noise(evidence: Iterable[NoiseEvidence | None]) -> bool:
    """Return whether a system's outputs hold their inputs' speech, but in another noise.

    An enhancer either removes the noise in the speech pauses, or leaves a filtered copy of it. A
    vocoder may do neither, but its waveform is uncorrelated with the speech.
    """
    if not (rows := [row for row in evidence if row]):
        return False
    mean = NoiseEvidence(*np.mean(rows, axis=0))
    return bool(
        mean.speech_correlation > MIN_SPEECH_CORRELATION
        and mean.pause_energy > MIN_PAUSE_ENERGY
        and mean.noise_coherence < MIN_NOISE_COHERENCE
    )


def correlate_spectrograms(estimates: np.ndarray, signal: np.ndarray, rate: int) -> float:
    """Return the correlation of two (samples, channels) signals' spectrograms, from -1 to 1.

    The phase is ignored. So are the mean spectrum and the envelope, which unrelated speech shares.
    """
    stft = Stft(rate, FRAME_MS, HOP_MS)

    def compute_fine_structure(channels: np.ndarray) -> np.ndarray:
        normalised = channels / (np.linalg.norm(channels, axis=0) + EPSILON)
        magnitudes = stft.compute_mean_magnitudes(normalised)
        levels = np.log1p(magnitudes / (magnitudes.mean() + EPSILON))
        rank_one_model = np.outer(levels.mean(axis=1), levels.mean(axis=0))
        return _remove_projection(levels.ravel(), rank_one_model.ravel())

    return compute_correlation(compute_fine_structure(estimates), compute_fine_structure(signal))


def find_source_lag(
    source: np.ndarray, other_source: np.ndarray, mixture: np.ndarray, rate: int
) -> float | None:
    """Return the seconds by which `source` is later in `mixture`, or None if it is absent.

    All signals are (samples,). The lag is the peak of the cross-correlation with the phase
    transform (GCC-PHAT), after `other_source` is removed. It is 0 within LAG_TOLERANCE_SECONDS.
    """
    remainder = _remove_projection(mixture, other_source)
    fft_size = fft.next_fast_len(2 * len(mixture), real=True)
    cross_spectrum = fft.rfft(source.astype(float), fft_size).conj() * fft.rfft(remainder, fft_size)
    correlation = fft.irfft(cross_spectrum / (np.abs(cross_spectrum) + EPSILON), fft_size)
    z_scores = np.abs(correlation) * np.sqrt(len(mixture))
    lags = fft.fftfreq(fft_size) * fft_size / rate
    aligned_peak = z_scores[np.abs(lags) <= LAG_TOLERANCE_SECONDS].max()
    if aligned_peak > max(MIN_PEAK_Z_SCORE, MIN_PEAK_RATIO * z_scores.max()):
        return 0.0
    is_present = MIN_PEAK_RATIO * z_scores.max() > MIN_PEAK_Z_SCORE
    return float(lags[z_scores.argmax()]) if is_present else None


def _remove_projection(signal: np.ndarray, direction: np.ndarray) -> np.ndarray:
    direction = direction.astype(float)
    return signal - direction * (signal @ direction) / (direction @ direction + EPSILON)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the normalised inner product of two vectors, or 0 if either is zero."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + EPSILON))
