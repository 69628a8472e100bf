"""A small network for speech enhancement and voice activity detection. Not in the papers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from chimesep.models.model import Checkpointer, run_without_checkpoint
from chimesep.neural import mask_network
from chimesep.recordings.bundle import BundledNetwork
from chimesep.settings import DEFAULTS, Finder
lazy from chimesep.neural import format2_mask_network
lazy from chimesep.recordings.training.finder import train_finder_weights

SILENCE_THRESHOLD = 1e-10  # a frame's power, relative to the loudest frame's


class MaskEstimate(NamedTuple):
    """The network's outputs. All values are between 0 and 1."""

    mask: np.ndarray  # (frames, bins) ratio mask of the speech
    presence: np.ndarray  # (frames,) speech presence probability


@dataclass(frozen=True)
class SpeechFinder(BundledNetwork):
    """A speaker-independent voice activity detector and mask estimator.

    Its input is `neural.mask_network.STFT`: 32 ms frames every 16 ms, at 16 kHz.

    >>> noise = mask_network.STFT(np.random.default_rng(0).normal(size=(32000, 1)))
    >>> bool(SpeechFinder.bundled().find(noise).presence.max() < 0.5)
    True
    """

    kind = "finder"

    @classmethod
    def fit(
        cls,
        speech: Sequence[np.ndarray],
        noises: Sequence[np.ndarray],
        options: Finder = DEFAULTS.finder,
        checkpoint: Checkpointer = run_without_checkpoint,
        notes: Sequence[np.ndarray] = (),
    ) -> Self:
        """Train on clean speech and noise, each (samples,) at 16 kHz. Requires PyTorch.

        `notes` are single notes of instruments, from which music is generated as further noise.
        """
        return cls(train_finder_weights(speech, noises, notes, options.batches, checkpoint))

    def find(self, spectra: np.ndarray) -> MaskEstimate:
        """Estimate the mask and the speech presence from complex (frames, channels, bins) spectra.

        The channels' relative phase has no effect.
        """
        return self.enhance(spectra)[1]

    def enhance(self, spectra: np.ndarray) -> tuple[np.ndarray, MaskEstimate]:
        """Return the speech in complex (frames, channels, bins) spectra, and the mask estimate.

        Each channel is enhanced independently, by a complex filter. The estimate describes all
        channels: mask = sqrt(speech power / input power), and the presence is their maximum.
        """
        enhanced = np.zeros_like(spectra)
        presence = np.zeros(len(spectra), np.float32)
        power = spectra.real**2 + spectra.imag**2
        for channel, frame_power in enumerate(power.sum(axis=2).T):
            # Skip digital silence. As a noise floor, it would make any sound look like speech.
            frames = np.flatnonzero(frame_power > SILENCE_THRESHOLD * frame_power.max())
            if len(frames):
                enhanced[frames, channel], logits = self._run_network(spectra[frames, channel])
                presence[frames] = np.maximum(presence[frames], expit(logits))
        speech_power = np.sum(enhanced.real**2 + enhanced.imag**2, axis=1)
        total_power = np.maximum(power.sum(axis=1), speech_power) + np.finfo(power.dtype).tiny
        return enhanced, MaskEstimate(np.sqrt(speech_power / total_power), presence)

    def _run_network(self, spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the enhanced (frames, bins) spectra, and the (frames,) presence logits."""
        if "low_input" not in self.weights:
            features = format2_mask_network.compute_features(np.abs(spectra) ** 2)
            mask_logits, presence_logits = format2_mask_network.forward(self.weights, features)
            return expit(mask_logits) * spectra, presence_logits
        output = mask_network.forward(self.weights, mask_network.compute_features(spectra))
        return mask_network.filter_spectra(spectra, output), output.presence_logits
