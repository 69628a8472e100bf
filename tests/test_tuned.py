"""The methods of PRESET=tuned, and the evaluations that extend the papers."""

import numpy as np
import pytest
import soundfile
import toy
from conftest import read_scores, run_cli, run_target
from scipy.spatial.distance import cdist
from test_recordings import (
    WORDS,
    add_reverberation,
    compute_snr,
    pad_with_noise,
    run_cli_rows,
    save_audio,
    synthesise_two_talkers,
    synthesise_utterance,
)

from chimesep.corpus import synthetic
from chimesep.corpus.scenes import convolve_rir
from chimesep.dsp.levels import compute_rms
from chimesep.dsp.masks import apply_consistent_wiener_filter, apply_ratio_masks
from chimesep.dsp.stft import Stft
from chimesep.models.model import run_without_checkpoint
from chimesep.neural import patch_network
from chimesep.settings import Network, Refine
from chimesep.store.config import load_settings
from chimesep.tuned import refinement
from chimesep.tuned.augmentation import CleanSentence, ExampleGenerator
from chimesep.tuned.beamformer import (
    Beamformer,
    apply_beamformer,
    compute_spatial_covariance,
    estimate_steering_vector,
    make_beamformer_stft,
)
from chimesep.tuned.ensemble import Ensemble
from chimesep.tuned.speaker_network import SpeakerNetwork, make_speaker_mel_bank

RATE = 8000
DILATIONS = (1, 3)
CHANNEL_MATRICES = {"equal channels": [[1, 1], [0, 0]], "silent channel": [[1, 0], [0, 0]]}


def simulate_point_source(degrees, rng, seconds):
    """Return stereo noise. The reverberation of each direction is independent of all others."""
    rir = synthetic.generate_rir(degrees, RATE, np.random.default_rng(degrees))
    return convolve_rir(rng.normal(size=(seconds * RATE, 1)), rir).astype("f4")


def measure_beamformer(speech, noise, snr_db):
    """Return the SNR improvement and the gain of the speech, both in dB."""
    training_speech = simulate_point_source(0, np.random.default_rng(0), 20)
    covariance = compute_spatial_covariance(make_beamformer_stft(RATE)(training_speech))
    steering_vector = estimate_steering_vector(covariance)
    options = load_settings().beamformer
    beamformer = Beamformer(steering_vector, RATE, options.loading, options.utterance_weight)
    noise = noise * compute_rms(speech) / compute_rms(noise) * 10 ** (-snr_db / 20)
    mixed_noise, context_noise = np.split(noise, 2)
    weights = beamformer.compute_weights(speech + mixed_noise, [context_noise])
    speech_gain, noise_gain = (
        compute_rms(apply_beamformer(signal, weights, RATE)) / compute_rms(signal)
        for signal in (speech, mixed_noise)
    )
    return 20 * np.log10(speech_gain / noise_gain), 20 * np.log10(speech_gain)


@pytest.mark.parametrize("snr_db", [-6, 9])
@pytest.mark.parametrize(
    ("case", "min_improvement_db"),
    [
        ("lateral noise", 5),
        ("equal channels", -0.01),
        ("silent channel", -0.01),
        ("diffuse noise", 2),
        ("same direction", -0.5),
        ("moved talker", 3),
    ],
)
def test_beamformer_improves_or_preserves_the_snr(case, min_improvement_db, snr_db):
    rng = np.random.default_rng(1)
    speech = simulate_point_source(15 if case == "moved talker" else 0, rng, 2)
    noise = simulate_point_source(0 if case == "same direction" else 60, rng, 4)
    if case == "diffuse noise":
        noise = rng.normal(size=noise.shape).astype("f4")
    matrix = np.array(CHANNEL_MATRICES.get(case, np.eye(2)), "f4")
    improvement_db, speech_gain_db = measure_beamformer(speech @ matrix, noise @ matrix, snr_db)
    assert improvement_db > min_improvement_db
    assert speech_gain_db > -3  # over half of the power, even if the talker has moved


