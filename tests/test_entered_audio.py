"""External audio: whether it belongs to the test set, and the order and timing of its sources."""

from functools import cache
from pathlib import Path

import numpy as np
import pesq
import pytest
import soundfile
from conftest import run_cli, run_cli_expecting_error
from scipy.signal import istft, lfilter, stft

from chimesep import Grammar
from chimesep.corpus.manifest import Utterance, serialise_utterances
from chimesep.corpus.mixing import load_mixtures
from chimesep.corpus.references import serialise_references
from chimesep.models import traits
from chimesep.pipeline.results.outcomes import score_artefact
from chimesep.scoring.quality import compute_pesq
from chimesep.store.artefact import Artefact, pack_records, write_artefact
from chimesep.store.audio import Clip, read_audio

RATE = 8000
ITEM_COUNT = 4
SAMPLE_COUNT = 2 * RATE
SPEECH_PATHS = sorted((Path(__file__).parent.parent / "stages/demo").glob("*.ogg"))


@cache
def read_speech(speaker_index, item_index):
    clip = Clip(str(SPEECH_PATHS[speaker_index]), 2 * item_index, 2 * item_index + 2)
    speech = read_audio(clip, RATE)[:, 0]
    return 0.05 * speech / speech.std()


def generate_noise(seed):
    """Return low-pass noise with a varying level, as loud as the speech."""
    rng = np.random.default_rng(seed)
    noise = lfilter([1], [1, -0.7], rng.normal(size=SAMPLE_COUNT))
    noise *= np.repeat(rng.uniform(0.3, 1, 8), SAMPLE_COUNT // 8)
    return 0.05 * noise / noise.std()


def subtract_spectrum(signal, factor):
    spectra = stft(signal)[2]
    noise = np.quantile(abs(spectra), 0.3, axis=-1, keepdims=True)
    return istft(spectra * np.maximum(1 - factor * noise / (abs(spectra) + 1e-12), 0))[1]


def randomise_phase(signal):
    spectra = stft(signal)[2]
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, spectra.shape)
    return istft(abs(spectra) * np.exp(1j * phases))[1]


def write_signal(path, signal):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, signal, RATE, "FLOAT" if path.suffix == ".wav" else None)
    return Clip(str(path))


def write_manifest(path, utterances, **arrays):
    grammar = Grammar.parse({"slots": [{"words": ["go"]}]})
    write_artefact(
        path,
        "manifest",
        {"utterances": serialise_utterances(utterances), **arrays},
        traits={traits.RATE: RATE, traits.GRAMMAR: grammar.to_json()},
        info={"name": "toy", "set": "test", "notes": []},
    )
    return path


def prepare_quality_command(directory, enhance, first_seed=0):
    """Write a test set, and the output of `enhance` on the noise that `first_seed` selects."""
    utterances, sources = [], []
    for index in range(ITEM_COUNT):
        speech = read_speech(0, index)
        clip = write_signal(directory / f"noisy/{index}.wav", speech + generate_noise(index))
        utterances.append(Utterance(f"u{index}", "ann", ("go",), clip, "0dB"))
        clip = write_signal(directory / f"clean/{index}.wav", speech)
        sources.append(utterances[-1]._replace(clip=clip))
        output = enhance(speech + generate_noise(first_seed + index), speech)
        write_signal(directory / f"mine/0dB/u{index}.wav", output)
    references = serialise_references(sources, [1.0] * ITEM_COUNT)
    truth = write_manifest(directory / "test.npz", utterances, **references)
    return "quality", truth, directory / "mine", "-o", directory / "quality.npz"


ENHANCERS = {
    "copy": lambda noisy, _: noisy,
    "delayed": lambda noisy, _: -0.1 * np.pad(lfilter([1, -0.9], 1, noisy), (900, 0)),
    "subtraction": lambda noisy, _: subtract_spectrum(noisy, 1.5),
}
EXTREME_ENHANCERS = {
    "strong subtraction": lambda noisy, _: subtract_spectrum(noisy, 6),
    "vocoder": lambda noisy, _: randomise_phase(noisy),
    "oracle": lambda _, speech: speech,
    "filtered oracle": lambda _, speech: lfilter([1, -0.97], 1, speech),
    "comfort noise": lambda _, speech: speech + 0.1 * generate_noise(99),
}


