"""Exemplar-based refinement of a two-talker separation.

The ten components of an N-HMM state blur the harmonics of a voice, and a misrecognised word gives
the wrong harmonics. For each frame of a talker's estimate, the refinement therefore finds the
nearest frames in all of that talker's training speech. These exemplars, stacked with their context
frames, are the dictionary of a sparse PLCA decomposition of the mixture.
"""

from collections.abc import Sequence

import numpy as np

from chimesep.kernel import kernel
from chimesep.nfhmm.plca import add_components, normalise_distributions, update_weights
from chimesep.settings import Refine

SEARCH_OFFSETS = np.array([-4, -2, 0, 2, 4])  # the context frames in the nearest-neighbour search
FIT_OFFSETS = np.array([-2, 0, 2])  # the context frames in the decomposition
COMPRESSION_EXPONENT = 0.7  # the search compares magnitudes raised to this power
PROJECTION_RANK = 64
FRAMES_PER_SEARCH_BLOCK = 64
FRAMES_PER_FIT_BLOCK = 2  # the frames of a block share one dictionary


def compute_principal_axes(frames: np.ndarray) -> np.ndarray:
    """Return the (bins, rank) uncentred principal axes of compressed (frames, bins) magnitudes."""
    compressed = frames.astype(np.float32) ** COMPRESSION_EXPONENT
    return np.linalg.eigh(compressed.T @ compressed)[1][:, -PROJECTION_RANK:]


def project_frames(frames: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return (frames, rank) projections of the compressed magnitudes, for a fast search."""
    return frames.astype(np.float32) ** COMPRESSION_EXPONENT @ axes


class ExemplarIndex:
    """A nearest-neighbour index of one speaker's (frames, bins) spectra, in temporal order."""

    def __init__(self, frames: np.ndarray, axes: np.ndarray, projections: np.ndarray) -> None:
        self.frames = frames
        self._axes = axes
        self._padded_projections = _pad_search_context(projections)
        energies = np.square(projections).sum(axis=1, keepdims=True)
        context_energies = stack_context(energies, np.arange(len(frames)), SEARCH_OFFSETS)
        self._inverse_norms = 1 / np.sqrt(context_energies.sum(axis=1) + np.float32(1e-20))

    def find_nearest(self, estimate: np.ndarray, neighbour_count: int) -> np.ndarray:
        """Return the (frames, neighbour_count) indices of the exemplars nearest to `estimate`.

        The measure is the cosine similarity of projections that are stacked with their context.
        """
        queries = _pad_search_context(project_frames(estimate, self._axes))
        shifts = SEARCH_OFFSETS - SEARCH_OFFSETS[0]
        exemplar_count = len(self.frames)
        neighbour_count = min(neighbour_count, exemplar_count)
        neighbours = []
        for start in range(0, len(estimate), FRAMES_PER_SEARCH_BLOCK):
            block = queries[start : start + FRAMES_PER_SEARCH_BLOCK + shifts[-1]]
            products = block @ self._padded_projections.T
            for row in range(len(products) - shifts[-1]):
                context_products = sum(
                    products[row + shift, shift : shift + exemplar_count] for shift in shifts
                )
                order = np.argpartition(context_products * self._inverse_norms, -neighbour_count)
                neighbours.append(order[-neighbour_count:].copy())
        return np.array(neighbours)


def stack_context(frames: np.ndarray, indices: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return (indices, offsets * bins) rows, each the concatenation of frames[index + offsets]."""
    stacked = frames.take(indices[:, None] + offsets, axis=0, mode="clip")
    return stacked.reshape(len(indices), -1).astype(np.float32)


def refine_estimates(
    counts: np.ndarray,
    estimates: np.ndarray,
    talkers: Sequence[ExemplarIndex],
    options: Refine,
) -> np.ndarray:
    """Return refined (talkers, frames, bins) estimates, which sum to the mixture's `counts`."""
    for _ in range(options.rounds):
        neighbours = [
            talker.find_nearest(estimate, options.neighbours)
            for talker, estimate in zip(talkers, estimates, strict=True)
        ]
        reconstructions = _decompose_mixture(counts, talkers, neighbours, options)
        estimates = counts * reconstructions / np.maximum(reconstructions.sum(axis=0), 1e-30)
    return estimates


def _decompose_mixture(
    counts: np.ndarray,
    talkers: Sequence[ExemplarIndex],
    neighbours: Sequence[np.ndarray],
    options: Refine,
) -> np.ndarray:
    """Return the (talkers, frames, bins) reconstructions from each talker's nearest exemplars."""
    frame_indices = np.arange(len(counts))
    block_starts = frame_indices[FRAMES_PER_FIT_BLOCK::FRAMES_PER_FIT_BLOCK]
    reconstructions = np.zeros((len(talkers), *counts.shape), np.float32)
    for block in np.split(frame_indices, block_starts):
        observed = stack_context(counts, block, FIT_OFFSETS)
        dictionaries = [
            normalise_distributions(
                stack_context(talker.frames, np.unique(indices[block]), FIT_OFFSETS)
            )
            for talker, indices in zip(talkers, neighbours, strict=True)
        ]
        weights = _fit_sparse_weights(
            observed, np.concatenate(dictionaries), options.iterations, options.sparsity
        )
        weights *= observed.sum(axis=1, keepdims=True)
        # Overlap-add: a frame is also estimated as the context of its neighbouring frames.
        target_frames = np.clip(block[:, None] + FIT_OFFSETS, 0, len(counts) - 1)
        for reconstruction, dictionary in zip(reconstructions, dictionaries, strict=True):
            talker_weights, weights = np.hsplit(weights, [len(dictionary)])
            spectra = (talker_weights @ dictionary).reshape(target_frames.size, -1)
            for frame, spectrum in zip(target_frames.flat, spectra, strict=True):
                reconstruction[frame] += spectrum
    return reconstructions


@kernel
def _fit_sparse_weights(
    observed: np.ndarray, dictionary: np.ndarray, iterations: int, sparsity: float
) -> np.ndarray:
    """Iterate equation 2 of the second paper, raising the weights to the power 1 + sparsity."""
    weights = np.ones((len(observed), len(dictionary)), np.float32)
    ratio = np.empty(observed.shape[1], np.float32)
    for frame in range(len(observed)):
        frame_weights = weights[frame]
        for _ in range(iterations):
            ratio[:] = 0
            add_components(ratio, dictionary, frame_weights)
            for bin_index in range(len(ratio)):
                ratio[bin_index] = observed[frame, bin_index] / ratio[bin_index]
            update_weights(frame_weights, dictionary, ratio)
            frame_weights **= np.float32(1 + sparsity)
            frame_weights /= frame_weights.sum()
    return weights


def _pad_search_context(projections: np.ndarray) -> np.ndarray:
    return np.pad(projections, [(-SEARCH_OFFSETS[0], SEARCH_OFFSETS[-1]), (0, 0)], "edge")