def make_random_network(rng):
    """Return the weights of a small network, and an input of seven rows."""
    initial_weights = patch_network.init_weights(12, 2, 3, 4, DILATIONS, rng)
    weights = {name: rng.normal(0, 0.5, array.shape) for name, array in initial_weights.items()}
    return weights, patch_network.NetworkInput(rng.normal(size=(7, 5, 12)), rng.random((7, 2)))


def test_network_matches_a_reference_implementation():
    weights, inputs = make_random_network(np.random.default_rng(0))

    def apply_layer(values, weight_name, bias_name):
        return values @ weights[weight_name] + weights[bias_name]

    def normalise_rms(values):
        return values / np.sqrt(np.mean(values**2) + 1e-5)

    hidden = []
    for context, speaker in zip(*inputs, strict=True):
        patch_units = [
            context[:, 4 * index : 4 * index + 8].ravel() @ weights["patch"][index]
            + weights["patch_bias"][index, 0]
            for index in range(2)
        ]
        layer_input = np.append(np.maximum(patch_units, 0), speaker)
        hidden.append(apply_layer(layer_input, "input", "input_bias"))
    for depth, dilation in enumerate(DILATIONS):
        normalised = dict(enumerate(map(normalise_rms, hidden)))
        for row in normalised:
            taps = [normalised.get(row + tap * dilation, np.zeros(4)) for tap in (-1, 0, 1)]
            units = apply_layer(np.concatenate(taps), f"spread_{depth}", f"bias_{depth}")
            hidden[row] = hidden[row] + np.maximum(units, 0) @ weights[f"merge_{depth}"]
    odds = np.exp([apply_layer(normalise_rms(row), "output", "output_bias") for row in hidden])
    posteriors = np.exp(patch_network.compute_log_posteriors(weights, DILATIONS, inputs))
    np.testing.assert_allclose(posteriors, odds / odds.sum(axis=1, keepdims=True))


def test_network_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights, inputs = make_random_network(rng)
    labels = rng.integers(3, size=7)
    loss_weights = rng.random(7)

    def compute_loss():
        log_posteriors = patch_network.compute_log_posteriors(weights, DILATIONS, inputs)
        return -log_posteriors[range(7), labels] @ loss_weights

    gradients = patch_network.compute_gradients(weights, DILATIONS, inputs, labels, loss_weights)
    for name, array in weights.items():
        for index in np.ndindex(array.shape):
            previous_loss = compute_loss()
            array[index] += 1e-7
            expected = (compute_loss() - previous_loss) / 1e-7
            assert gradients[name][index] == pytest.approx(expected, abs=1e-4), name


@pytest.mark.parametrize("frame_count", [94, 95, 96])
def test_ensemble_labels_every_frame_without_a_time_shift(frame_count):
    rng = np.random.default_rng(0)
    spectra = rng.gamma(0.3, 1, (4, 16)).astype("f4")
    test_labels, *training_labels = [np.repeat(rng.permutation(4), 24) for _ in range(21)]
    sentences = [
        CleanSentence(spectra[labels], labels, 0, [24, 48, 72]) for labels in training_labels
    ]
    examples = ExampleGenerator(sentences, rng.random((500, 16), "f4"), speech_as_noise=False)
    options = Network(width=16, members=1, steps=80)
    ensemble = Ensemble.fit(
        examples, (1, 2), np.ones(16, "f4"), options, map, run_without_checkpoint
    )
    expected = test_labels[:frame_count]
    log_likelihoods = ensemble.compute_log_likelihoods(spectra[expected])
    assert log_likelihoods.argmax(axis=1).tolist() == expected.tolist()


