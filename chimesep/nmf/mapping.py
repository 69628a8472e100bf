"""Sparse classification: a linear map from activations to HMM states (sections 4.2 and 4.3)."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
lazy from scipy.linalg import cho_factor, cho_solve

from chimesep.kernel import kernel
from chimesep.nmf.primitives import CsrArrays, get_csr_arrays
from chimesep.nmf.problem import unfold_windows

# Silence and speech are equally likely in a frame that has this fraction of the evidence of a
# typical speech frame.
SILENCE_THRESHOLD = 0.2
# Silence is weighted as one state among many, because even the correct speech state rarely has
# 10% of the evidence.
SILENCE_WEIGHT = 0.02
ROWS_PER_BLOCK = 500


def make_window_targets(
    labels: Sequence[np.ndarray], *, span: int, state_count: int
) -> sparse.csr_array:
    """Return the (windows, span * states) one-hot states of the frames of every window.

    A frame in a pause has a negative label, and its target is all zero.
    """
    padded = [np.pad(label, (0, max(span - len(label), 0)), "edge") for label in labels]
    windows = np.concatenate([unfold_windows(label[:, None], span) for label in padded])
    is_speech = windows >= 0
    columns = (windows + np.arange(span, dtype=np.int32) * state_count)[is_speech]
    row_starts = np.append(0, np.cumsum(is_speech.sum(axis=1))).astype(np.int32)
    values = np.ones(len(columns), np.float32)
    return sparse.csr_array((values, columns, row_starts), shape=(len(windows), span * state_count))


def sum_over_speakers(activations: sparse.csr_array, atoms_per_speaker: int) -> sparse.csr_array:
    """Return the (windows, atoms_per_speaker) sum of all speakers' activations."""
    arrays = activations.data, activations.indices % atoms_per_speaker, activations.indptr
    total = sparse.csr_array(arrays, shape=(activations.shape[0], atoms_per_speaker), copy=True)
    total.sum_duplicates()
    return total


def fit_mapping(
    activations: sparse.csr_array, targets: sparse.csr_array, *, ridge: float
) -> np.ndarray:
    """Return the (atoms, span * states) ridge regression from activations X to targets T.

    mapping = inverse(X'X + ridge * mean(diag(X'X)) I) X'T. T is from `make_window_targets`.
    """
    transposed = activations.T.tocsr()
    gram = _multiply_to_dense(transposed, activations).astype(float if ridge < 1e-3 else np.float32)
    gram[np.diag_indices_from(gram)] += ridge * (gram.diagonal().mean() or 1)
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    mapping = cho_solve(factor, _multiply_to_dense(transposed, targets), check_finite=False)
    return np.ascontiguousarray(mapping, np.float32)


def fit_speaker_residuals(
    activations: sparse.csr_array,
    targets: sparse.csr_array,
    shared_mapping: np.ndarray,
    speaker_atoms: slice,
    *,
    ridge: float,
) -> sparse.csr_array:
    """Return one speaker's (atoms, span * states) correction to `shared_mapping`.

    The correction is a ridge regression on the residual of `shared_mapping`, over that speaker's
    windows. Atoms are rarely active together, so each atom is regressed independently, and only
    onto the states that it co-occurred with.
    """
    transposed = activations[:, speaker_atoms].T.tocsr()
    residuals = transposed @ targets
    energies = transposed.power(2).sum(axis=1)
    rows = np.repeat(np.arange(len(energies)), np.diff(residuals.indptr))
    summed = sum_over_speakers(activations, len(shared_mapping))
    predicted = (transposed @ summed).toarray() @ shared_mapping
    residuals.data -= predicted[rows, residuals.indices]
    residuals.data /= (energies + ridge * (energies.mean() or 1))[rows]
    return residuals


def add_speaker_residuals(
    evidence: np.ndarray, activations: sparse.csr_array, residuals: sparse.csr_array
) -> None:
    """Add the mapped residuals to the (frames, states) `evidence`, in place."""
    _add_sparse_atoms(evidence, get_csr_arrays(activations), get_csr_arrays(residuals))


@kernel
def _add_sparse_atoms(evidence: np.ndarray, activations: CsrArrays, residuals: CsrArrays) -> None:
    """Add equation 10 to `evidence` in place. Here the atoms are sparse too."""
    window_starts, atoms, values = activations
    atom_starts, columns, weights = residuals
    for window in range(len(window_starts) - 1):
        output = evidence.ravel()[window * evidence.shape[1] :]
        for entry in range(window_starts[window], window_starts[window + 1]):
            atom, value = atoms[entry], values[entry]
            for index in range(atom_starts[atom], atom_starts[atom + 1]):
                output[columns[index]] += value * weights[index]


def normalise_state_evidence(evidence: np.ndarray, *, floor: float, silence: bool) -> np.ndarray:
    """Return (frames, states) log likelihoods: log(evidence / frame total + floor).

    `evidence` is the overlap-added output of the mapping. With `silence`, a silence state is
    appended. That state has the highest score in frames with little evidence.
    """
    evidence = np.maximum(evidence, 0)
    totals = evidence.sum(axis=1, keepdims=True)
    if silence:
        # The mean of the totals is weighted by the totals, so that pauses do not lower it.
        threshold = SILENCE_THRESHOLD * np.sum(totals**2) / (totals.sum() or 1) + 1e-30
        evidence = np.hstack([evidence, np.full_like(totals, SILENCE_WEIGHT * threshold)])
        totals = totals + threshold
    return np.log(evidence / np.maximum(totals, 1e-30) + floor)


def _multiply_to_dense(left: sparse.csr_array, right: sparse.csr_array) -> np.ndarray:
    """Return left @ right, computed in row blocks because it is too dense for sparse storage."""
    product = np.empty((left.shape[0], right.shape[1]), np.float32)
    for start in range(0, len(product), ROWS_PER_BLOCK):
        rows = slice(start, start + ROWS_PER_BLOCK)
        product[rows] = (left[rows] @ right).toarray()
    return product
