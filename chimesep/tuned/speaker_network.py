"""A small neural network that identifies speakers in noise from their harmonics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import replace

from chimesep.corpus.manifest import group_indices_by_name
from chimesep.dsp.levels import convert_to_signal
from chimesep.dsp.mel import MelBank
from chimesep.dsp.stft import Stft
from chimesep.models.model import (
    ArtefactContent,
    Checkpointer,
    MapFunction,
    Model,
    run_without_checkpoint,
)
from chimesep.models.traits import RATE
from chimesep.nmf.bases import compute_band_gains
from chimesep.settings import DEFAULTS, Fusion, Network
from chimesep.store.artefact import Artefact
from chimesep.tuned.augmentation import CleanSentence, ExampleGenerator
from chimesep.tuned.ensemble import Ensemble

# The features resolve the harmonics of a male voice, which the paper's 40 bands do not.
FRAME_MS = 64
HOP_MS = 20
BAND_COUNT = 128
DILATIONS = (1,)


def make_speaker_mel_bank(rate: int) -> MelBank:
    """Return the speaker network's filterbank for a sample `rate` in Hz."""
    return MelBank(Stft(rate, FRAME_MS, HOP_MS), BAND_COUNT)


@dataclass(frozen=True)
class SpeakerNetwork(Model):
    """A frame-level speaker classifier on spectrograms from `make_speaker_mel_bank(rate)`."""

    kind = "speaker-network"
    ensemble: Ensemble
    speakers: list[str]
    rate: int

    @classmethod
    def fit(
        cls,
        spectrograms: Sequence[np.ndarray],
        speakers: Sequence[str],
        *,
        noise: np.ndarray,
        rate: int,
        options: Network = DEFAULTS.network,
        map: MapFunction = map,
        checkpoint: Checkpointer = run_without_checkpoint,
    ) -> Self:
        """Train on clean `spectrograms`, mixed with the `noise` spectrogram on the fly."""
        names = list(group_indices_by_name(speakers))
        # The speaker is the label, so the network's speaker input is the same for all sentences.
        sentences = [
            CleanSentence(spectrogram, np.full(len(spectrogram), names.index(speaker)), 0)
            for spectrogram, speaker in zip(spectrograms, speakers, strict=True)
        ]
        if len(names) == 1:  # With one class, there is nothing to learn.
            options = replace(options, steps=1)
        examples = ExampleGenerator(sentences, noise, speech_as_noise=False)
        band_gains = compute_band_gains(spectrograms)
        ensemble = Ensemble.fit(examples, DILATIONS, band_gains, options, map, checkpoint)
        return cls(ensemble, names, rate)

    def compute_scores(self, signal: np.ndarray) -> np.ndarray:
        """Return each speaker's mean log likelihood per frame, with shape (speakers,).

        `signal` has shape (samples,) or (samples, channels).
        """
        spectrogram = make_speaker_mel_bank(self.rate)(convert_to_signal(signal))
        return self.ensemble.compute_log_likelihoods(spectrogram).mean(axis=0)

    def to_artefact(self) -> ArtefactContent:
        arrays = {"speakers": np.array(self.speakers), **self.ensemble.to_arrays()}
        return ArtefactContent(arrays=arrays, traits={RATE: self.rate}, info={})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        speakers = artefact["speakers"].tolist()
        return cls(Ensemble.from_artefact(artefact), speakers, artefact.traits[RATE])


def fuse_speaker_scores(
    network_scores: np.ndarray, sda_scores: np.ndarray, options: Fusion
) -> np.ndarray:
    """Return the weighted mean of the network's and SDA's (speakers,) scores."""
    return (network_scores + options.sda_weight * sda_scores) / (1 + options.sda_weight)
