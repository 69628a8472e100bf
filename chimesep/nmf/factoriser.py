"""The public interface to the NMF solvers."""

from collections.abc import Callable
from functools import partial
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from chimesep.messages import InputError, suggest_name
from chimesep.nmf import active_set, multiplicative
from chimesep.nmf.candidates import AtomIndex
from chimesep.nmf.problem import Problem, compute_cost
from chimesep.settings import DEFAULTS, Solver


class Factoriser:
    """Group-sparse convolutive NMF with fixed atoms. It minimises the paper's equation 8.

    `speech_atoms` has shape (atoms, frames, bands). Each call may add its noise atoms. `groups`
    holds a label for each speech atom, usually the speaker; without `groups` there is no group
    penalty. `speech_l1`, `noise_l1` and `group_weight` are multiplied by the mean L1 norm of all
    atoms in a call (section 4.2).

    The solver "active-set" stops when the relative cost decrease is below about `tolerance`. The
    solver "multiplicative" applies equation 9 `iterations` times.

    >>> atoms = np.random.default_rng(0).random((6, 4, 20)) ** 4
    >>> factorise = Factoriser(atoms, groups=["ann"] * 3 + ["bob"] * 3)
    >>> spectrogram = np.concatenate([atoms[3], 2 * atoms[5]])
    >>> activations = factorise(spectrogram)
    >>> activations.shape  # (windows, atoms)
    (5, 6)
    >>> np.argwhere(activations.toarray() > 0.1).tolist()  # [window, atom] pairs
    [[0, 3], [4, 5]]
    """

    def __init__(
        self,
        speech_atoms: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        speech_l1: float = DEFAULTS.factorise.speech_l1,
        noise_l1: float = DEFAULTS.factorise.noise_l1,
        group_weight: float = DEFAULTS.factorise.group_weight,
        solver: str = DEFAULTS.factorise.solver,
        iterations: int = DEFAULTS.factorise.iterations,
        tolerance: float = DEFAULTS.factorise.tolerance,
    ) -> None:
        atoms = _convert_to_magnitudes(speech_atoms, "speech_atoms", ("atoms", "frames", "bands"))
        if not atoms.any():
            raise InputError(f"speech_atoms is empty or all zero; its shape is {atoms.shape}")
        labels = np.zeros(len(atoms)) if groups is None else np.asarray(groups)
        if labels.shape != (len(atoms),):
            raise InputError(
                f"groups must have shape ({len(atoms)},), one label per speech atom, "
                f"got {labels.shape}"
            )
        weights = {"speech_l1": speech_l1, "noise_l1": noise_l1, "group_weight": group_weight}
        for name, weight in weights.items():
            if not 0 <= weight < np.inf:
                raise InputError(f"{name} must be finite and at least 0, got {weight}")

        self.speech_atoms = atoms
        self._groups = np.unique(labels, return_inverse=True)[1]
        self._speech_sums = atoms.sum(axis=(1, 2))
        self._l1_weights = np.array([speech_l1, noise_l1], np.float32)
        self._group_weight = 0.0 if groups is None else group_weight
        self._solve: Callable[[Problem], sparse.csr_array]
        if solver == "active-set":
            index = AtomIndex.from_atoms(atoms, low_rank=True)
            self._solve = partial(
                active_set.solve_activations, speech_index=index, tolerance=tolerance
            )
        elif solver == "multiplicative":
            self._solve = partial(multiplicative.solve_activations, iterations=iterations)
        else:
            raise InputError(f"unknown solver {solver!r}: {suggest_name(solver, get_args(Solver))}")

    def __call__(
        self, spectrogram: ArrayLike, noise_atoms: ArrayLike | None = None
    ) -> sparse.csr_array:
        """Return the (windows, atoms) activations of a (frames, bands) spectrogram.

        Speech atoms precede noise atoms. A spectrogram shorter than an atom is zero-padded to one
        window.
        """
        problem, level = self._build_problem(spectrogram, noise_atoms)
        if not problem.spectrogram.any():
            return sparse.csr_array(problem.activation_shape, dtype=np.float32)
        activations = self._solve(problem)
        activations *= level
        return activations

    def cost(
        self,
        spectrogram: ArrayLike,
        activations: ArrayLike | sparse.sparray,
        noise_atoms: ArrayLike | None = None,
    ) -> float:
        """Return equation 8 for a (frames, bands) spectrogram and (windows, atoms) activations."""
        problem, level = self._build_problem(spectrogram, noise_atoms)
        if np.shape(activations) != problem.activation_shape:
            raise InputError(
                f"activations must have shape (windows, atoms) = {problem.activation_shape}, "
                f"got {np.shape(activations)}: call cost(spectrogram, activations, noise_atoms)"
            )
        scaled = sparse.csr_array(activations, dtype=np.float32) / level
        totals = scaled.sum(axis=0).astype(float)
        return level * compute_cost(problem, problem.compute_estimate(scaled), totals)

    def _build_problem(
        self, spectrogram: ArrayLike, noise_atoms: ArrayLike | None
    ) -> tuple[Problem, float]:
        """Return the problem for spectrogram / level, and the level, which is the mean magnitude.

        Equation 8 is homogeneous, so the activations and the cost are proportional to the level.
        """
        _, span, band_count = self.speech_atoms.shape
        observed = _convert_to_magnitudes(spectrogram, "spectrogram", ("frames", band_count))
        if len(observed) < span:
            observed = np.pad(observed, [(0, span - len(observed)), (0, 0)])
        level = float(observed.mean(dtype=np.float64)) or 1.0
        if noise_atoms is None:
            noise_atoms = np.empty((0, span, band_count))
        noise = _convert_to_magnitudes(noise_atoms, "noise_atoms", ("atoms", span, band_count))
        atom_sums = np.concatenate([self._speech_sums, noise.sum(axis=(1, 2))])
        mean_norm = atom_sums.mean()
        problem = Problem(
            spectrogram=observed / level,
            speech_atoms=self.speech_atoms,
            noise_atoms=noise,
            atom_sums=atom_sums,
            l1_weights=np.repeat(self._l1_weights, [len(self._groups), len(noise)]) * mean_norm,
            groups=self._groups,
            group_count=int(self._groups.max()) + 1,
            group_weight=self._group_weight * float(mean_norm),
        )
        return problem, level


def _convert_to_magnitudes(
    values: ArrayLike, name: str, shape: tuple[int | str, ...]
) -> np.ndarray:
    """Validate `values`, and return the contiguous float32 array that the kernels require.

    In `shape`, an integer is a required size, and a string names an axis of any size.
    """
    expected_shape = f"({', '.join(map(str, shape))})"
    try:
        is_complex = np.iscomplexobj(values)
        array = np.require(np.real(values), np.float32, ["C_CONTIGUOUS", "WRITEABLE"])
    except TypeError, ValueError:
        raise InputError(
            f"{name} must be a numeric array with shape {expected_shape}, "
            f"got {type(values).__name__}"
        ) from None
    if is_complex:
        raise InputError(f"{name} must hold magnitudes, got complex numbers")
    if array.ndim != len(shape) or any(
        isinstance(expected, int) and expected != actual
        for expected, actual in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"{name} must have shape {expected_shape}, got {array.shape}")
    if array.size and not (array.min() >= 0 and np.isfinite(array.max())):
        raise InputError(
            f"{name} must be finite and at least 0, got values from {array.min()} to {array.max()}"
        )
    return array
