"""The convolutive model, and the cost function that both solvers minimise."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from chimesep.kernel import kernel
from chimesep.nmf.primitives import get_csr_arrays

# Added to every estimate so that Y / Psi stays finite. It is relative to the mean observation.
ESTIMATE_FLOOR = 1e-6


class Problem(NamedTuple):
    """The inputs of one utterance's factorisation. Speech atoms precede noise atoms."""

    spectrogram: np.ndarray  # (frames, bands): Y, normalised to a mean of 1
    speech_atoms: np.ndarray  # (speech atoms, span, bands)
    noise_atoms: np.ndarray  # (noise atoms, span, bands)
    atom_sums: np.ndarray  # (atoms,): L1 norms, the first term of equation 9's denominator
    l1_weights: np.ndarray  # (atoms,): a column of Lambda_1
    groups: np.ndarray  # (speech atoms,): the group index of each atom, which is its row in G_B
    group_count: int
    group_weight: float  # lambda_g

    @property
    def span(self) -> int:
        """The atom length T, in frames."""
        return self.speech_atoms.shape[1]

    @property
    def activation_shape(self) -> tuple[int, int]:
        """The shape (windows, atoms) of X."""
        return len(self.spectrogram) - self.span + 1, len(self.atom_sums)

    def compute_estimate(self, activations: np.ndarray | sparse.sparray) -> np.ndarray:
        """Return the (frames, bands) estimate Psi = speech + noise + floor (equations 1 and 2)."""
        speech_count = len(self.speech_atoms)
        return (
            reconstruct_spectrogram(activations[:, :speech_count], self.speech_atoms)
            + reconstruct_spectrogram(activations[:, speech_count:], self.noise_atoms)
            + ESTIMATE_FLOOR
        )


def unfold_windows(spectrogram: np.ndarray, span: int) -> np.ndarray:
    """Return a (windows, span * bands) view in which each row is one flattened window."""
    frame_count, band_count = spectrogram.shape
    values = spectrogram.ravel()
    shape = frame_count - span + 1, span * band_count
    strides = band_count * values.itemsize, values.itemsize
    return np.ndarray(shape, values.dtype, values, strides=strides)


def overlap_add(windows: np.ndarray) -> np.ndarray:
    """Sum (windows, span, bands) to (frames, bands), with a hop of one frame."""
    window_count, span, band_count = windows.shape
    total = np.zeros((window_count + span - 1, band_count), windows.dtype)
    for shift in range(span):
        total[shift : shift + window_count] += windows[:, shift]
    return total


def reconstruct_spectrogram(
    activations: np.ndarray | sparse.sparray, atoms: np.ndarray
) -> np.ndarray:
    """Return the (frames, bands) convolution of activations and atoms (equation 10).

    Psi[f] = sum over t and atoms a of activations[f - t, a] * atoms[a, t].
    """
    atom_count, span, band_count = atoms.shape
    vectors = atoms.reshape(atom_count, span * band_count)
    if isinstance(activations, np.ndarray):
        return overlap_add((activations @ vectors).reshape(-1, span, band_count))
    matrix = activations.tocsr()
    if matrix.shape[1] != atom_count:  # The kernel does not check bounds.
        raise ValueError(f"activations must have shape (windows, {atom_count}), got {matrix.shape}")
    estimate = np.zeros((matrix.shape[0] + span - 1, band_count), np.float32)
    _add_atoms(estimate, *get_csr_arrays(matrix), np.ascontiguousarray(vectors, np.float32))
    return estimate


@kernel
def compute_cost(problem: Problem, estimate: np.ndarray, totals: np.ndarray) -> float:
    """Return the total cost of equation 8. `totals` is x_Sigma, with shape (atoms,).

    cost = d_KL(Y, Psi) + ||X * Lambda_1||_1 + lambda_g ||sqrt(G_B x_Sigma^2)||_1
    """
    cost = compute_kl_divergence(problem.spectrogram, estimate)
    for atom in range(len(totals)):
        cost += problem.l1_weights[atom] * totals[atom]  # equation 4
    for norm in compute_group_norms(problem, totals):
        cost += problem.group_weight * norm  # equation 7
    return cost


@kernel
def compute_kl_divergence(observed: np.ndarray, estimate: np.ndarray) -> float:
    """Return the generalised KL divergence sum(y log(y / psi) - y + psi) (equation 3).

    The two arrays have the same shape, and `estimate` must be positive.
    """
    divergence = 0.0
    psi = estimate.ravel()
    for index, y in enumerate(observed.ravel()):
        ratio = max(y / psi[index], np.float32(1e-30))  # The floor makes 0 log 0 equal 0.
        divergence += y * np.log(ratio) - y + psi[index]
    return divergence


@kernel
def compute_group_norms(problem: Problem, totals: np.ndarray) -> np.ndarray:
    """Return the (groups,) L2 norms sqrt(G_B x_Sigma^2) of equation 7."""
    norms = np.zeros(problem.group_count)
    for atom, group in enumerate(problem.groups):
        if totals[atom]:  # Most totals are 0, and each addition depends on the previous one.
            norms[group] += totals[atom] ** 2
    for group in range(len(norms)):
        norms[group] = np.sqrt(norms[group])
    return norms


@kernel
def compute_penalty_gradient(problem: Problem, totals: np.ndarray, smoothing: float) -> np.ndarray:
    """Return an (atoms,) column of Lambda_g + Lambda_1. Lambda_g is given by equation 11.

    Each group norm is replaced by sqrt(norm^2 + smoothing^2), which is differentiable at 0.
    """
    gradient = problem.l1_weights.copy()
    norms = compute_group_norms(problem, totals)
    for atom, group in enumerate(problem.groups):
        if totals[atom]:
            norm = np.sqrt(norms[group] ** 2 + smoothing**2)
            gradient[atom] += problem.group_weight * totals[atom] / norm
    return gradient


@kernel
def _add_atoms(
    estimate: np.ndarray,
    window_starts: np.ndarray,
    atoms: np.ndarray,
    values: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Add equation 10 to `estimate` in place, for activations given as CSR arrays."""
    for window in range(len(window_starts) - 1):
        output = estimate.ravel()[window * estimate.shape[1] :]
        for entry in range(window_starts[window], window_starts[window + 1]):
            value, vector = values[entry], vectors[atoms[entry]]
            for i in range(len(vector)):
                output[i] += value * vector[i]
