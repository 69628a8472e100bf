"""Tests of both NMF solvers against loop implementations of the paper's equations."""

import doctest

import numpy as np
import pytest

from chimesep import Factoriser, InputError
from chimesep.nmf import active_set, factoriser
from chimesep.nmf.candidates import MAX_BLOCK_SIZE, AtomIndex, search_candidates, select_candidates

WEIGHTS = {"speech_l1": 0.1, "noise_l1": 0.085, "group_weight": 0.1}


def make_problem(
    seed, speaker_count=3, atoms_per_speaker=5, noise_count=4, span=4, band_count=6, frame_count=18
):
    rng = np.random.default_rng(seed)
    atoms = rng.random((speaker_count * atoms_per_speaker + noise_count, span, band_count)) ** 3
    atoms /= np.linalg.norm(atoms, axis=(1, 2), keepdims=True)
    spectrogram = rng.random((frame_count, band_count)) ** 2 + 0.01
    speech_count = speaker_count * atoms_per_speaker
    groups = np.arange(speech_count) // atoms_per_speaker
    return spectrogram, atoms[:speech_count], atoms[speech_count:], groups


def compute_reference_estimate(x, atoms):
    """Return equation 10."""
    estimate = np.zeros((len(x) + atoms.shape[1] - 1, atoms.shape[2]))
    for window, atom in zip(*np.nonzero(x), strict=True):
        for t in range(atoms.shape[1]):
            estimate[window + t] += x[window, atom] * atoms[atom, t]
    return estimate


def compute_reference_weights(atoms, groups):
    scale = np.mean([atom.sum() for atom in atoms])
    l1 = [0.1 if atom < len(groups) else 0.085 for atom in range(len(atoms))]
    return scale * np.array(l1), 0.1 * scale


def compute_update_terms(y, x, atoms, groups):
    """Return the numerator and denominator of equation 9. The denominator uses equation 11."""
    l1, group_weight = compute_reference_weights(atoms, groups)
    ratio = y / compute_reference_estimate(x, atoms)
    totals = x.sum(axis=0)
    numerator, denominator = np.zeros((2, *x.shape))
    for window in range(len(x)):
        for atom in range(len(atoms)):
            for t in range(atoms.shape[1]):
                numerator[window, atom] += atoms[atom, t] @ ratio[window + t]
                denominator[window, atom] += atoms[atom, t].sum()
            denominator[window, atom] += l1[atom]
            if atom < len(groups) and totals[atom]:
                norm = np.linalg.norm(totals[: len(groups)][groups == groups[atom]])
                denominator[window, atom] += group_weight * totals[atom] / norm
    return numerator, denominator


def compute_reference_cost(y, x, atoms, groups):
    """Return equation 8."""
    l1, group_weight = compute_reference_weights(atoms, groups)
    psi = compute_reference_estimate(x, atoms)
    totals = x.sum(axis=0)[: len(groups)]
    norms = [np.linalg.norm(totals[groups == group]) for group in set(groups)]
    return np.sum(y * np.log(y / psi) - y + psi) + group_weight * sum(norms) + np.sum(x * l1)


