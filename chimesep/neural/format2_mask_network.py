"""Inference with a speech finder that was stored in format 2, which has another architecture.

A TCN with about one second of context on each side outputs a bias and three weights per band. These
are interpolated to the FFT bins, and applied to three per-bin features to give the mask logits.
The mask therefore resolves harmonics, although the TCN computes only bands.

Spectrograms have shape (..., frames, bins), from a 32 ms STFT at 16 kHz.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.neural import convolutions
from chimesep.neural.mask_network import BIN_COUNT, POWER_FLOOR

INPUT_BANDS = 96
OUTPUT_BANDS = 64
MIN_TONE_FRAMES = 21  # Speech rarely keeps a constant pitch for this many frames.


class MaskNetworkFeatures(NamedTuple):
    """Gain-invariant log-power features. The unit is log(power) / 3, or 13 dB."""

    # (..., frames, 4 * INPUT_BANDS): band levels, then the same relative to the 10th percentile,
    # to the median, and to sustained tones
    bands: Any
    above_floor: Any  # (..., frames, bins): relative to the 10th percentile over time
    above_tones: Any  # (..., frames, bins): relative to any sustained tone in the bin
    above_neighbours: Any  # (..., frames, bins): relative to the mean of 7 adjacent bins


def compute_features(power: np.ndarray) -> MaskNetworkFeatures:
    """Return the features of a (..., frames, bins) power spectrogram."""
    power = power / (power.mean(axis=(-2, -1), keepdims=True) + np.float32(1e-30)) + POWER_FLOOR
    filters = _make_filterbank(INPUT_BANDS)
    band_averaging = (filters / filters.sum(axis=1, keepdims=True)).T
    bin_levels = np.log(power) / 3
    band_levels = np.log(power @ band_averaging) / 3

    frame_count = power.shape[-2]
    ordered = np.sort(band_levels, axis=-2)
    floor = ordered[..., [frame_count // 10], :]
    median = ordered[..., [frame_count // 2], :]

    # A morphological opening over time removes every peak shorter than MIN_TONE_FRAMES.
    tones = uniform_filter1d(bin_levels, 3, axis=-2)
    tones = minimum_filter1d(tones, MIN_TONE_FRAMES, axis=-2)
    tones = maximum_filter1d(tones, MIN_TONE_FRAMES, axis=-2)
    above_tones = bin_levels - tones

    band_features = [
        band_levels / 2 + 1,
        band_levels - floor - 1,
        band_levels - median,
        above_tones @ band_averaging - 0.5,
    ]
    return MaskNetworkFeatures(
        bands=np.concatenate(band_features, axis=-1),
        above_floor=bin_levels - floor @ filters,
        above_tones=above_tones,
        above_neighbours=bin_levels - uniform_filter1d(bin_levels, 7),
    )


def forward(weights: Mapping[str, Any], inputs: MaskNetworkFeatures) -> tuple[Any, Any]:
    """Return the (..., frames, bins) mask logits and the (..., frames) voice activity logits."""
    output = convolutions.forward(weights, inputs.bands)
    bias, floor_weight, neighbour_weight, tone_weight = (
        output[..., start : start + OUTPUT_BANDS] @ _make_filterbank(OUTPUT_BANDS)
        for start in range(1, output.shape[-1], OUTPUT_BANDS)
    )
    mask_logits = (
        bias
        + floor_weight * inputs.above_floor
        + neighbour_weight * inputs.above_neighbours
        + tone_weight * inputs.above_tones
    )
    return 2 * mask_logits, 2 * output[..., 0]


@cache
def _make_filterbank(band_count: int) -> np.ndarray:
    """Return (bands, bins) triangular filters. Their spacing starts at one bin and increases."""
    bands = np.arange(band_count)
    centres = bands + (BIN_COUNT - band_count) * (bands / bands[-1]) ** 4
    return make_triangular_filters(np.arange(BIN_COUNT), centres).astype(np.float32)
