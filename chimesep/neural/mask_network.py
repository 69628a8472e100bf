"""The network of `SpeechFinder`. It estimates the speech in a spectrogram, and voice activity.

The bins are grouped into bands, and each band of each frame is embedded as a vector. Two
residual blocks, which all bands share, convolve these vectors over time and frequency. Between
them, a TCN at half the frame rate adds context from all bands, and from 1.3 s on each side. The
output is a mask for each bin. Below 3 kHz it also has the complex taps of a filter over adjacent
frames and bins (deep filtering).

Spectra are complex, of shape (..., frames, bins), from a 32 ms STFT at 16 kHz. `xp` is the array
module: NumPy, or PyTorch during training.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from chimesep.dsp.stft import Stft
from chimesep.neural import convolutions

STFT = Stft(16000, 32, 16)
BIN_COUNT = 257
POWER_FLOOR = 1e-7  # relative to the mean power

LOW_BIN_COUNT = 96
LOW_BAND_COUNT, LOW_BAND_BINS = 24, 4
HIGH_BAND_COUNT, HIGH_BAND_BINS = 8, 20  # The Nyquist bin has the mask of the bin below it.
BAND_COUNT = LOW_BAND_COUNT + HIGH_BAND_COUNT
LOW_FEATURE_COUNT, HIGH_FEATURE_COUNT = 7, 3  # of each bin
FILTER_TAP_COUNT = 5
BAND_WIDTH = 32  # the size of a band's vector
CONTEXT_WIDTH = 160
CONTEXT_DILATIONS = (1, 2, 4, 8, 24, 1)


class MaskNetworkFeatures(NamedTuple):
    """Gain-invariant features, of shape (..., frames, bands, features * bins of a band)."""

    low: Any
    high: Any


class MaskNetworkOutput(NamedTuple):
    """The network's outputs, before any nonlinearity."""

    mask_logits: Any  # (..., frames, bins)
    taps: Any  # (..., frames, 2 * FILTER_TAP_COUNT, LOW_BIN_COUNT): real and imaginary parts
    presence_logits: Any  # (..., frames)


def compute_features(spectra: Any, xp: ModuleType = np) -> MaskNetworkFeatures:
    """Return each bin's log power: unchanged, minus its 10th percentile, and minus its mean.

    The low bins also have their phase differences to the previous frame and to the next bin.
    """
    power = spectra.real**2 + spectra.imag**2
    floor = POWER_FLOOR * power.mean(axis=(-2, -1), keepdims=True) + 1e-30
    power = power[..., :-1] + floor
    levels = xp.log(power / floor) / 4
    level_features = [
        levels - 2.5,
        levels - xp.quantile(levels[..., ::2, :], 0.1, -2)[..., None, :] - 0.8,
        levels - levels.mean(axis=-2, keepdims=True),
    ]
    phasors = spectra[..., : LOW_BIN_COUNT + 1] * power[..., : LOW_BIN_COUNT + 1] ** -0.5
    gradient = phasors[..., 1:] * phasors[..., :-1].conj()
    phasors = phasors[..., :-1]
    advance = phasors * _shift(phasors, 1, -2, xp).conj()
    advance[..., 1::2] *= -1  # A hop advances the phase at the centre of bin k by k * pi.
    low = [feature[..., :LOW_BIN_COUNT] for feature in level_features]
    low += [advance.real, advance.imag, gradient.real, gradient.imag]
    high = [feature[..., LOW_BIN_COUNT:] for feature in level_features]

    def group_bins(features: list[Any], band_count: int) -> Any:
        shape = (*spectra.shape[:-1], band_count, -1)
        return xp.concatenate([feature.reshape(shape) for feature in features], axis=-1)

    return MaskNetworkFeatures(group_bins(low, LOW_BAND_COUNT), group_bins(high, HIGH_BAND_COUNT))


def forward(
    weights: Mapping[str, Any], features: MaskNetworkFeatures, xp: ModuleType = np
) -> MaskNetworkOutput:
    """Return the outputs for the features of one spectrogram, or of a batch."""
    low = _multiply(features.low, weights["low_input"])
    high = _multiply(features.high, weights["high_input"])
    hidden = xp.concatenate([low, high], axis=-2) + weights["band_bias"]
    hidden = _run_band_block(weights, 0, hidden)
    context, presence_logits = _compute_context(weights, hidden, xp)
    hidden = _run_band_block(weights, 1, hidden + context)

    frames_shape = hidden.shape[:-2]
    low = _multiply(hidden[..., :LOW_BAND_COUNT, :], weights["low_output"])
    low = low.reshape(*frames_shape, LOW_BIN_COUNT, -1).swapaxes(-1, -2)
    high = _multiply(hidden[..., LOW_BAND_COUNT:, :], weights["high_output"])
    high = high.reshape(*frames_shape, -1)
    mask_logits = xp.concatenate([low[..., 0, :], high, high[..., -1:]], axis=-1)
    return MaskNetworkOutput(mask_logits, low[..., 1:, :], presence_logits)


