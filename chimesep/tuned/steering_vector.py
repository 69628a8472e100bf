"""The beamformer's steering vector, which is estimated from clean speech."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from chimesep import settings
from chimesep.dsp.levels import compute_rms
from chimesep.messages import InputError
from chimesep.models.model import ArtefactContent, Model
from chimesep.models.traits import RATE
from chimesep.models.validation import iterate_signals
from chimesep.store.artefact import Artefact
from chimesep.tuned.beamformer import (
    Beamformer,
    compute_spatial_covariance,
    estimate_steering_vector,
    make_beamformer_stft,
)


@dataclass(frozen=True)
class SteeringVector(Model):
    """The relative transfer function from a stationary talker to each channel."""

    kind = "beamformer"
    response: np.ndarray  # (bins, channels), complex
    rate: int

    @classmethod
    def fit(cls, signals: Iterable[np.ndarray], rate: int) -> Self:
        """Estimate from clean speech `signals`, each (samples,) or (samples, channels)."""
        stft = make_beamformer_stft(rate)
        covariances = [
            compute_spatial_covariance(stft(signal / (compute_rms(signal) or 1)))
            for signal in iterate_signals(signals)
        ]
        channel_counts = sorted({covariance.shape[1] for covariance in covariances})
        if len(channel_counts) > 1:
            raise InputError(
                "the training speech of a beamformer must all have the same number of channels, "
                f"got {channel_counts}"
            )
        return cls(estimate_steering_vector(np.sum(covariances, axis=0, dtype=complex)), rate)

    def make_beamformer(self, options: settings.Beamformer) -> Beamformer:
        """Return an MVDR beamformer that is steered by this vector."""
        return Beamformer(self.response, self.rate, options.loading, options.utterance_weight)

    def to_artefact(self) -> ArtefactContent:
        arrays = {"direction": self.response}
        return ArtefactContent(arrays=arrays, traits={RATE: self.rate}, info={})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        return cls(artefact["direction"], artefact.traits[RATE])
