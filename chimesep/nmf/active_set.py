"""The default solver: active-set coordinate descent on equation 8.

Equation 8 is convex, and about one activation in a thousand is positive at its minimum. Each round
adds candidates to the active set, takes one-variable Newton steps on the active set, and removes
the activations that reached zero. The whole loop is one kernel, so workers never wait for the GIL.

An activation is identified by its key, atom * window_count + window.
"""

import numpy as np
from scipy import sparse

from chimesep.blas_threads import limit_blas_threads
from chimesep.kernel import kernel
from chimesep.nmf.candidates import AtomIndex, search_candidates
from chimesep.nmf.primitives import draw_permutation
from chimesep.nmf.problem import (
    ESTIMATE_FLOOR,
    Problem,
    compute_cost,
    compute_group_norms,
    compute_penalty_gradient,
)

MAX_ROUNDS = 2000
SWEEPS_PER_ROUND = 3
# A round searches every third window. Shifted active entries cover the windows in between.
SEARCH_STRIDE = 3
CANDIDATES_PER_WINDOW = (14, 5)  # speech atoms, noise atoms
# A large dictionary is searched in a low-rank approximation, whose rank grows each round. On
# speech, with the default tolerance, the solver stops before the search becomes exact.
INITIAL_RANK = 40
RANK_GROWTH = 1.08
OVER_RELAXATION = 1.4  # The steps of overlapping atoms partly cancel each other.
# The fraction of Y that is added to Psi in each of the first rounds. Without damping, Psi = 0 makes
# every ratio Y / Psi very large, and the first candidates are arbitrary.
DAMPING = (0.3, 0.01, 0.001, 0.0)
INITIAL_SMOOTHING_PER_WINDOW = 3e-3  # of the group norm; see compute_penalty_gradient
SMOOTHING_DECAY = 0.6
# With more atoms, 300 updates of equation 9 end further from the minimum, and `solve` scales its
# tolerance to match. Noise atoms overlap each other, so they slow equation 9 far more.
REFERENCE_ATOM_COUNT = 5000
NOISE_ATOM_WEIGHT = 16
TOLERANCE_SCALE_RANGE = (0.25, 1.6)


def solve_activations(
    problem: Problem, speech_index: AtomIndex, *, tolerance: float
) -> sparse.csr_array:
    """Return (windows, atoms) activations that approximately minimise equation 8.

    The solver stops when the relative cost decrease of a round is below
    tolerance * clip((speech_atoms + 16 noise_atoms) / 5000, 0.25, 1.6).
    """
    weighted_count = len(problem.speech_atoms) + NOISE_ATOM_WEIGHT * len(problem.noise_atoms)
    tolerance *= float(np.clip(weighted_count / REFERENCE_ATOM_COUNT, *TOLERANCE_SCALE_RANGE))
    atom_indices = speech_index, AtomIndex.from_atoms(problem.noise_atoms, low_rank=False)
    with limit_blas_threads():
        keys, values = _minimise_cost(problem, atom_indices, tolerance, np.random.default_rng(0))
    atoms, windows = np.divmod(keys, problem.activation_shape[0])
    return sparse.csr_array((values, (windows, atoms)), shape=problem.activation_shape)