@pytest.fixture
def without_pesq(monkeypatch):
    monkeypatch.setattr("chimesep.scoring.quality.find_spec", lambda _: None)


@pytest.mark.usefixtures("without_pesq")
@pytest.mark.parametrize("name", ENHANCERS | EXTREME_ENHANCERS)
def test_valid_enhancers_are_accepted(tmp_path, name):
    run_cli(*prepare_quality_command(tmp_path, (ENHANCERS | EXTREME_ENHANCERS)[name]))


@pytest.mark.parametrize("name", ENHANCERS)
def test_enhanced_audio_of_another_noise_is_rejected(tmp_path, name):
    command = prepare_quality_command(tmp_path, ENHANCERS[name], first_seed=10)
    assert "mine holds outputs for another test set" in run_cli_expecting_error(*command)


@pytest.mark.usefixtures("without_pesq")
def test_a_silent_file_is_named_above_the_table(tmp_path):
    command = prepare_quality_command(tmp_path, ENHANCERS["copy"])
    write_signal(tmp_path / "mine/0dB/u2.wav", np.zeros(SAMPLE_COUNT))
    run_cli(*command)
    tables = run_cli("score", command[1], f"quality:mine={command[-1]}", "-o", tmp_path / "q.csv")
    assert "zero in 1 of its 4 files, which lowers its scores: 0dB/u2.wav." in tables


def prepare_mixtures_command(directory, mix=np.add, suffix=".wav"):
    """Write mixtures of ann, in s1/, and bob, in s2/."""
    for index in range(ITEM_COUNT):
        sources = read_speech(0, index), read_speech(1, index)
        write_signal(directory / f"set/mix/m{index}{suffix}", mix(*sources))
        write_sources(directory / "set", index, sources)
    (directory / "set/talkers.txt").write_text(
        "".join(f"m{i} ann bob\n" for i in range(ITEM_COUNT))
    )
    clip = Clip(str(SPEECH_PATHS[0]))
    utterances = [Utterance(speaker, speaker, ("go",), clip) for speaker in ("ann", "bob")]
    manifest = write_manifest(directory / "train.npz", utterances)
    return "list-mixtures", manifest, directory / "set", "-o", directory / "mixtures.npz"


def write_sources(directory, index, signals):
    for name, signal in zip(("s1", "s2"), signals, strict=True):
        write_signal(directory / f"{name}/m{index}.wav", signal)


@pytest.mark.parametrize(
    ("mix", "suffix"),
    [
        (lambda first, second: first + second + 2 * generate_noise(0), ".wav"),
        (lambda first, second: 0.03 * first + second, ".flac"),
        (np.add, ".ogg"),
        (np.add, ".mp3"),
    ],
)
def test_noisy_unbalanced_and_coded_mixtures_are_accepted(tmp_path, mix, suffix):
    run_cli(*prepare_mixtures_command(tmp_path, mix, suffix))


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda source: source[RATE // 10 :], "is 100.0 ms ahead of its mixture"),
        (lambda source: np.pad(source, (40, 0))[:-40], "is 5.0 ms behind its mixture"),
        (lambda _: read_speech(0, 3), "is not in its mixture"),
        (lambda _: read_speech(1, 1), "is a copy of"),
        (np.zeros_like, "is not in its mixture"),
    ],
)
def test_sources_that_are_not_in_their_mixture_are_rejected(tmp_path, corrupt, expected):
    command = prepare_mixtures_command(tmp_path)
    write_signal(tmp_path / "set/s1/m1.wav", corrupt(read_speech(0, 1)))
    message = run_cli_expecting_error(*command)
    assert f"s1/m1.wav {expected}" in message
    assert "m0.wav" not in message