def test_examples_splice_words_of_one_speaker_and_balance_the_labels():
    def make_sentence(words, speaker_index):
        labels = np.repeat(words, 30)
        return CleanSentence(np.ones((len(labels), 8)), labels, speaker_index, [30, 60])

    transcripts = [([0, 0, 1], 0), ([0, 0, 2], 0), ([3, 0, 0], 0), ([4, 4, 4], 1)]
    sentences = [make_sentence(words, speaker_index) for words, speaker_index in transcripts]
    examples = ExampleGenerator(sentences, np.ones((50, 8)), speech_as_noise=True)
    rng = np.random.default_rng(0)
    assert any({3, 1} <= set(examples.draw_example(rng)[1]) for _ in range(100))
    inputs, labels, loss_weights = examples.draw_batch(45_000, np.ones(8, "f4"), rng)
    np.testing.assert_equal(inputs.speakers.argmax(axis=1), labels == 4)
    np.testing.assert_allclose(np.bincount(labels, loss_weights), examples.priors, atol=0.03)
    np.testing.assert_allclose(examples.priors, 0.2)


def test_speaker_network_identifies_speakers_by_pitch_alone(tmp_path):
    rng = np.random.default_rng(0)
    mel = make_speaker_mel_bank(RATE)
    pitches_hz = {"ann": 110, "bob": 122}

    def synthesise_speech(speaker):
        words = rng.choice(list(toy.FORMANTS), 3)
        return toy.synthesise_sentence(words, pitches_hz[speaker], rng)[:, None]

    speakers = [*pitches_hz] * 10
    noise = mel(rng.normal(size=(40000, 1)))
    SpeakerNetwork.fit(
        [mel(synthesise_speech(speaker)) for speaker in speakers],
        speakers,
        noise=noise,
        rate=RATE,
        options=Network(width=16, members=1, steps=300),
    ).save(tmp_path / "a.npz")
    network = SpeakerNetwork.load(tmp_path / "a.npz")
    for speaker in speakers:
        clean = synthesise_speech(speaker)
        noisy = clean + rng.normal(0, clean.std(), clean.shape)
        assert network.speakers[network.compute_scores(noisy).argmax()] == speaker


def build_exemplar_index(frames):
    axes = refinement.compute_principal_axes(frames)
    return refinement.ExemplarIndex(frames, axes, refinement.project_frames(frames, axes))


def test_exemplar_search_matches_a_brute_force_search():
    frames, queries = np.split(np.random.default_rng(0).gamma(0.5, 1, (300, 20)).astype("f4"), 2)
    query_vectors, frame_vectors = (
        refinement.stack_context(spectra, np.arange(150), refinement.SEARCH_OFFSETS)
        ** refinement.COMPRESSION_EXPONENT
        for spectra in (queries, frames)
    )
    expected = np.argsort(cdist(query_vectors, frame_vectors, "cosine"))[:, :3]
    neighbours = build_exemplar_index(frames).find_nearest(queries, 3)
    np.testing.assert_equal(np.sort(neighbours), np.sort(expected))


def test_refinement_recovers_training_frames_from_estimates_with_crosstalk():
    speech = np.random.default_rng(0).gamma(0.2, 1, (2, 200, 90)).astype("f4")
    sources = np.stack([speech[0, 90:121], 2 * speech[1, 10:41]])
    sources[:, 26:] = 0
    estimates = 0.7 * sources + 0.3 * sources[::-1]
    options = Refine(rounds=1, neighbours=5, iterations=40, sparsity=0.02)
    talkers = list(map(build_exemplar_index, speech))
    refined = refinement.refine_estimates(sources.sum(axis=0), estimates, talkers, options)
    np.testing.assert_allclose(refined[:, 4:22], sources[:, 4:22], rtol=0.05, atol=0.01)
    assert not refined[:, 26:].any()


