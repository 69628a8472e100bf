"""Isolated words in the Speech Commands layout, concatenated into strings."""

from itertools import product

import numpy as np
import pytest
import soundfile
from conftest import run_cli, run_cli_expecting_error

from chimesep.corpus import speech_commands
from chimesep.corpus.grammar import load_grammar
from chimesep.corpus.isolated import trim_silence
from chimesep.corpus.readers import read_description
from chimesep.corpus.voices import read_speaker_directories
from chimesep.models.traits import load_artefact_grammar
from chimesep.pipeline.inputs import load_utterances
from chimesep.store.artefact import Artefact
from chimesep.store.audio import read_audio_format

RATE = 8000
WORDS = ["no", "on", "up", "zoom in"]


def make_word_signal(rng):
    """Return a word from 0.4 to 0.7 s with an internal gap, and a click long before it."""
    signal = rng.normal(0, 1e-4, RATE)
    signal[3200:5600] = rng.normal(0, 0.1, 2400)
    signal[4000:4800] *= 1e-3
    signal[100] = 0.9
    signal[5599] = 0
    return signal


def write_recordings(root, separator, speaker, words, repetition_count):
    rng = np.random.default_rng(list(speaker.encode()))
    for word in words:
        (root / word).mkdir(parents=True, exist_ok=True)
        for repetition in range(repetition_count):
            path = root / word / f"{speaker}_{separator}_{repetition}.wav"
            soundfile.write(path, make_word_signal(rng), RATE)


@pytest.fixture
def join_arguments(tmp_path):
    """Join one speaker's words into tmp_path/strings, and return the arguments of that command."""
    write_recordings(tmp_path / "words", "NO", "ann", WORDS, 5)
    (tmp_path / "words/spk2gender").write_text("ann f\n")
    arguments = "join-commands", tmp_path / "words", "-o", tmp_path / "strings"
    run_cli(*arguments)
    return arguments


def test_trimming_keeps_the_whole_word_and_a_margin():
    signal = make_word_signal(np.random.default_rng(0))
    assert np.array_equal(trim_silence(signal, RATE), signal[3200 - 240 : 5600 + 240])
    for untrimmable in signal[3200:5600], np.zeros(500), np.ones(1):
        assert np.array_equal(trim_silence(untrimmable, RATE), untrimmable)


@pytest.mark.parametrize(("subdirectory", "separator"), [("dataset", "NO"), ("", "nohash")])
def test_join_commands_writes_a_valid_corpus(subdirectory, separator, tmp_path):
    root = tmp_path / "words"
    for speaker in "ann", "bob", "cy":
        write_recordings(root / subdirectory, separator, speaker, WORDS, 5)
    write_recordings(root / subdirectory, separator, "ann", ["rare"], 5)
    write_recordings(root / subdirectory, separator, "few", WORDS[:2], 2)
    (root / "_background_noise_").mkdir()
    soundfile.write(root / "_background_noise_/tap.wav", np.zeros(RATE), RATE)
    (root / "spk2gender").write_text("ann F\r\nbob m\r\ncy m\r\n")
    (root / "lexicon.txt").write_text("ZOOM IN z u m i n\nup a\n")
    (root / "corpus.yaml").write_text("name: 'Ours: new'\ncredit: By us.")

    strings = speech_commands.plan_word_strings(root).strings
    assignments = [(s.set_name, path) for s in strings for path in s.recordings]
    assert len(assignments) == len({path for _, path in assignments}) == 69
    assert all((name == "test") == path.stem.endswith("4") for name, path in assignments)

    run_cli("join-commands", root, "-o", tmp_path / "strings")
    run_cli("prepare", tmp_path / "strings", "-o", tmp_path / "out")
    manifest = Artefact(tmp_path / "out/test.npz")
    grammar = load_artefact_grammar(manifest)
    utterances = load_utterances(manifest)
    assert (grammar.words, grammar.phones) == (
        ("no", "on", "rare", "up", "zoom-in"),
        (2, 2, 3, 1, 5),
    )
    assert {u.speaker: u.gender for u in utterances} == {"ann": "f", "bob": "m", "cy": "m"}
    assert read_audio_format(utterances[-1].clip.path).seconds == pytest.approx(4 * 0.36, abs=0.05)
    assert all(text in str(manifest.info) for text in ("Ours: new", "By us."))


def test_too_few_repetitions_are_rejected(tmp_path):
    write_recordings(tmp_path / "words", "NO", "ann", WORDS, 2)
    message = run_cli_expecting_error("join-commands", tmp_path / "words", "-o", tmp_path / "out")
    assert "add recordings" in message


@pytest.mark.parametrize("name", ["grammar.yaml", "train/text", "test/audio/ann_test000.wav"])
@pytest.mark.parametrize("options", [[], ["--force"]])
def test_edited_output_is_never_replaced(join_arguments, tmp_path, name, options):
    path = tmp_path / "strings" / name
    edited = path.read_bytes() + b"# edit\n"
    path.write_bytes(edited)
    assert f"{path} was edited" in run_cli_expecting_error(*join_arguments, *options)
    assert path.read_bytes() == edited
    path.unlink()
    run_cli(*join_arguments, *options)
    assert path.exists()