def filter_spectra(spectra: Any, output: MaskNetworkOutput, xp: ModuleType = np) -> Any:
    """Return mask * spectra + mask * (1 - mask) * (the filter applied to spectra).

    The second term vanishes in a bin that holds only speech or only noise.
    """
    mask = 0.5 + 0.5 * xp.tanh(output.mask_logits)
    low, low_mask = spectra[..., :LOW_BIN_COUNT], mask[..., :LOW_BIN_COUNT]
    adjacent_frames = [_shift(low, offset, -2, xp) for offset in (1, -1)]
    for frames in adjacent_frames:
        frames[..., 1::2] *= -1  # as in compute_features
    inputs = [low, *adjacent_frames, _shift(low, 1, -1, xp), spectra[..., 1 : LOW_BIN_COUNT + 1]]
    taps = output.taps[..., :FILTER_TAP_COUNT, :] + 1j * output.taps[..., FILTER_TAP_COUNT:, :]
    filtered = (taps * xp.stack(inputs, axis=-2)).sum(axis=-2)
    enhanced = mask * spectra
    enhanced[..., :LOW_BIN_COUNT] += low_mask * (1 - low_mask) * filtered
    return enhanced


def init_weights(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return random weights for which the initial mask is about 0.5 in every bin."""
    pair_size = 2 * BAND_COUNT * BAND_WIDTH
    weights = convolutions.init_weights(
        pair_size, pair_size + 2, rng, CONTEXT_WIDTH, CONTEXT_DILATIONS
    )

    def add_matrix(name: str, row_count: int, column_count: int, gain: float) -> None:
        weights[name] = rng.normal(0, gain / np.sqrt(row_count), (row_count, column_count))

    add_matrix("low_input", LOW_FEATURE_COUNT * LOW_BAND_BINS, BAND_WIDTH, 1)
    add_matrix("high_input", HIGH_FEATURE_COUNT * HIGH_BAND_BINS, BAND_WIDTH, 1)
    weights["band_bias"] = np.zeros((1, BAND_COUNT, BAND_WIDTH))
    for layer in range(2):
        add_matrix(f"band_spread_{layer}", 5 * BAND_WIDTH, BAND_WIDTH, 1)
        weights[f"band_bias_{layer}"] = np.zeros((1, BAND_COUNT, BAND_WIDTH))
        add_matrix(f"band_merge_{layer}", BAND_WIDTH, BAND_WIDTH, 0.3)
    add_matrix("low_output", BAND_WIDTH, (1 + 2 * FILTER_TAP_COUNT) * LOW_BAND_BINS, 0.05)
    add_matrix("high_output", BAND_WIDTH, HIGH_BAND_BINS, 0.05)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _run_band_block(weights: Mapping[str, Any], layer: int, hidden: Any) -> Any:
    """Apply a residual block to (..., frames, bands, width). Its kernel is a cross of five taps."""
    centre, earlier, later, lower, higher = weights[f"band_spread_{layer}"].reshape(
        5, BAND_WIDTH, -1
    )
    convolved = _multiply(hidden, centre)
    convolved += weights[f"band_bias_{layer}"]
    convolved[..., 1:, :, :] += _multiply(hidden, earlier)[..., :-1, :, :]
    convolved[..., :-1, :, :] += _multiply(hidden, later)[..., 1:, :, :]
    convolved[..., 1:, :] += _multiply(hidden, lower)[..., :-1, :]
    convolved[..., :-1, :] += _multiply(hidden, higher)[..., 1:, :]
    return hidden + _multiply(convolved.clip(min=0), weights[f"band_merge_{layer}"])


def _compute_context(weights: Mapping[str, Any], hidden: Any, xp: ModuleType) -> tuple[Any, Any]:
    """Run the TCN on pairs of frames. Return an array like `hidden`, and the presence logits."""
    *batch_shape, frame_count, _, _ = hidden.shape
    padded = (
        xp.concatenate([hidden, hidden[..., -1:, :, :]], axis=-3) if frame_count % 2 else hidden
    )
    pairs = padded.reshape(*batch_shape, -1, 2 * BAND_COUNT * BAND_WIDTH)
    output = convolutions.forward(weights, pairs, xp, CONTEXT_DILATIONS)
    output = output.reshape(*batch_shape, -1, BAND_COUNT * BAND_WIDTH + 1)[..., :frame_count, :]
    return output[..., 1:].reshape(hidden.shape), output[..., 0]


def _multiply(values: Any, matrix: Any) -> Any:
    """Return `values @ matrix` by one BLAS call. NumPy would make one call for each frame."""
    return (values.reshape(-1, len(matrix)) @ matrix).reshape(*values.shape[:-1], -1)


def _shift(values: Any, offset: int, axis: int, xp: ModuleType) -> Any:
    """Return a copy that is delayed by `offset` along the negative `axis`, and padded with 0."""
    trailing = (slice(None),) * (-1 - axis)
    padding = xp.zeros_like(values[..., : abs(offset), *trailing])
    if offset > 0:
        return xp.concatenate([padding, values[..., :-offset, *trailing]], axis=axis)
    return xp.concatenate([values[..., -offset:, *trailing], padding], axis=axis)
