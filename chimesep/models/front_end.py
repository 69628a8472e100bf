"""The magnitude spectrograms of the second paper."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from chimesep.dsp.levels import convert_to_signal
from chimesep.dsp.stft import Stft
from chimesep.models.traits import RATE, SPECTRA, get_framing_traits, make_stft
from chimesep.nfhmm.plca import scale_to_counts
from chimesep.settings import DEFAULTS, Spectra


@dataclass(frozen=True)
class FrontEnd:
    """Computes V_ft of equation 2: STFT magnitudes, which PLCA and the N-HMM treat as counts.

    >>> FrontEnd.at(16000).counts(np.ones((16000, 1))).shape
    (64, 513)
    """

    stft: Stft
    count: float  # the mean sum of a frame, which weights the observations against the transitions

    @classmethod
    def at(cls, rate: int, options: Spectra = DEFAULTS.spectra) -> Self:
        """Return the front end for a sample `rate` in Hz."""
        return cls(Stft(rate, options.frame_ms, options.hop_ms), options.count)

    @classmethod
    def from_traits(cls, traits: Mapping[str, Any]) -> Self:
        """Return the front end that the `traits` of an artefact describe."""
        return cls(make_stft(traits, SPECTRA), traits[SPECTRA]["count"])

    @property
    def traits(self) -> dict[str, Any]:
        """The traits of an artefact that is computed with this front end."""
        return {
            RATE: self.stft.rate,
            SPECTRA: {**get_framing_traits(self.stft), "count": self.count},
        }

    @property
    def bin_count(self) -> int:
        """The number of frequency bins."""
        return len(self.stft.frequencies)

    def counts(self, signal: np.ndarray) -> np.ndarray:
        """Return the (frames, bins) counts of a (samples,) or (samples, channels) signal."""
        return scale_to_counts(
            self.stft.compute_mean_magnitudes(convert_to_signal(signal)), self.count
        )