def test_stale_genders_are_removed_and_user_files_are_kept(join_arguments, tmp_path):
    output = tmp_path / "strings"
    (output / "test/spk2gender").write_text("ann m\n")
    (output / "notes.txt").write_text("user's notes")
    (tmp_path / "words/spk2gender").unlink()
    run_cli(*join_arguments)
    assert not (output / "train/spk2gender").exists()
    assert (output / "test/spk2gender").read_text() == "ann m\n"
    assert (output / "notes.txt").read_text() == "user's notes"


SLOT_GRAMMARS = {
    "grammar.yaml": "slots: [{words: [no, on]}, {words: [up, zoom-in], keyword: true}]",
    "grammar.jsgf": "#JSGF V1.0; grammar g; public <s> = (no | on) [up | zoom-in];",
}


@pytest.mark.parametrize("filename", SLOT_GRAMMARS)
def test_strings_follow_the_slot_grammar_and_use_each_recording_once(tmp_path, filename):
    root = tmp_path / "words"
    write_recordings(root, "NO", "ann", [*WORDS, "extra"], 10)
    (root / filename).write_text(SLOT_GRAMMARS[filename])
    (root / "lexicon.txt").write_text("up a\n")
    strings = speech_commands.plan_word_strings(root).strings
    paths = [path for string in strings for path in string.recordings]
    assert sorted(paths) == sorted(path for word in WORDS for path in (root / word).iterdir())
    assert {tuple(string.words) for string in strings} == set(
        product(["no", "on"], ["up", "zoom-in"])
    )
    for string in strings:
        assert [path.parent.name.replace(" ", "-") for path in string.recordings] == string.words
        assert all((string.set_name == "test") == (p.stem[-1] in "89") for p in string.recordings)

    run_cli("join-commands", root, "-o", tmp_path / "strings")
    run_cli("prepare", tmp_path / "strings", "-o", tmp_path / "out")
    manifest = Artefact(tmp_path / "out/test.npz")
    grammar = load_artefact_grammar(manifest)
    assert grammar.slots == load_grammar(root / filename).slots
    assert grammar.phones[grammar.word_indices["up"]] == 1
    assert "not in the grammar are omitted: extra" in str(manifest.info["notes"])


def test_unequal_slots_with_a_shared_word_cover_every_word(tmp_path):
    write_recordings(tmp_path, "NO", "ann", WORDS, 10)
    (tmp_path / "grammar.yaml").write_text("slots: [{words: [no]}, {words: [no, on, up, zoom-in]}]")
    plan = speech_commands.plan_word_strings(tmp_path)
    paths = [path for string in plan.strings for path in string.recordings]
    assert len(paths) == len(set(paths)) == 10
    training_words = [string.words[1] for string in plan.strings if string.set_name == "train"]
    assert sorted(training_words) == ["no", "on", "up", "zoom-in"]
    assert "30 recordings are omitted" in plan.documents["corpus.yaml"]["credit"]


def test_grammar_word_without_recordings_is_rejected(tmp_path):
    write_recordings(tmp_path / "words", "NO", "ann", WORDS, 5)
    (tmp_path / "words/grammar.yaml").write_text("slots: [{words: [no, on]}, {words: [down]}]")
    message = run_cli_expecting_error("join-commands", tmp_path / "words", "-o", tmp_path / "out")
    assert "without recordings: down" in message


def test_join_recordings_writes_one_recording_per_speaker_and_repetition(tmp_path):
    root = tmp_path / "words"
    output = tmp_path / "recordings"
    for speaker in "ann", "bob":
        write_recordings(root, "NO", speaker, WORDS, 3)
    (root / "spk2gender").write_text("ann f\nbob m\n")
    (root / "corpus.yaml").write_text("name: Ours\ncredit: By us.")
    strings = speech_commands.plan_long_recordings(root).strings
    assert all(len({path.name for path in string.recordings}) == 1 for string in strings)
    assert all(sorted(string.words) == ["no", "on", "up", "zoom-in"] for string in strings)
    assert len({tuple(string.words) for string in strings}) > 1

    run_cli("join-recordings", root, "-o", output)
    recordings = read_speaker_directories(output)
    assert [(r.speaker, r.gender) for r in recordings] == 3 * [("ann", "f")] + 3 * [("bob", "m")]
    assert read_description(output) == ("Ours (joined into recordings)", ["By us."])
    for recording in recordings:
        pause_seconds = read_audio_format(recording.clip.path).seconds / len(WORDS) - 0.3
        assert 0.06 < pause_seconds < 0.24

    for path in root.glob("*/bob_NO_2.wav"):
        path.unlink()
    run_cli("join-recordings", root, "-o", output)
    assert len(read_speaker_directories(output)) == 5