@kernel
def _minimise_cost(
    problem: Problem,
    atom_indices: tuple[AtomIndex, AtomIndex],
    tolerance: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and values of the final active set. `atom_indices` is (speech, noise)."""
    observed = problem.spectrogram
    atom_count = len(problem.atom_sums)
    span = problem.speech_atoms.shape[1]
    window_count = len(observed) - span + 1
    vectors = atom_indices[0].vectors, atom_indices[1].vectors

    keys = np.empty(0, np.int64)
    values = np.empty(0, np.float32)
    is_active = np.zeros(atom_count * window_count, np.bool_)
    totals = np.zeros(atom_count)
    estimate = np.zeros(observed.shape, np.float32)
    _add_damping(estimate, observed, DAMPING[0])
    smoothing = INITIAL_SMOOTHING_PER_WINDOW * window_count
    costs = np.full(MAX_ROUNDS, np.inf)

    for round_index in range(MAX_ROUNDS):
        rank = int(INITIAL_RANK * RANK_GROWTH ** min(round_index, 100))
        first_window = round_index % SEARCH_STRIDE
        residuals = _compute_residuals(observed, estimate, span, first_window)
        gradient = compute_penalty_gradient(problem, totals, smoothing)
        shifted_keys = _shift_keys(keys, window_count, rng)
        keys, values = _add_candidates(keys, values, shifted_keys, is_active)
        # Noise activations converge sooner, and their exact search is slow, so it runs less often.
        searches_noise = len(problem.noise_atoms) > 0 and (
            round_index < len(DAMPING) or round_index % 2 == 0
        )
        for source in range(1 + searches_noise):  # 0 is speech, 1 is noise
            first_atom = source * len(problem.speech_atoms)
            atoms, rows = search_candidates(
                atom_indices[source],
                residuals,
                rank,
                gradient[first_atom:],
                CANDIDATES_PER_WINDOW[source],
            )
            first_key = first_atom * window_count + first_window
            candidates = _make_keys(atoms, rows, window_count, first_key)
            keys, values = _add_candidates(keys, values, candidates, is_active)

        is_damped = round_index + 1 < len(DAMPING)
        if is_damped:
            _add_damping(estimate, observed, DAMPING[round_index + 1] - DAMPING[round_index])
        _run_newton_sweeps(problem, vectors, keys, values, totals, estimate.ravel(), smoothing, rng)
        keys, values = _drop_zeros(keys, values, is_active)
        if is_damped:
            smoothing *= SMOOTHING_DECAY
            continue

        costs[round_index] = cost = compute_cost(problem, estimate, totals)
        threshold = tolerance * cost
        # A round searches a third of the windows, so the last three rounds are tested as well.
        round_decrease = costs[round_index - 1] - cost
        cycle_decrease = costs[round_index - SEARCH_STRIDE] - cost
        if round_decrease <= threshold and cycle_decrease <= 2.5 * SEARCH_STRIDE * threshold:
            break
        # Smoothing lets an all-zero group become active. It decays until its bias is negligible.
        negligible = threshold / (1 + problem.group_weight * problem.group_count)
        smoothing = max(smoothing * SMOOTHING_DECAY, min(smoothing, negligible), 1e-9)
    return keys, values


@kernel
def _add_damping(estimate: np.ndarray, observed: np.ndarray, fraction: float) -> None:
    """Add fraction * observed to `estimate`, in place."""
    psi, y = estimate.ravel(), observed.ravel()
    for i in range(len(psi)):
        psi[i] = max(psi[i] + fraction * y[i], ESTIMATE_FLOOR)


@kernel
def _compute_residuals(
    observed: np.ndarray, estimate: np.ndarray, span: int, first_window: int
) -> np.ndarray:
    """Return Y / Psi - 1 for the searched windows, with shape (windows, span * bands)."""
    frame_count, band_count = observed.shape
    starts = range(first_window, frame_count - span + 1, SEARCH_STRIDE)
    residuals = np.empty((len(starts), span * band_count), np.float32)
    for row, start in enumerate(starts):
        y = observed.ravel()[start * band_count :]
        psi = estimate.ravel()[start * band_count :]
        for i in range(span * band_count):
            residuals[row, i] = y[i] / psi[i] - np.float32(1)
    return residuals


@kernel
def _make_keys(
    atoms: np.ndarray, rows: np.ndarray, window_count: int, first_key: int
) -> np.ndarray:
    """Return the keys of candidates, whose `rows` index the searched windows."""
    keys = atoms.copy()
    for index in range(len(keys)):
        keys[index] = first_key + atoms[index] * window_count + rows[index] * SEARCH_STRIDE
    return keys


@kernel
def _shift_keys(keys: np.ndarray, window_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each key moved at random to the previous or next window of the same atom."""
    shifted = keys.copy()
    for index, key in enumerate(keys):
        step = 1 if rng.random() < 0.5 else -1
        shifted[index] += step if 0 <= key % window_count + step < window_count else 0
    return shifted


@kernel
def _add_candidates(
    keys: np.ndarray, values: np.ndarray, candidates: np.ndarray, is_active: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and values with the inactive `candidates` appended, each with value 0."""
    count = len(keys)
    capacity = count + len(candidates)
    new_keys = np.empty(capacity, np.int64)
    new_values = np.zeros(capacity, np.float32)
    for index in range(count):
        new_keys[index], new_values[index] = keys[index], values[index]
    for key in candidates:
        if not is_active[key]:
            is_active[key] = True
            new_keys[count] = key
            count += 1
    return new_keys[:count], new_values[:count]


@kernel
def _drop_zeros(
    keys: np.ndarray, values: np.ndarray, is_active: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the keys and values of the positive activations, compacted in place."""
    count = 0
    for index in range(len(keys)):
        is_active[keys[index]] = values[index] > 0
        if values[index] > 0:
            keys[count], values[count] = keys[index], values[index]
            count += 1
    return keys[:count], values[:count]


@kernel
def _run_newton_sweeps(
    problem: Problem,
    vectors: tuple[np.ndarray, np.ndarray],
    keys: np.ndarray,
    values: np.ndarray,
    totals: np.ndarray,
    estimate: np.ndarray,
    smoothing: float,
    rng: np.random.Generator,
) -> None:
    """Run coordinate descent on the active set. Update `values`, `totals` and `estimate` in place.

    The gradient of equation 8 is equation 9's denominator minus its numerator.
    """
    speech, noise = vectors
    frame_count, band_count = problem.spectrogram.shape
    observed = problem.spectrogram.ravel()
    groups = problem.groups
    atom_size = speech.shape[1]
    window_count = frame_count - atom_size // band_count + 1
    squared_norms = compute_group_norms(problem, totals) ** 2
    floor = np.float32(ESTIMATE_FLOOR)
    for sweep in range(SWEEPS_PER_ROUND):
        order = draw_permutation(len(keys), rng)
        count = len(order)
        if sweep:  # Skip the entries that are 0 after the first sweep, because they rarely change.
            count = 0
            for entry in order:
                order[count] = entry
                count += values[entry] > 0
        for position in range(count):
            entry = order[position]
            value = values[entry]
            atom = keys[entry] // window_count
            offset = (keys[entry] - atom * window_count) * band_count
            is_speech = atom < len(speech)
            vector = speech[atom] if is_speech else noise[atom - len(speech)]
            next_atom = keys[order[min(position + 1, count - 1)]] // window_count
            next_vector = speech[min(next_atom, len(speech) - 1)]
            y = observed[offset : offset + atom_size]
            psi = estimate[offset : offset + atom_size]

            numerator = curvature = prefetch_sum = np.float32(0)
            for i in range(atom_size):
                atom_ratio = vector[i] / psi[i]
                term = atom_ratio * y[i]
                numerator += term
                curvature += term * atom_ratio
                prefetch_sum += next_vector[i]  # loads the next atom into the CPU cache
            denominator = np.float64(problem.atom_sums[atom] + problem.l1_weights[atom])
            group_curvature = 0.0
            if is_speech:
                norm = np.sqrt(max(squared_norms[groups[atom]], 0.0) + smoothing * smoothing)
                group_curvature = problem.group_weight / norm
                denominator += group_curvature * totals[atom]  # equation 11

            # Newton's method on 1 / numerator, which is nearly linear in the activation.
            # prefetch_sum is never negative. Testing it stops the compiler removing the prefetch.
            step = -value
            if curvature > 0 and prefetch_sum >= 0:
                newton = (numerator - denominator) / (
                    curvature * denominator / numerator + group_curvature
                )
                step = np.float32(max(newton * OVER_RELAXATION if value > 0 else newton, step))
            if step == 0:
                continue
            values[entry] += step
            if is_speech:
                squared_norms[groups[atom]] += step * (2 * totals[atom] + step)
            totals[atom] += step
            for i in range(atom_size):
                psi[i] = max(psi[i] + step * vector[i], floor)
