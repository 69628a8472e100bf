"""The paper's solver: the multiplicative update of equation 9.

    X <- X * (sum_t A_t' shift_t(Y / Psi)) / (sum_t A_t' 1 + Lambda_g + Lambda_1)

A_t holds frame t of every atom, ' is the transpose, and * and / are elementwise.
"""

import numpy as np
from scipy import sparse

from chimesep.nmf.problem import (
    ESTIMATE_FLOOR,
    Problem,
    compute_penalty_gradient,
    reconstruct_spectrogram,
    unfold_windows,
)

ACTIVATION_FLOOR = 1e-20  # prevents denormal numbers, which are many times slower
# An activation is set to 0 in the result if it adds less than this to sum(Psi). mean(Y) is 1.
MIN_CONTRIBUTION = 1e-6


def solve_activations(problem: Problem, *, iterations: int) -> sparse.csr_array:
    """Return the (windows, atoms) activations after `iterations` updates, starting from X = 1."""
    atoms = np.concatenate([problem.speech_atoms, problem.noise_atoms])
    vectors = atoms.reshape(len(atoms), -1)
    activations = np.ones(problem.activation_shape, np.float32)
    factor = np.empty_like(activations)
    for _ in range(iterations):
        ratio = problem.spectrogram / (reconstruct_spectrogram(activations, atoms) + ESTIMATE_FLOOR)
        np.matmul(unfold_windows(ratio, problem.span).copy(), vectors.T, out=factor)  # numerator
        penalty = compute_penalty_gradient(problem, activations.sum(axis=0).astype(float), 0.0)
        factor /= np.maximum(problem.atom_sums + penalty, ACTIVATION_FLOOR)  # An atom may be 0.
        activations *= factor
        np.maximum(activations, ACTIVATION_FLOOR, out=activations)
    activations[activations * problem.atom_sums < MIN_CONTRIBUTION] = 0
    return sparse.csr_array(activations)