def test_multiplicative_solver_matches_reference_equation_9():
    y, speech, noise, groups = make_problem(0)
    atoms = np.concatenate([speech, noise])
    x = np.ones((15, len(atoms)))
    for _ in range(7):
        numerator, denominator = compute_update_terms(y, x, atoms, groups)
        x *= numerator / denominator
    factorise = Factoriser(speech, groups=groups, solver="multiplicative", iterations=7, **WEIGHTS)
    np.testing.assert_allclose(factorise(y, noise).toarray(), x, rtol=1e-3, atol=1e-6)
    assert factorise.cost(y, x, noise) == pytest.approx(
        compute_reference_cost(y, x, atoms, groups), rel=1e-4
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("group_weight", [0, 0.1, 0.5])
def test_both_solvers_reach_the_same_minimum(seed, group_weight):
    y, speech, noise, groups = make_problem(seed)
    options = {"groups": groups, "group_weight": group_weight}
    active_set_solver = Factoriser(speech, tolerance=1e-7, **options)
    multiplicative_solver = Factoriser(speech, solver="multiplicative", iterations=2000, **options)
    active_set_cost, multiplicative_cost = (
        active_set_solver.cost(y, solve(y, noise), noise)
        for solve in (active_set_solver, multiplicative_solver)
    )
    assert active_set_cost == pytest.approx(multiplicative_cost, rel=2e-4)


def assert_optimal(y, x, atoms, groups):
    """Assert the KKT conditions of equation 8."""
    x[x < 1e-6] = 0
    numerator, denominator = compute_update_terms(y, x, atoms, groups)
    negative_gradient = numerator - denominator
    for group in set(groups):
        group_atoms = np.flatnonzero(groups == group)
        if x[:, group_atoms].sum() < 1e-3:
            # An inactive group must satisfy the subgradient condition of the group norm.
            violation = np.maximum(negative_gradient[:, group_atoms].max(axis=0), 0)
            assert np.linalg.norm(violation) <= 1.02 * compute_reference_weights(atoms, groups)[1]
            negative_gradient[:, group_atoms] = 0
    assert negative_gradient.max() < 0.01
    assert np.abs(negative_gradient[x > 0]).max() < 0.01


@pytest.mark.parametrize("seed", range(6))
def test_solution_satisfies_kkt_conditions(seed):
    y, speech, noise, groups = make_problem(
        seed, speaker_count=4, atoms_per_speaker=12, frame_count=12 + seed
    )
    x = Factoriser(speech, groups=groups, tolerance=1e-8)(y, noise).toarray()
    assert_optimal(y, x, np.concatenate([speech, noise]), groups)


def make_large_problem(seed):
    """Return a problem that is large enough to use the low-rank search."""
    y, speech, noise, groups = make_problem(
        seed, speaker_count=6, atoms_per_speaker=100, span=15, band_count=40, frame_count=22
    )
    assert len(AtomIndex.from_atoms(speech.astype("f4"), low_rank=True).axes)
    return y, speech, noise, groups


@pytest.mark.parametrize("seed", range(2))
def test_solvers_converge_on_a_large_dictionary(seed):
    y, speech, noise, groups = make_large_problem(seed)
    atoms = np.concatenate([speech, noise])
    converged, default, multiplicative = (
        Factoriser(speech, groups=groups, **options)(y, noise).toarray()
        for options in ({"tolerance": 1e-8}, {}, {"solver": "multiplicative"})
    )
    assert_optimal(y, converged, atoms, groups)
    minimum = compute_reference_cost(y, converged, atoms, groups)
    assert minimum <= compute_reference_cost(y, default, atoms, groups) <= 1.001 * minimum
    assert minimum <= compute_reference_cost(y, multiplicative, atoms, groups) <= 1.01 * minimum


def test_low_rank_search_is_exact_for_a_low_rank_dictionary(monkeypatch):
    y, speech, noise, groups = make_large_problem(2)
    mixing_weights = np.random.default_rng(0).dirichlet(
        np.full(active_set.INITIAL_RANK, 0.1), len(speech)
    )
    speech = np.tensordot(mixing_weights, speech[: active_set.INITIAL_RANK], 1)
    speech /= np.linalg.norm(speech, axis=(1, 2), keepdims=True)
    # Use the Python function, because a compiled kernel ignores patched constants.
    monkeypatch.setattr(active_set, "_minimise_cost", active_set._minimise_cost.py_func)
    monkeypatch.setattr(active_set, "RANK_GROWTH", 1)  # The search never becomes exact.

    def compute_cost_at_rank(rank):
        monkeypatch.setattr(active_set, "INITIAL_RANK", rank)
        x = Factoriser(speech, groups=groups, tolerance=1e-8)(y, noise).toarray()
        return compute_reference_cost(y, x, np.concatenate([speech, noise]), groups)

    # Compare costs: one group is almost zero, so the gradient of its norm depends on rounding.
    full_rank_cost = compute_cost_at_rank(active_set.INITIAL_RANK)
    low_rank_cost = compute_cost_at_rank(4)
    exact_cost = compute_cost_at_rank(len(speech))
    assert full_rank_cost == pytest.approx(exact_cost, rel=1e-6)
    assert low_rank_cost != pytest.approx(exact_cost, rel=1e-6)


def test_clustered_search_finds_the_best_atom_in_most_windows():
    rng = np.random.default_rng(0)
    prototypes = rng.normal(size=(200, 1, 30))
    basis = np.linalg.qr(rng.normal(size=(200, 30)))[0]
    vectors = ((prototypes + rng.normal(0, 0.2, (200, 17, 30))).reshape(-1, 30) @ basis.T).astype(
        "f4"
    )
    index = AtomIndex.from_atoms(vectors.reshape(-1, 10, 20), low_rank=True)
    assert sorted(index.clusters.atoms) == list(range(len(vectors)))
    windows = rng.normal(size=(50, 200)).astype("f4")
    penalties = rng.random(len(vectors), "f4")
    windows[0] = 0
    negative_gradient = windows @ vectors.T - penalties
    atoms, rows = search_candidates(index, windows, 40, penalties, 14)
    assert negative_gradient[rows, atoms].min() > 0
    assert np.sum(atoms == negative_gradient.argmax(axis=1)[rows]) >= 45


def test_low_rank_search_recovers_known_activations():
    _, speech, noise, groups = make_problem(
        1, speaker_count=6, atoms_per_speaker=100, span=15, band_count=40
    )
    true_activations = np.zeros((30, 604))
    true_activations[[0, 7, 14, 21, 29], [210, 250, 222, 299, 203]] = 5
    y = compute_reference_estimate(true_activations, np.concatenate([speech, noise]))
    activations = Factoriser(speech, groups=groups)(y, noise).toarray()
    assert set(np.argsort(activations, axis=None)[-5:]) == set(np.flatnonzero(true_activations))
    assert activations[:, 200:300].sum() > 0.999 * activations[:, :600].sum()


@pytest.mark.parametrize("solver", ["active-set", "multiplicative"])
@pytest.mark.parametrize("level", [2.0**-60, 2.0**60])
def test_activations_are_proportional_to_input_level(solver, level):
    y, speech, noise, groups = make_problem(2)
    factorise = Factoriser(speech, groups=groups, solver=solver)
    scaled = factorise(level * y, noise).toarray() / level
    np.testing.assert_allclose(scaled, factorise(y, noise).toarray(), rtol=1e-5)


@pytest.mark.parametrize("solver", ["active-set", "multiplicative"])
def test_solvers_handle_silence_short_input_and_zero_atoms(solver):
    y, speech, noise, groups = make_problem(3)
    speech[0] = noise[0] = y[5:12] = 0
    factorise = Factoriser(speech, groups=groups, solver=solver)
    assert factorise(np.zeros_like(y)).nnz == 0
    assert factorise(y[:2]).shape == (1, 15)
    activations = factorise(y, noise)
    assert activations[:, [0, 15]].nnz == 0
    assert factorise.cost(y, activations, noise) < factorise.cost(y, 0 * activations, noise)


@pytest.mark.parametrize(
    ("spectrogram", "message"),
    [
        (np.ones((6, 18)), r"spectrogram must have shape \(frames, 6\), got \(6, 18\)"),
        (-np.ones((18, 6)), "at least 0"),
        (np.full((18, 6), np.nan), "finite"),
        (np.ones((18, 6), complex), "magnitudes"),
        ("noisy.wav", "must be a numeric array"),
    ],
)
def test_invalid_spectrogram_raises_input_error(spectrogram, message):
    with pytest.raises(InputError, match=message):
        Factoriser(make_problem(0)[1])(spectrogram)


def test_shape_errors_name_the_argument_and_both_shapes():
    y, speech, noise, groups = make_problem(0)
    with pytest.raises(InputError, match=r"speech_atoms .* \(atoms, frames, bands\), got \(4, 6\)"):
        Factoriser(speech[0])
    with pytest.raises(InputError, match=r"groups .* \(15,\), .* got \(14,\)"):
        Factoriser(speech, groups=groups[1:])
    with pytest.raises(InputError, match=r"noise_atoms .* \(atoms, 4, 6\), got \(4, 3, 6\)"):
        Factoriser(speech)(y, noise[:, 1:])
    with pytest.raises(InputError, match=r"activations .* \(15, 15\), got \(15, 19\)"):
        Factoriser(speech).cost(y, np.ones((15, 19)))


def test_select_candidates_returns_the_largest_block_maxima():
    rng = np.random.default_rng(0)
    penalties = rng.random(12 * MAX_BLOCK_SIZE - 7, "f4")
    correlations = rng.normal([[0], [-2], [-9]], size=(3, len(penalties))).astype("f4")
    expected = []
    for window, negative_gradient in enumerate(correlations - penalties):
        block_maxima = [
            start + negative_gradient[start : start + MAX_BLOCK_SIZE].argmax()
            for start in range(0, len(negative_gradient), MAX_BLOCK_SIZE)
        ]
        best = sorted(block_maxima, key=lambda atom: -negative_gradient[atom])[:5]
        expected += [(atom, window) for atom in best if negative_gradient[atom] > 0]
    assert 5 < len(expected) <= 10
    assert list(zip(*select_candidates(correlations, penalties, 5), strict=True)) == expected


def test_docstring_example_passes():
    failed, attempted = doctest.testmod(factoriser)
    assert attempted
    assert not failed
