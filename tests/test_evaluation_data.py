"""The tables recordings and voices use only held-out speech, and name each item's speakers."""

import shutil
from itertools import combinations, product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import toy
from conftest import run_cli

from chimesep.corpus.manifest import (
    Utterance,
    collect_audio_paths,
    deserialise_utterances,
    make_noise_utterance,
    serialise_utterances,
)
from chimesep.models.traits import RATE
from chimesep.pipeline.inputs import load_utterances, read_duration
from chimesep.pipeline.recordings import try_recordings, try_voices
from chimesep.scoring.statistics import load_outcomes
from chimesep.store.artefact import Artefact, write_artefact
from chimesep.store.audio import Clip

FORMAT_1 = Path(__file__).parent / "format-1"


def write_audio_file(path, signal):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, signal, toy.RATE)
    return Clip(str(path))


def write_speakers(directory, durations):
    """Write two speakers' recordings, with the given durations in seconds."""
    for speaker, (index, seconds) in product(("ann", "bob"), enumerate(durations)):
        write_audio_file(directory / f"{speaker}/{index}.wav", np.zeros(int(seconds * toy.RATE)))
    return directory


def pick_voices(directory):
    """Return the test excerpts, the development excerpts, the enrolment and the notes of ann."""
    manifests = []
    for split in "test", "devel":
        path = directory.with_name(f"{split}.npz")
        run_cli("pick-voices", directory, "--split", split, "-o", path)
        manifests.append(Artefact(path))
    test, devel = manifests
    np.testing.assert_array_equal(test["enrolment"], devel["enrolment"])
    sets = load_utterances(test), load_utterances(devel), deserialise_utterances(test["enrolment"])
    sets = [[u for u in utterances if u.speaker == "ann"] for utterances in sets]
    return *sets, test.info["notes"]


@pytest.mark.parametrize(
    ("durations", "min_enrolment_seconds"),
    [
        (np.linspace(20, 30, 10), 150),
        ([10] * 12, 60),
        ([3] * 12 + [60, 60], 36),
        ([30, 200, 30], 200),
    ],
)
def test_test_devel_and_enrolment_speech_come_from_disjoint_recordings(
    tmp_path, durations, min_enrolment_seconds
):
    test, devel, enrolment, notes = pick_voices(write_speakers(tmp_path / "speech", durations))
    for first, second in combinations([test, devel, enrolment], 2):
        assert not collect_audio_paths(first) & collect_audio_paths(second)
    assert list(map(read_duration, test + devel)) == [4] * 12
    assert sum(map(read_duration, enrolment)) >= min_enrolment_seconds
    assert not notes


@pytest.mark.parametrize("durations", [[120], [60, 60], [100, 8, 8]])
def test_too_few_recordings_give_separated_parts_and_a_note(tmp_path, durations):
    test, devel, enrolment, notes = pick_voices(write_speakers(tmp_path / "speech", durations))
    for first_set, second_set in combinations([test, devel, enrolment], 2):
        for first, second in product(first_set, second_set):
            earlier, later = sorted([first.clip, second.clip])
            assert earlier.path != later.path or later.start - earlier.stop >= 10
    assert len(test) == len(devel) == 6
    assert sum(map(read_duration, enrolment)) >= 30
    assert "Too few recordings of ann, bob" in notes[0]


