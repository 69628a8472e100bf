"""Cepstral features for speaker recognition, from the speech finder's spectra and mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft

from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.neural.mask_network import STFT
from chimesep.recordings.speakers.supervectors import WeightedFrames

# Bands are equally spaced in log(f + BREAK_FREQUENCY_HZ). The mel scale's 700 Hz would give narrow
# low bands that resolve pitch, which varies within a speaker.
BREAK_FREQUENCY_HZ = 3000
BAND_POWER_FLOOR = 0.01  # relative to the speech's power
MIN_FRAME_LEVEL = 0.03  # relative to the speech's magnitude


@dataclass(frozen=True)
class CepstralFeatureExtractor:
    """Cepstra without mean normalisation.

    Over a few seconds, the cepstral mean depends more on the speaker than on the microphone.
    """

    low_hz: float  # Hz
    high_hz: float  # Hz
    band_count: int
    coefficient_count: int

    def __call__(self, magnitudes: np.ndarray, mask: np.ndarray | float = 1.0) -> WeightedFrames:
        """Return the cepstra of a few seconds of (frames, bins) magnitudes, after `mask`.

        A frame's weight is the square of the mask's mean gain. Quiet frames are dropped.
        """
        power = np.square(magnitudes / (magnitudes.mean() or 1))
        noisy_power = power @ self._filterbank + 1e-20
        speech_power = (power * mask**2) @ self._filterbank + 1e-30
        band_gains = np.sqrt(speech_power / noisy_power)
        weights = np.average(band_gains, axis=1, weights=speech_power**0.25) ** 2
        frame_levels = np.sqrt(speech_power).mean(axis=1)
        speech_level = np.average(frame_levels, weights=weights * frame_levels + 1e-30)
        is_loud = frame_levels > MIN_FRAME_LEVEL * speech_level
        log_power = np.log(speech_power[is_loud] / speech_level**2 + BAND_POWER_FLOOR)
        cepstra = fft.dct(log_power, norm="ortho")
        return WeightedFrames(cepstra[:, : self.coefficient_count], weights[is_loud])

    @cached_property
    def _filterbank(self) -> np.ndarray:
        """The (bins, bands) triangular filters, with pre-emphasis to cancel the spectral tilt."""
        frequencies = STFT.frequencies
        limits = np.log(np.array([self.low_hz, self.high_hz]) + BREAK_FREQUENCY_HZ)
        centres = np.linspace(limits[0], limits[1], self.band_count + 2)
        filters = make_triangular_filters(np.log(frequencies + BREAK_FREQUENCY_HZ), centres)[1:-1].T
        pre_emphasis = np.hypot(1, frequencies / 500) ** 1.5
        return np.ascontiguousarray(filters / filters.sum(axis=0) * pre_emphasis[:, None], "f4")


WIDEBAND = CepstralFeatureExtractor(60, 7800, band_count=64, coefficient_count=28)
NARROWBAND = CepstralFeatureExtractor(300, 3400, band_count=36, coefficient_count=18)  # telephone
