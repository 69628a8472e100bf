"""Coarse measurements of one clean utterance, which need no model."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from chimesep.dsp.activity import detect_pauses
from chimesep.dsp.mel import MelBank, normalise_mean
from chimesep.dsp.stft import Stft

FRAME_MS, HOP_MS = 40, 10
BAND_COUNT = 20
MIN_PITCH_HZ, MAX_PITCH_HZ = 70, 400
VOWEL_PERCENTILE = 70  # of the levels of the frames outside pauses
LOG_FLOOR = 0.01


class SpeechSummary(NamedTuple):
    """The duration of an utterance, and a description of its voice."""

    seconds: float  # without the pauses
    voice: np.ndarray  # the log median pitch, and then the long-term log mel spectrum


def summarise_speech(signal: np.ndarray, rate: int) -> SpeechSummary:
    """Measure a (samples, channels) signal. The pitch is the peak of vowels' autocorrelation."""
    mel = MelBank(Stft(rate, FRAME_MS, HOP_MS), BAND_COUNT)
    magnitudes = mel.stft.compute_mean_magnitudes(signal)
    bands = magnitudes @ mel.matrix.T
    is_speech = ~detect_pauses(bands, mel.stft.hop_seconds)
    levels = magnitudes[:, mel.stft.frequencies < 1000].sum(axis=1)
    vowels = magnitudes[levels >= np.percentile(levels[is_speech], VOWEL_PERCENTILE)]
    min_lag, max_lag = rate // MAX_PITCH_HZ, rate // MIN_PITCH_HZ
    lags = min_lag + fft.irfft(vowels)[:, min_lag:max_lag].argmax(axis=1)
    spectrum = np.log(normalise_mean(bands[is_speech]) + LOG_FLOOR).mean(axis=0)
    voice = np.append(np.log(rate / np.median(lags)), spectrum - spectrum.mean())
    return SpeechSummary(float(is_speech.sum() * mel.stft.hop_seconds), voice)