def test_plca_size_selection_and_both_methods_get_all_the_enrolment_speech(tmp_path, monkeypatch):
    sizing_seconds, enrolment_seconds = [], []
    rate = try_voices.FRONT_END.stft.rate

    def record_sizing_speech(options, segments, *_):
        sizing_seconds.append(sum(map(len, segments["ann"])) / rate)
        return options

    def record_enrolment(_, item):
        enrolment_seconds.append(len(item[1]) / rate)

    monkeypatch.setattr(try_voices, "select_component_count", record_sizing_speech)
    evaluator = try_voices._EnrolmentEvaluator
    monkeypatch.setattr(evaluator, "enrol_speaker", record_enrolment)
    for method in "score_separation", "score_identification":
        monkeypatch.setattr(evaluator, method, lambda *_, **__: [])
    pick_voices(write_speakers(tmp_path / "speech", [22] * 10))
    write_audio_file(tmp_path / "noise/rain.wav", np.full(toy.RATE, 0.1))
    (tmp_path / "noise/corpus.yaml").write_text("name: Weather\ncredit: By Ann, CC0.")
    output = tmp_path / "outcomes.npz"
    run_cli("try-voices", tmp_path / "test.npz", "--noise", tmp_path / "noise", "-o", output)
    # The enrolment has 132 s, so 2 minutes replace the default 5.
    assert sizing_seconds == enrolment_seconds[::2] == [30, 60, 120]
    assert Artefact(output).info["notes"][:2] == ["Noise: Weather.", "By Ann, CC0."]


@pytest.fixture
def noisy_corpus(tmp_path):
    """Write the manifests of a noisy corpus with clean references and noise context."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 0.01, 4 * toy.RATE)
    context = write_audio_file(tmp_path / "embedded.wav", noise)._replace(stop=4)
    background = write_audio_file(tmp_path / "background.wav", noise)._replace(stop=4)
    sets = {"background": [make_noise_utterance(background, "noise")], "test": [], "train": []}
    for name in "a", "b":
        words = ("yes", "no")
        speech = toy.synthesise_sentence(words, 230, rng)
        clip = write_audio_file(tmp_path / f"train/{name}.wav", speech)
        sets["train"].append(Utterance(f"train-{name}", "ann", words, clip))
        write_audio_file(tmp_path / f"test/clean/{name}.wav", speech)
        for condition in "6dB", "0dB":
            noisy = speech + noise[: len(speech)]
            clip = write_audio_file(tmp_path / f"test/{condition}/{name}.wav", noisy)
            sets["test"].append(Utterance(name, "ann", words, clip, condition, context=(context,)))
    for set_name, utterances in sets.items():
        write_artefact(
            tmp_path / f"{set_name}.npz",
            "manifest",
            {"utterances": serialise_utterances(utterances)},
            traits={RATE: toy.RATE},
            info={"set": set_name, "noisy_corpus": True, "name": "toy", "notes": []},
        )
    return SimpleNamespace(directory=tmp_path, context=context)


def run_try_recordings(directory):
    output = directory / "recordings.npz"
    run_cli("try-recordings", directory / "test.npz", "-m", FORMAT_1, "-o", output)
    return Artefact(output)


def test_recordings_of_a_noisy_corpus_use_its_test_speech_and_noise(noisy_corpus, monkeypatch):
    speech_paths, noise_clips = [], set()
    simulate_recording = try_recordings._simulate_recording

    def record_sources(utterances, clips, rate):
        speech_paths.append(sorted(utterance.clip.path for utterance in utterances))
        noise_clips.update(clips)
        return simulate_recording(utterances, clips, rate)

    monkeypatch.setattr(try_recordings, "_simulate_recording", record_sources)
    monkeypatch.setattr(try_recordings, "SNRS_DB", (30,))
    result = run_try_recordings(noisy_corpus.directory)
    references = sorted(map(str, (noisy_corpus.directory / "test/clean").iterdir()))
    assert speech_paths == [references] * 2
    assert noise_clips == {noisy_corpus.context}
    assert {outcome.item for outcome in load_outcomes(result)} == {"a", "b"}
    assert result.info["item_speakers"] == {"a": ["ann"], "b": ["ann"]}


def test_recordings_are_omitted_with_a_note_without_clean_test_speech(noisy_corpus):
    shutil.rmtree(noisy_corpus.directory / "test/clean")
    result = run_try_recordings(noisy_corpus.directory)
    assert not load_outcomes(result)
    assert "lacks the clean speech" in result.info["notes"][0]