def score_ideal_separation(directory, info=None, **settings):
    """Return the ratios of a separator that outputs each named speaker at an SIR of 20 dB."""
    mixtures = Artefact(directory / "mixtures.npz")
    records = []
    for index, mixture in enumerate(load_mixtures(mixtures)):
        voices = {"ann": read_speech(0, index), "bob": read_speech(1, index)}
        signals = np.column_stack([voices[speaker] for speaker in mixture.speakers])
        signals = signals + 0.1 * signals[:, ::-1] + 0.01 * generate_noise(index)[:, None]
        records.append({"signals": signals, "pruned": np.array([0.99])})
    write_artefact(
        directory / "separated.npz",
        "separation",
        pack_records(records),
        info={"mixtures": mixtures.digest, "notes": [], **(info or {})},
        settings=settings,
    )
    run_cli("bss-eval", mixtures.path, directory / "separated.npz", "-o", directory / "ratios.npz")
    return Artefact(directory / "ratios.npz")


def test_order_of_the_speakers_in_talkers_txt_has_no_effect(tmp_path):
    command = prepare_mixtures_command(tmp_path)
    run_cli(*command)
    expected = score_ideal_separation(tmp_path)["sdr"]
    assert expected == pytest.approx(20, abs=0.5)
    (tmp_path / "set/talkers.txt").write_text("m0 bob ann\nm1 ann bob\nm2 bob ann\nm3 bob ann\n")
    run_cli(*command)
    assert {m.speakers for m in load_mixtures(Artefact(command[-1]))} == {("ann", "bob")}
    assert score_ideal_separation(tmp_path)["sdr"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"grammar": True, "blind": False}, [99] * ITEM_COUNT),
        ({"grammar": True, "blind": True}, []),
        ({"grammar": False, "blind": False}, []),
        ({"grammar": True, "blind": False, "language_model": "word-loop"}, []),
    ],
)
def test_pruning_is_scored_only_with_the_grammar_and_true_speakers(tmp_path, settings, expected):
    run_cli(*prepare_mixtures_command(tmp_path))
    ratios = score_ideal_separation(tmp_path, {"search": "beam"}, **settings)
    assert ratios.info["search"] == "beam"
    outcomes, _ = score_artefact(
        ("separation", "nfhmm"), Artefact(tmp_path / "mixtures.npz"), ratios
    )
    assert [o.points for o in outcomes if o.metric == "pruned"] == pytest.approx(expected)


def test_separated_audio_must_belong_to_the_mixtures(tmp_path):
    def get_sources(index):
        return np.array([read_speech(0, index), read_speech(1, index)])

    def write_outputs(separate):
        for index in range(ITEM_COUNT):
            write_sources(tmp_path / "mine", index, separate(index))

    run_cli(*prepare_mixtures_command(tmp_path, lambda a, b: a + b + generate_noise(0)))
    command = "bss-eval", tmp_path / "mixtures.npz", tmp_path / "mine", "-o", tmp_path / "r.npz"
    for separate in (
        get_sources,
        lambda index: map(randomise_phase, get_sources(index)),
        lambda index: get_sources(index) + generate_noise(0),
    ):
        write_outputs(separate)
        run_cli(*command)
    for separate, expected in (
        (lambda index: get_sources((index + 1) % ITEM_COUNT), "resemble neither"),
        (lambda index: get_sources(index) + generate_noise(1), "noise is unrelated"),
        (lambda index: get_sources(index) * [[1], [index != 2]], "s2/m2.wav is silent"),
    ):
        write_outputs(separate)
        assert expected in run_cli_expecting_error(*command)


def test_pesq_of_a_long_signal_with_many_pauses_is_that_of_an_excerpt():
    speech = read_speech(0, 0)
    start = min(int(np.abs(speech).argmax()), SAMPLE_COUNT - 2400)
    clean = np.tile(np.pad(speech[start : start + 2400], (0, 3200)), 100)  # 70 s, 100 utterances
    noisy = clean + np.random.default_rng(0).normal(0, 0.003, len(clean))
    expected = pesq.pesq(RATE, clean[: 14 * RATE], noisy[: 14 * RATE], "nb")
    assert compute_pesq(clean, noisy, RATE) == pytest.approx(expected, abs=0.1)
    assert compute_pesq(clean[: 14 * RATE], noisy[: 14 * RATE], RATE) == expected
