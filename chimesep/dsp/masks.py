"""Time-frequency masks that split a signal into two sources."""

import numpy as np

from chimesep.dsp.stft import Stft

CONSISTENCY_WEIGHT = 50
CONSISTENCY_ITERATIONS = 8


def compute_ratio_mask(target: np.ndarray, interference: np.ndarray) -> np.ndarray:
    """Return the ratio mask target / (target + interference). It is 0 where both inputs are 0."""
    return target / np.maximum(target + interference, np.finfo(np.float32).tiny)


def apply_ratio_masks(
    stft: Stft, signal: np.ndarray, first: np.ndarray, second: np.ndarray
) -> list[np.ndarray]:
    """Return the two source signals, given (frames, bins) estimates of their magnitudes."""
    spectra = stft(signal)
    masks = compute_ratio_mask(first, second), compute_ratio_mask(second, first)
    return [stft.invert(spectra * mask[:, None], len(signal)) for mask in masks]


def apply_oracle_masks(stft: Stft, signal: np.ndarray, sources: np.ndarray) -> list[np.ndarray]:
    """Return the two source signals by the ideal ratio mask of the true (samples, 2) `sources`."""
    return apply_ratio_masks(stft, signal, *np.abs(stft(sources)).swapaxes(0, 1))


def apply_consistent_wiener_filter(
    stft: Stft, signal: np.ndarray, first: np.ndarray, second: np.ndarray
) -> list[np.ndarray]:
    """Return the two source signals by consistent Wiener filtering (Le Roux and Vincent, 2013).

    `first` and `second` are (frames, bins) magnitude estimates. Masked spectra are inconsistent:
    they are not the STFT of any signal. Each iteration moves a bin towards the value that the
    overlapping frames imply, which also corrects its phase. The weight is largest at a mask of 0.5.
    """
    mask = compute_ratio_mask(first.astype(float) ** 2, second.astype(float) ** 2)
    mask = mask.astype(np.float32)[:, None]
    masked = stft(signal) * mask
    weight = CONSISTENCY_WEIGHT * mask * (1 - mask)
    source = stft.invert(masked, len(signal))
    for _ in range(CONSISTENCY_ITERATIONS):
        source = stft.invert((masked + weight * stft(source)) / (1 + weight), len(signal))
    return [source, signal - source]