def test_consistent_wiener_filter_beats_the_wiener_mask():
    stft = Stft(RATE, 64, 16)
    sources = np.hstack([synthesise_utterance()[:4000], synthesise_utterance(seed=1)[400:4400]])
    mixture = sources.sum(axis=1, keepdims=True)
    magnitudes = np.abs(stft(sources)).swapaxes(0, 1)
    masked = np.hstack(apply_ratio_masks(stft, mixture, *magnitudes**2))
    consistent = np.hstack(apply_consistent_wiener_filter(stft, mixture, *magnitudes))
    assert compute_snr(sources, consistent) > compute_snr(sources, masked) + 0.2
    np.testing.assert_allclose(consistent.sum(axis=1), mixture[:, 0], atol=1e-6)


def test_tuned_systems_score_well_on_the_toy_corpus(experiment):
    chime_scores = read_scores(experiment.results / "chime.csv")
    for table in "sid", "enhancement":
        for system in "tuned", "tuned-mono":
            assert chime_scores[table, system, "6dB", "accuracy"] > 80
    ssc_scores = read_scores(experiment.results / "ssc.csv")
    nfhmm_sdr = ssc_scores["separation", "nfhmm", "same-gender", "sdr"]
    assert ssc_scores["separation", "tuned", "same-gender", "sdr"] > nfhmm_sdr


@pytest.mark.parametrize("channel_count", [1, 2])
def test_tuned_preset_processes_audio_files(experiment, tmp_path, channel_count):
    options = "-m", experiment.models, "--preset", "tuned"
    speech = add_reverberation(synthesise_utterance())[:, :channel_count]
    path = save_audio(tmp_path / "a.wav", pad_with_noise(speech, 3e-3))
    assert run_cli_rows("sid", path, *options)[0][2] == "ann"
    word_rows = run_cli_rows("sc-decode", path, *options)
    assert [row[3] for row in word_rows] == WORDS
    assert float(word_rows[0][1]) == pytest.approx(1, abs=0.08)
    run_cli("enhance", path, *options, "-o", tmp_path / "b.wav")
    assert soundfile.read(tmp_path / "b.wav")[0].shape == soundfile.read(path)[0].shape

    target, masker = synthesise_two_talkers()
    path = save_audio(tmp_path / "c.wav", np.tile(target + masker, channel_count))
    track_rows = run_cli_rows("nfhmm-separate", path, *options, "-o", tmp_path)
    paths_by_speaker = {row[1]: row[0] for row in track_rows}
    estimate, _ = soundfile.read(paths_by_speaker["ann"], always_2d=True)
    assert compute_snr(np.tile(target, channel_count), estimate) > 8


def test_blind_separation_identifies_the_speaker_pairs(experiment):
    run_target(experiment.directory, "ssc-blind", *experiment.variables)
    scores = read_scores(experiment.results / "ssc-blind.csv")
    assert scores["pair", "blind", "different-gender", "accuracy"] == 100
    blind_sdr = scores["separation", "blind", "different-gender", "sdr"]
    informed_sdr = scores["separation", "nfhmm", "different-gender", "sdr"]
    assert blind_sdr == pytest.approx(informed_sdr, abs=0.05)


def test_keywords_are_decoded_from_the_talker_who_says_the_cue(tmp_path):
    corpus = toy.write_corpus(tmp_path / "toy", sentences=24, slots=[["yes", "no"], ["on", "1"]])
    (corpus / "grammar.yaml").write_text(
        "slots: [{words: [yes, no]}, {words: [on, 1], keyword: yes}]"
    )
    run_target(
        tmp_path, "ssc-keywords", "GRID=toy", f"SET={toy.QUICK} cue=no held_out=0.3 ratios=3,-3"
    )
    scores = read_scores(tmp_path / "results/toy/ssc-keywords.csv")
    assert {key[2] for key in scores} == {"3dB", "-3dB", "avg"}
    assert len({key[0] for key in scores}) == 3
    assert scores["keywords-different-gender", "nfhmm", "avg", "accuracy"] == 100
