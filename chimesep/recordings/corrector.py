"""A small network that corrects the separation mask of two ergodic N-HMMs. Not in the papers.

With one minute of enrolment speech, the N-FHMM assigns many frames to the wrong talker. The network
is speaker-independent: it exploits harmonicity and temporal continuity.
"""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Self

import numpy as np
from scipy.special import expit

from chimesep import settings
from chimesep.dsp.masks import compute_ratio_mask
from chimesep.dsp.pooling import pool_upper_bins, unpool_upper_bins
from chimesep.models.ergodic_talker import ErgodicTalker
from chimesep.models.model import Checkpointer, MapFunction, run_without_checkpoint
from chimesep.neural import convolutions
from chimesep.recordings.bundle import BundledNetwork
lazy from chimesep.recordings.training.corrector import train_corrector_weights

BIN_COUNT = 513  # of a 64 ms frame at 16 kHz
BAND_COUNT = 256  # after the upper bins are pooled


class MaskCorrector(BundledNetwork):
    """Spectrograms and masks have shape (frames, bins), from the front end of `ErgodicTalker`."""

    kind = "corrector"

    @classmethod
    def fit(
        cls,
        speaker_signals: Sequence[np.ndarray],
        universal_talker: ErgodicTalker,
        options: settings.Corrector = settings.DEFAULTS.corrector,
        map: MapFunction = map,
        checkpoint: Checkpointer = run_without_checkpoint,
    ) -> Self:
        """Train on at least two minutes per speaker, (samples,) at 16 kHz. Requires PyTorch."""
        return cls(
            train_corrector_weights(speaker_signals, universal_talker, options, map, checkpoint)
        )

    def correct_mask(self, magnitudes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the corrected mask of the first talker.

        The network runs on both talker orders, so the result does not depend on the order.
        """
        band_magnitudes = pool_upper_bins(magnitudes)
        band_mask = compute_ratio_mask(
            pool_upper_bins(mask * magnitudes), pool_upper_bins((1 - mask) * magnitudes)
        )
        features = compute_features(
            np.stack([band_magnitudes] * 2), np.stack([band_mask, 1 - band_mask])
        )
        first_mask, second_mask = expit(compute_logits(self.weights, features))
        return unpool_mask((first_mask + 1 - second_mask) / 2)


def compute_features(magnitudes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return (..., frames, 4 * BAND_COUNT) features from a pooled mixture and a pooled mask."""
    levels = magnitudes / pool_upper_bins(np.ones(BIN_COUNT, np.float32))
    levels /= np.sqrt(np.mean(levels**2, axis=(-2, -1), keepdims=True)) + np.float32(1e-20)
    log_odds = np.log((mask + 0.01) / (1.01 - mask)) / 3
    first_talker = np.sqrt(levels * mask)
    second_talker = np.sqrt(levels * (1 - mask))
    log_levels = np.log(levels + 0.003) / 3 + 0.6
    return np.concatenate([log_odds, first_talker, second_talker, log_levels], axis=-1)


def compute_logits(weights: Mapping[str, Any], features: Any, xp: ModuleType = np) -> Any:
    """Return (..., frames, BAND_COUNT) mask logits. `xp` is NumPy or PyTorch.

    The network predicts an offset and a slope for the log odds of the input mask in each band.
    """
    output = convolutions.forward(weights, features, xp)
    offsets, slopes = output[..., :BAND_COUNT], output[..., BAND_COUNT:]
    return 2 * offsets + (3 + slopes) * features[..., :BAND_COUNT]


def unpool_mask(mask: np.ndarray) -> np.ndarray:
    """Expand a (..., BAND_COUNT) mask to (..., BIN_COUNT)."""
    return unpool_upper_bins(mask * pool_upper_bins(np.ones(BIN_COUNT, np.float32)), BIN_COUNT)
