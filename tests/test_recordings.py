"""The commands for audio files, with trained models."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import toy
from conftest import run_cli, run_cli_expecting_error
from scipy.signal import resample_poly
from test_finder import read_signal

from chimesep.corpus.scenes import Room, convolve_rir
from chimesep.models.recogniser import Recogniser
from chimesep.models.traits import load_artefact_grammar
from chimesep.pipeline.inputs import load_utterances
from chimesep.store.artefact import Artefact

WORDS = ["on", "1", "yes"]
OTHER_WORDS = ["no", "yes", "on"]


def synthesise_utterance(words=WORDS, speaker="ann", seed=5):
    rng = np.random.default_rng(seed)
    return toy.synthesise_sentence(words, toy.SPEAKERS[speaker][1], rng)[:, None]


def synthesise_two_talkers():
    sentences = synthesise_utterance(), synthesise_utterance(OTHER_WORDS, "../c$d", seed=6)
    # The pause has the sentences' noise floor. Digital silence would not count as a pause.
    pause = np.random.default_rng(0).normal(0, 2e-4, (9000, 1))
    return [np.vstack([x, pause[len(x) :]]) for x in sentences]


def add_reverberation(signal):
    return convolve_rir(signal, Room.generate(toy.RATE, 0).target_response)


def pad_with_noise(signal, noise_level):
    signal = np.pad(signal, [(toy.RATE, 2 * toy.RATE), (0, 0)])
    return signal + np.random.default_rng(0).normal(0, noise_level, signal.shape)


def save_audio(path, signal, rate=toy.RATE, encoding="FLOAT"):
    soundfile.write(path, resample_poly(signal, rate, toy.RATE), rate, encoding)
    return path


def run_cli_rows(*arguments):
    return [line.split("\t") for line in run_cli(*arguments).splitlines()]


def compute_snr(reference, estimate):
    return 10 * np.log10(np.sum(reference**2) / np.sum((reference - estimate) ** 2))


VARIANTS = {
    "unchanged": (lambda x: x, toy.RATE, 0),
    "zero-padded": (lambda x: pad_with_noise(x, 0), toy.RATE, 1),
    "noise-padded, quiet, 44.1 kHz": (lambda x: pad_with_noise(x[:, :1], 1e-3) / 300, 44100, 1),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_results_are_invariant_to_padding_level_rate_and_channels(experiment, tmp_path, variant):
    transform, rate, leading_seconds = VARIANTS[variant]
    utterance = synthesise_utterance()
    path = save_audio(tmp_path / "a.wav", transform(add_reverberation(utterance)), rate)
    ranking = run_cli_rows("sid", path, "-m", experiment.models)
    assert (len(ranking), ranking[0][1:3]) == (4, ["1", "ann"])
    words = run_cli_rows("sc-decode", path, "-m", experiment.models, "-o", tmp_path / "a.TextGrid")
    assert [row[3] for row in words] == WORDS
    assert float(words[0][1]) == pytest.approx(leading_seconds, abs=0.08)
    expected_end = leading_seconds + len(utterance) / toy.RATE
    assert float(words[-1][2]) == pytest.approx(expected_end, abs=0.08)
    assert 'text = "yes"' in (tmp_path / "a.TextGrid").read_text()


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("has_speaker_names", [True, False])
def test_two_talkers_are_identified_and_separated(experiment, tmp_path, variant, has_speaker_names):
    transform, rate, _ = VARIANTS[variant]
    first, second = synthesise_two_talkers()
    path = save_audio(tmp_path / "a.wav", transform(first + second), rate)
    speakers = ["--speakers", "ann", "../c$d"] if has_speaker_names else []
    rows = run_cli_rows(
        "nfhmm-separate", path, "-m", experiment.models, *speakers, "-o", tmp_path / "out"
    )
    assert {row[1]: row[2].split() for row in rows} == {"ann": WORDS, "../c$d": OTHER_WORDS}
    for track_path, speaker, _ in rows:
        assert Path(track_path).parent == tmp_path / "out"
        assert soundfile.info(track_path).frames == soundfile.info(path).frames
        if variant == "unchanged":
            reference = first if speaker == "ann" else second
            assert compute_snr(reference, soundfile.read(track_path)[0][:, None]) > 6


def test_single_talker_gives_one_track(experiment, tmp_path, caplog):
    path = save_audio(tmp_path / "a.wav", pad_with_noise(synthesise_utterance(), 1e-3))
    rows = run_cli_rows("nfhmm-separate", path, "-m", experiment.models, "-o", tmp_path / "out")
    assert [row[1:] for row in rows] == [["ann", " ".join(WORDS)]]
    assert "has one talker" in caplog.text


@pytest.mark.parametrize("has_noise_file", [False, True])
def test_long_recording_is_enhanced_in_the_input_format(experiment, tmp_path, has_noise_file):
    # The toy words have one formant each, and in noise the speech finder removes some as beeps.
    sentences = [resample_poly(read_signal("john", i)[:20000, None], 1, 2) for i in range(1, 8)]
    clean = np.vstack([pad_with_noise(add_reverberation(0.05 * x / x.std()), 0) for x in sentences])
    noise = np.random.default_rng(0).normal(0, 0.03, (2, *clean.shape))
    path = save_audio(tmp_path / "a.flac", clean + noise[0], 11025, "PCM_24")
    options = ["--noise", save_audio(tmp_path / "noise.wav", noise[1])] if has_noise_file else []
    run_cli("enhance", path, "-m", experiment.models, *options, "-o", tmp_path / "b.flac")
    input_info, output_info = soundfile.info(path), soundfile.info(tmp_path / "b.flac")
    assert input_info.duration > 25
    for name in "samplerate", "frames", "channels", "subtype":
        assert getattr(output_info, name) == getattr(input_info, name)
    reference = resample_poly(clean, 11025, toy.RATE)
    noisy, enhanced = (soundfile.read(info.name)[0] for info in (input_info, output_info))
    assert compute_snr(reference, enhanced) > compute_snr(reference, noisy) + 6


def test_degenerate_inputs_give_a_result_or_an_error(experiment, tmp_path):
    models = "-m", experiment.models
    output = "-o", tmp_path / "out.wav"
    silent = save_audio(tmp_path / "silent.wav", 0 * synthesise_utterance())
    short = save_audio(tmp_path / "short.wav", synthesise_utterance()[500:501])
    for path in silent, short:
        run_cli("enhance", path, *models, *output)
        result = soundfile.read(output[1])[0]
        assert len(result) == soundfile.info(path).frames
        assert np.isfinite(result).all()
    assert "digital silence" in run_cli_expecting_error("sid", silent, *models)
    assert run_cli("nfhmm-separate", short, *models, "-o", tmp_path) == ""
    assert "also an input" in run_cli_expecting_error("enhance", short, *models, "-o", short)
    same_stem = save_audio(tmp_path / "short.flac", synthesise_utterance(), encoding="PCM_16")
    assert "named short" in run_cli_expecting_error(
        "sc-decode", short, same_stem, *models, "-o", tmp_path
    )
    assert "did you mean ann" in run_cli_expecting_error(
        "enhance", short, *models, "--speaker", "anne", *output
    )
    assert "no audio format" in run_cli_expecting_error(
        "enhance", short, *models, "-o", tmp_path / "out.txt"
    )
    assert "has no sid-ms-group.npz" in run_cli_expecting_error("sid", short, "-m", tmp_path)


def test_models_of_format_version_1_still_work(tmp_path):
    """These files were written by release 0.1.0, and must never be regenerated."""
    models = Path(__file__).parent / "format-1"
    path = save_audio(tmp_path / "a.wav", add_reverberation(synthesise_utterance()))
    assert run_cli_rows("sid", path, "-m", models)[0][2] == "ann"
    assert [row[3] for row in run_cli_rows("sc-decode", path, "-m", models)] == WORDS
    path = save_audio(tmp_path / "b.wav", synthesise_utterance())
    rows = run_cli_rows("nfhmm-separate", path, "-m", models, "-o", tmp_path)
    assert rows[0][1:] == ["ann", "on 1 yes"]
    assert len(Recogniser.load(models / "gmm-mc.npz").gmms) == 3
    assert Artefact(models / "plca/ann.npz", "plca")["dictionary"].shape == (8, 257)
    manifest = Artefact(models / "manifest.npz", "manifest")
    assert all(load_artefact_grammar(manifest).accepts(u.words) for u in load_utterances(manifest))


def test_tuned_models_of_format_version_1_still_work(tmp_path):
    options = "-m", Path(__file__).parent / "format-1", "--preset", "tuned"
    path = save_audio(
        tmp_path / "a.wav", pad_with_noise(add_reverberation(synthesise_utterance()), 3e-3)
    )
    assert [row[3] for row in run_cli_rows("sc-decode", path, *options)] == WORDS
    first, second = synthesise_two_talkers()
    path = save_audio(tmp_path / "b.wav", first + second)
    speakers = "--speakers", "ann", "../c$d"
    track_path = run_cli_rows("nfhmm-separate", path, *options, *speakers, "-o", tmp_path)[0][0]
    assert compute_snr(first, soundfile.read(track_path, always_2d=True)[0]) > 6
