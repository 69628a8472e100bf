"""Ergodic N-HMMs, and BSS-Eval."""

import numpy as np
import pytest
from mir_eval.separation import bss_eval_sources
from scipy.signal import butter, lfilter, sosfilt

from chimesep.nfhmm import ergodic, plca, separation
from chimesep.scoring.bss_eval import compute_bss_eval
from chimesep.settings import Nfhmm


def make_random_model(rng, state_count, bin_count=30):
    envelopes = rng.gamma(0.15, size=(state_count, 1, bin_count))
    spectra = envelopes * rng.gamma(3, size=(state_count, 2, bin_count))
    transitions = rng.random((state_count, state_count)) + 6 * np.eye(state_count)
    return ergodic.ErgodicNhmm(
        plca.normalise_distributions(spectra.astype("f4")),
        plca.normalise_distributions(transitions),
    )


def sample_counts(model, frame_count, rng):
    states = [0]
    while len(states) < frame_count:
        states.append(rng.choice(len(model.transitions), p=model.transitions[states[-1]]))
    weights = rng.dirichlet([2, 2], frame_count)
    return 30 * np.einsum("tz,tzf->tf", weights, model.dictionaries[states]).astype("f4")


def test_training_recovers_true_dictionaries_and_transitions():
    rng = np.random.default_rng(0)
    true_model = make_random_model(rng, state_count=3)
    trained_model = ergodic.train_ergodic_nhmm(
        sample_counts(true_model, 3000, rng),
        state_count=3,
        component_count=2,
        iterations=20,
        rng=rng,
    )
    true_roots = np.sqrt(true_model.dictionaries.mean(axis=1))
    trained_roots = np.sqrt(trained_model.dictionaries.mean(axis=1))
    similarities = true_roots @ trained_roots.T  # Bhattacharyya coefficients
    order = similarities.argmax(axis=1)
    assert similarities.max(axis=1).min() > 0.98
    np.testing.assert_allclose(
        trained_model.transitions[np.ix_(order, order)], true_model.transitions, atol=0.05
    )


def test_shortlist_search_approximates_full_search():
    rng = np.random.default_rng(1)
    models = [make_random_model(rng, state_count=12, bin_count=60) for _ in range(2)]
    target, masker = (sample_counts(model, 60, rng) for model in models)
    shortlist_result = ergodic.separate_mixture(target + masker, *models)
    sources = (model.make_source() for model in models)
    full_result = separation.separate_mixture(
        target + masker, *sources, Nfhmm(search="full", iterations=10)
    )
    assert np.mean(shortlist_result.path == full_result.path) > 0.95
    actual, expected = shortlist_result.estimates[0], full_result.estimates[0]
    assert np.abs(actual - expected).sum() < 0.03 * expected.sum()
    assert np.abs(60 * actual - target).sum() < 0.1 * target.sum()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("permute", "cutoff"), [(False, 0.9), (True, 0.9), (False, 0.4)])
def test_bss_eval_matches_mir_eval(permute, cutoff):
    rng = np.random.default_rng(0)
    sources = sosfilt(butter(8, cutoff, output="sos"), rng.normal(size=(2, 6000)))
    sources = np.round(4096 * sources) / 4096  # quantised, as in a 16-bit file
    estimates = lfilter([1, 0.5], 1, [[0.2, 1], [1, 0.3]] @ sources) + rng.normal(0, 0.1, (2, 6000))
    expected = np.mean(bss_eval_sources(sources.astype(float), estimates, permute)[:3], axis=1)
    np.testing.assert_allclose(
        compute_bss_eval(sources.T, estimates.T, permute=permute), expected, atol=0.01
    )
