"""A small frame classifier for spectrograms: a locally connected layer, followed by a TCN.

Each unit of the first layer sees one patch of a few bands, so noise in one frequency region does
not affect the units of other regions. Stored weights depend on the constants below and on
`NetworkInput.from_spectrogram`. A row is one time step of the network, which is STRIDE frames.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_softmax

from chimesep.neural import convolutions

LOG_FLOOR = 0.05
STRIDE = 3  # frames per row
OFFSETS = np.arange(-2, 3)  # the context frames of a row, relative to its centre frame
BANDS_PER_PATCH = 8
PATCH_HOP_BANDS = 4
UNITS_PER_PATCH = 16
MIN_LOG_POSTERIOR = -30  # Lower values would make the gradients denormal, which is slow.

type Weights = Mapping[str, np.ndarray]


class NetworkInput(NamedTuple):
    """The input of the network, with rows in time order."""

    context: np.ndarray  # (..., rows, offsets, bands): mean-normalised log magnitudes
    speakers: np.ndarray  # (..., rows, speakers): one-hot

    @classmethod
    def from_spectrogram(
        cls,
        spectrogram: np.ndarray,
        frame_indices: np.ndarray,
        speaker_index: int,
        speaker_count: int,
    ) -> NetworkInput:
        """Gather the (..., rows, offsets) `frame_indices` of a (frames, bands) spectrogram.

        The band gains must already be applied. `speaker_index` is below `speaker_count`.
        """
        normalised = spectrogram / np.float32(spectrogram.mean() + 1e-30)
        log_magnitudes = np.log(normalised + np.float32(LOG_FLOOR))
        log_magnitudes -= log_magnitudes.mean(axis=0)
        one_hot = np.zeros((*frame_indices.shape[:-1], speaker_count), np.float32)
        one_hot[..., speaker_index] = 1
        return cls(log_magnitudes.take(frame_indices, axis=0, mode="clip"), one_hot)


def init_weights(
    band_count: int,
    speaker_count: int,
    label_count: int,
    width: int,
    dilations: Sequence[int],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return random float32 weights for the patch layer and the TCN."""
    patch_count = (band_count - BANDS_PER_PATCH) // PATCH_HOP_BANDS + 1
    patch_size = len(OFFSETS) * BANDS_PER_PATCH
    patch_weights = rng.normal(0, patch_size**-0.5, (patch_count, patch_size, UNITS_PER_PATCH))
    patch_layer = {
        "patch": patch_weights.astype(np.float32),
        "patch_bias": np.zeros((patch_count, 1, UNITS_PER_PATCH), np.float32),
    }
    input_size = patch_count * UNITS_PER_PATCH + speaker_count
    return patch_layer | convolutions.init_weights(input_size, label_count, rng, width, dilations)


def compute_log_posteriors(
    weights: Weights, dilations: Sequence[int], inputs: NetworkInput, tape: list[Any] | None = None
) -> np.ndarray:
    """Return (..., rows, labels) log posteriors. `tape` records values for `compute_gradients`."""
    context = inputs.context.reshape(-1, *inputs.context.shape[-2:])
    windows = sliding_window_view(context, BANDS_PER_PATCH, axis=2)[:, :, ::PATCH_HOP_BANDS]
    patches = np.moveaxis(windows, 2, 0).reshape(windows.shape[2], len(context), -1)
    units = np.maximum(patches @ weights["patch"] + weights["patch_bias"], 0)
    row_units = units.swapaxes(0, 1).reshape(*inputs.speakers.shape[:-1], -1)
    features = np.concatenate([row_units, inputs.speakers], axis=-1)
    logits = convolutions.forward(weights, features, np, dilations, tape)
    if tape is not None:
        tape.append((patches, units))
    return log_softmax(logits, axis=-1)


def compute_gradients(
    weights: Weights,
    dilations: Sequence[int],
    inputs: NetworkInput,
    labels: np.ndarray,
    row_weights: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return the gradients of the cross-entropy -sum_i row_weights[i] log P(labels[i] | inputs)."""
    tape: list[Any] = []
    log_posteriors = compute_log_posteriors(weights, dilations, inputs, tape)
    logit_gradient = np.exp(np.maximum(log_posteriors, MIN_LOG_POSTERIOR))
    logit_gradient[np.arange(len(labels)), labels] -= 1
    patches, units = tape.pop()
    gradients, feature_gradient = convolutions.backward(
        weights, dilations, tape, logit_gradient * row_weights[:, None]
    )
    unit_gradient = feature_gradient[:, : len(units) * UNITS_PER_PATCH]
    unit_gradient = (units > 0) * unit_gradient.reshape(len(labels), len(units), -1).swapaxes(0, 1)
    gradients["patch"] = patches.swapaxes(1, 2) @ unit_gradient
    gradients["patch_bias"] = unit_gradient.sum(axis=1, keepdims=True)
    return gradients
