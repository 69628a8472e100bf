"""Tests of SDA speaker identification, the activation-to-state mapping, and atom building."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import run_cli
from scipy import sparse
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cosine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from chimesep import Bases, Grammar, Identifier, System, mel_bank
from chimesep.models.decoding import StateScores, select_best_penalty
from chimesep.models.system import Activations, FactorisationMetadata
from chimesep.nmf.bases import build_state_atoms, compute_band_gains, extract_atoms
from chimesep.nmf.mapping import (
    add_speaker_residuals,
    fit_mapping,
    fit_speaker_residuals,
    make_window_targets,
    normalise_state_evidence,
)
from chimesep.nmf.problem import reconstruct_spectrogram
from chimesep.nmf.sda import fit_discriminant_directions
from chimesep.settings import Sid
from chimesep.store.artefact import Artefact


def fit_directions(features, classes, **options):
    centred = (features - features.mean(axis=0)).astype("f4")
    return np.array(list(fit_discriminant_directions(centred, classes, **options))).T


@pytest.mark.parametrize("seed", range(3))
def test_sda_equals_lda_without_sparsity(seed):
    rng = np.random.default_rng(seed)
    classes = rng.choice(4, 400, p=[0.1, 0.2, 0.3, 0.4])
    features = rng.normal(rng.normal(size=(4, 10))[classes]) @ rng.normal(np.eye(10), 0.2)
    reference = LinearDiscriminantAnalysis().fit(features, classes).scalings_
    actual = fit_directions(features, classes, nonzeros=10, ridge=1e-6)
    assert subspace_angles(actual, reference).max() < 1e-3
    assert subspace_angles(actual[:, :1], reference[:, :1]).max() < 0.05


def test_sda_keeps_the_informative_features_and_solves_the_elastic_net():
    rng = np.random.default_rng(0)
    classes = np.arange(300) % 2
    features = rng.normal(size=(300, 200))
    features[:, :5] += classes[:, None]
    (actual,) = fit_directions(features, classes, nonzeros=20, ridge=0.1).T
    assert np.count_nonzero(actual) == 20
    assert set(np.argsort(-np.abs(actual))[:5]) == set(range(5))

    pooled_std = np.sqrt(features.var(axis=0).mean())
    scaled = (features - features.mean(axis=0)) / pooled_std
    weights = actual * pooled_std
    scores = np.sign(actual[0]) * (2 * classes - 1)
    residual_correlation = np.abs(scaled.T @ (scores - scaled @ weights) / 300 - 0.1 * weights)
    assert residual_correlation[actual != 0].min() > 0.98 * residual_correlation.max()


@pytest.mark.parametrize("form", ["shrunk", "plain"])
def test_speaker_scores_are_level_invariant_and_finite_for_silence(form):
    rng = np.random.default_rng(0)
    speakers = np.arange(150) % 3
    totals = rng.gamma(1 + 8 * (np.arange(30) // 10 == speakers[:, None])).astype("f4")
    metadata = FactorisationMetadata("ms-l1", {}, "", list("012"), 1)
    activations = [Activations(sparse.csr_array(row[None]), None, metadata) for row in totals]
    options = Sid(form=form, nonzeros=12)
    identifier = Identifier.fit(activations[:120], list(map(str, speakers[:120])), options)
    predicted = [identifier.scores(utterance.totals).argmax() for utterance in activations[120:]]
    assert predicted == speakers[120:].tolist()
    scaled_scores, unscaled_scores = (identifier.scores(gain * totals[0]) for gain in (100, 1))
    np.testing.assert_allclose(scaled_scores, unscaled_scores, atol=1e-5)
    assert np.isfinite(identifier.scores(0 * totals[0])).all()


def test_plain_sda_equals_ridge_regression_on_the_mean_activations(tmp_path):
    rng = np.random.default_rng(0)
    speakers = np.arange(60) % 3
    shapes = 1 + 2 * (np.arange(12) // 4 == speakers[:, None])
    windows = [rng.gamma(shape, size=(rng.integers(1, 9), 12)).astype("f4") for shape in shapes]
    metadata = FactorisationMetadata("ms-l1", {}, "", list("012"), 1)
    activations = [Activations(sparse.csr_array(matrix), None, metadata) for matrix in windows]
    options = Sid(form="plain", power=0.3, shrinkage=1)  # the form ignores both
    Identifier.fit(activations, list(map(str, speakers)), options).save(tmp_path / "sid.npz")
    identifier = Identifier.load(tmp_path / "sid.npz")

    # With all directions and no L1 penalty, optimal scoring rotates the regression's outputs.
    features = np.array([matrix.mean(axis=0) for matrix in windows], float)
    regression = Ridge(60 * features.var(axis=0).mean()).fit(features, np.eye(3)[speakers])
    projections = regression.predict(features) - 1 / 3
    means = np.array([projections[speakers == index].mean(axis=0) for index in range(3)])
    totals = rng.gamma(1, size=12)
    restored = totals * features.sum(axis=1).mean() / totals.sum()
    expected = means @ (regression.predict([restored])[0] - 1 / 3) / (np.sum(means**2) / 3)
    np.testing.assert_allclose(identifier.scores(totals), expected, atol=1e-4)


def test_stored_identifier_without_a_form_scores_by_cosine():
    path = Path(__file__).parent / "format-1/sid-ms-group.npz"
    with np.load(path) as stored:
        centre, directions, means = stored["centre"], stored["directions"], stored["means"]
    totals = np.random.default_rng(0).gamma(1, size=len(centre))
    identifier = Identifier.load(path)
    features = totals**identifier.power
    projection = (features / np.linalg.norm(features) - centre) @ directions
    expected = [1 - cosine(mean, projection) for mean in means]
    actual = replace(identifier, speaker_discriminant=None).scores(totals)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_mapping_equals_ridge_regression_and_recovers_the_states():
    rng = np.random.default_rng(0)
    labels = [np.repeat(rng.permutation(4), 5).astype(np.int16) for _ in range(20)]
    centres = np.concatenate([label[1:-1] for label in labels])
    dense = (np.eye(4)[centres] * rng.uniform(1, 2, (len(centres), 4))).astype("f4")
    targets = make_window_targets(labels, span=3, state_count=4)
    assert targets[[4]].nonzero()[1].tolist() == (labels[0][4:7] + np.array([0, 4, 8])).tolist()

    mapping = fit_mapping(sparse.csr_array(dense), targets, ridge=0.01)
    reference = Ridge(0.01 * np.sum(dense**2) / 4, fit_intercept=False).fit(
        dense, targets.toarray()
    )
    np.testing.assert_allclose(mapping, reference.coef_.T, atol=1e-5)
    quiet = sparse.csr_array(1e-6 * dense[:18])
    scores = normalise_state_evidence(
        reconstruct_spectrogram(quiet, mapping.reshape(len(mapping), 3, -1)),
        floor=1e-3,
        silence=False,
    )
    assert scores.argmax(axis=1).tolist() == labels[0].tolist()


def test_speaker_residuals_equal_ridge_regression_on_the_residual():
    """With one active atom per window, independent regressions are exact for observed states."""
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 3, 200)
    atoms = rng.integers(6, size=200)
    dense = (np.eye(6)[atoms] * rng.uniform(1, 2, (200, 1))).astype("f4")
    shared_mapping = rng.random((3, 3), "f4")
    targets = make_window_targets([labels], span=1, state_count=3)
    assert targets.sum(axis=1).tolist() == (labels >= 0).tolist()
    actual = fit_speaker_residuals(
        sparse.csr_array(dense), targets, shared_mapping, slice(3, 6), ridge=2
    )
    residual = targets.toarray() - (dense[:, :3] + dense[:, 3:]) @ shared_mapping
    reference = Ridge(2 * np.sum(dense[:, 3:] ** 2) / 3, fit_intercept=False).fit(
        dense[:, 3:], residual
    )
    np.testing.assert_allclose(actual.toarray(), reference.coef_.T, atol=1e-5)


def test_shrinkage_keeps_sda_near_the_activation_baseline_with_few_utterances():
    rng = np.random.default_rng(0)
    speakers = np.arange(660) % 10
    rates = 0.03 + 0.03 * (np.arange(2000) // 200 == speakers[:, None])
    totals = (rng.random(rates.shape) < rates) * rng.gamma(1, size=rates.shape).astype("f4")
    metadata = FactorisationMetadata("ms-l1", {}, "", list("0123456789"), 1)
    activations = [Activations(sparse.csr_array(row[None]), None, metadata) for row in totals[:60]]

    def compute_accuracy(score):
        return np.mean([score(row).argmax() for row in totals[60:]] == speakers[60:])

    names = list(map(str, speakers[:60]))
    shrunk = Identifier.fit(activations, names, Sid())
    unshrunk = Identifier.fit(activations, names, Sid(power=1, shrinkage=0))
    assert (
        compute_accuracy(shrunk.scores)
        > compute_accuracy(metadata.sum_by_speaker) - 0.1
        > compute_accuracy(unshrunk.scores)
    )


def test_selected_word_penalty_avoids_insertions_and_deletions():
    """An inserted word adds 20 to the log likelihood, and a weak correct word adds 60."""
    grammar = Grammar.parse(
        {"slots": [{"words": ["a", "b"], "repeat": True}], "states": {"a": 1, "b": 1}}
    )
    insertion_scores, deletion_scores = (np.zeros((12, 2)) for _ in range(2))
    insertion_scores[:, 1] = deletion_scores[:, 1] = -99
    insertion_scores[-1, 1], deletion_scores[-1, 1] = 20, 60
    trials = (insertion_scores, ["a"]), (deletion_scores, ["a", "b"])
    errors = [
        StateScores(x, np.full(2, 0.5), grammar).count_errors_by_penalty(transcript)
        for x, transcript in trials
    ]
    assert 20 < select_best_penalty(errors) < 60


def test_state_atom_is_the_median_of_centred_windows():
    spectrograms = [np.arange(1.0, 7)[:, None] * gain for gain in (1, 2, 50)]
    atoms = build_state_atoms(
        spectrograms, [np.array([0, 1, 1, 1, 1, 1])] * 3, state_count=2, span=3
    )
    np.testing.assert_allclose(atoms[..., 0], [[0, 1, 2] / np.sqrt(5), [3, 4, 5] / np.sqrt(50)])


def test_band_gains_give_unit_rms_and_silent_windows_are_omitted():
    frames = np.random.default_rng(0).random((50, 4)) * [1, 2, 5, 30]
    scaled = frames * compute_band_gains([frames[:20], frames[20:]])
    np.testing.assert_allclose(np.mean(scaled**2, axis=0), 1, rtol=1e-5)
    frames[10:30] = 0
    assert len(extract_atoms(frames, np.array([0, 12, 20, 40]), span=5)) == 2


def test_sparse_reconstruction_with_residuals_equals_dense_reconstruction():
    rng = np.random.default_rng(0)
    activations, speaker_residuals = (
        (rng.random(shape) * (rng.random(shape) < 0.3)).astype("f4") for shape in [(9, 5), (5, 12)]
    )
    shared_mapping = rng.normal(size=(5, 3, 4))
    evidence = reconstruct_spectrogram(sparse.csr_array(activations), shared_mapping)
    add_speaker_residuals(
        evidence, sparse.csr_array(activations), sparse.csr_array(speaker_residuals)
    )
    expected = reconstruct_spectrogram(
        activations, shared_mapping + speaker_residuals.reshape(5, 3, 4)
    )
    np.testing.assert_allclose(evidence, expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(windows, 4\), got \(9, 5\)"):
        reconstruct_spectrogram(sparse.csr_array(activations), shared_mapping[:4])


def test_sda_shrinkage_decreases_with_the_utterance_count():
    ann, bob = np.random.default_rng(0).gamma(0.2, size=(2, 90, 40))
    bases = Bases.fit([ann, bob], [np.arange(90) // 9] * 2, ["ann", "bob"], mel=mel_bank(8000))
    activations = list(map(System(bases, "ms-group").factorise, (ann, bob)))
    weights = [
        Identifier.fit(activations * n, ["ann", "bob"] * n).shrinkage for n in (24, 100, 200)
    ]
    assert weights == [0.75, 0.75, 0.375]


def test_rows_sda_use_the_plain_form_and_ignore_the_other_forms_settings(experiment, tmp_path):
    for row, system in ("sda", "ms-group"), ("sda-l1", "ms-l1"):
        identifier = Identifier.load(experiment.models / f"sid-{row}.npz")
        assert (identifier.form, identifier.metadata.system) == ("plain", system)
    activations = experiment.cache / "chime/train/activations-ms-l1.npz"
    output = tmp_path / "sid.npz"
    for arguments in ["--plain", "--set", "sid.power=2"], ["--set", "sid.form=plain"]:
        # --set replaces the overrides of run_cli, so the experiment's nonzeros must be repeated.
        run_cli("train-sid", activations, *arguments, "--set", "sid.nonzeros=20", "-o", output)
        np.testing.assert_array_equal(Artefact(output)["means"], identifier.atom_discriminant.means)
