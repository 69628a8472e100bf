"""Enrolment of the demo's synthetic voices, their storage, and the Python interface."""

import shutil
import stat
import unicodedata
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import soundfile
from conftest import read_scores, run_cli, run_cli_expecting_error, run_target
from scipy.signal import resample_poly
from test_enhancement import insert_silence
from test_finder import RATE, add_white_noise, apply_telephone_filter, join_with_pauses, read_signal

import chimesep
from chimesep.recordings.model_loader import ModelLoader
from chimesep.recordings.speakers import enrolment_speech
from chimesep.recordings.speakers.frame_similarity import SpectralFrames
from chimesep.recordings.speakers.speaker_store import SpeakerStore
from chimesep.recordings.speakers.supervectors import SupervectorModel, WeightedFrames
from chimesep.recordings.speakers.unlabelled_dictionary import UnlabelledDictionary
from chimesep.scoring.metrics import compute_si_sdr
from chimesep.scoring.statistics import load_outcomes
from chimesep.store.artefact import Artefact, write_artefact
from chimesep.store.files import lock_directory
from chimesep.store.model_directory import open_speaker_models

UNKNOWN = "(unknown)"
FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_2 = Path(__file__).parent / "format-2"


def read_speech(speaker, first=10, count=14):
    return join_with_pauses(*(read_signal(speaker, index) for index in range(first, first + count)))


def read_files(directory):
    """Return the content of each file by relative path, without the lock file."""
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def load_speakers(directory):
    return chimesep.load(directory).loader.enrolled_speakers


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def copy_as_speaker(source, destination, speaker):
    """Copy a speaker's artefact, with another name in its header."""
    artefact = Artefact(source)
    info = artefact.info | {"speaker": speaker}
    arrays = artefact.read_arrays()
    write_artefact(destination, artefact.kind, arrays, traits=artefact.traits, info=info)


@pytest.fixture(scope="module")
def models():
    models = chimesep.load()
    for speaker in "john", "cori":
        models.enrol(speaker, [read_speech(speaker)], RATE)
    return models


@pytest.fixture(scope="module")
def saved_directory(models, tmp_path_factory):
    models.save(directory := tmp_path_factory.mktemp("saved"))
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    """Return a private models directory in which john and cori are enrolled."""
    return shutil.copytree(saved_directory, tmp_path / "models")


@pytest.fixture(scope="module")
def new_speech():
    """Return just enough speech for an enrolment, which `models` does not contain."""
    return read_speech("john", first=30, count=5)


@pytest.fixture
def new_speech_path(new_speech, tmp_path):
    soundfile.write(path := tmp_path / "new.wav", new_speech, RATE)
    return path


@pytest.fixture(scope="module")
def mixture():
    signals = [np.resize(read_signal(speaker, 1), 3 * RATE // 2) for speaker in ("john", "cori")]
    return join_with_pauses(sum(signals))


@pytest.mark.parametrize("condition", ["noise", "telephone"])
@pytest.mark.parametrize("speaker", ["john", "cori", "ljspeech"])
def test_enrolled_speakers_are_identified_and_others_are_unknown(models, speaker, condition):
    audio = read_speech(speaker, first=1, count=2)
    if condition == "noise":
        ranking = models.identify(add_white_noise(audio, 10), RATE)
    else:
        ranking = models.identify(resample_poly(apply_telephone_filter(audio), 1, 2), 8000)
    assert ranking[0].speaker == (UNKNOWN if speaker == "ljspeech" else speaker)
    assert sum(score for _, score in ranking) == pytest.approx(1)


@pytest.mark.parametrize(("position", "seconds"), [(0, 1), (0.5, 4), (1, 10)])
def test_digital_silence_does_not_change_the_speaker_scores(models, position, seconds):
    noisy = add_white_noise(read_speech("john", first=1, count=2), 5)
    expected = models.identify(noisy, RATE)[0]
    actual = models.identify(insert_silence(noisy, position, seconds)[0], RATE)[0]
    assert actual.speaker == expected.speaker == "john"
    assert actual.score == pytest.approx(expected.score, abs=0.05)


def test_diarisation_finds_the_speaker_turns(models):
    signals = [read_signal(speaker, 3) for speaker in ("john", "ljspeech", "cori", "john")]
    diarisation = models.diarise(join_with_pauses(*signals), RATE)
    assert [turn.speaker for turn in diarisation.turns] == ["john", UNKNOWN, "cori", "john"]
    assert diarisation.ranking[0].speaker == "john"


def test_models_change_the_enhancement_only_with_a_speaker_or_noise(models):
    clean = read_speech("john", first=1, count=1)
    noisy = add_white_noise(clean, 0)
    baseline = chimesep.load().enhance(noisy, RATE)
    np.testing.assert_array_equal(models.enhance(noisy, RATE), baseline)
    for speaker in None, "john":
        noise = add_white_noise(clean, 0) - clean
        enhanced = models.enhance(noisy, RATE, noise=noise, speaker=speaker)
        assert not np.allclose(enhanced, baseline, atol=1e-4)
        assert compute_si_sdr(clean, enhanced) > compute_si_sdr(clean, baseline) - 0.5


@pytest.mark.parametrize("speaker", ["john", "cori"])
def test_an_enrolled_target_is_enhanced_against_a_competing_voice(models, speaker):
    target, competitor = (
        np.concatenate([read_signal(name, index) for index in range(1, 7)])
        for name in (speaker, "ljspeech")
    )
    mixture = target + np.resize(competitor, len(target))
    enhanced = models.enhance(mixture, RATE, speaker=speaker)
    assert compute_si_sdr(target, enhanced) > compute_si_sdr(target, mixture) + 1


@pytest.mark.parametrize("snr", [0, 20])
@pytest.mark.parametrize("speaker", ["john", "cori"])
def test_an_enrolled_target_without_a_competing_voice_is_not_distorted(models, speaker, snr):
    clean = read_speech(speaker, first=1, count=3)
    noisy = add_white_noise(clean, snr)
    expected = compute_si_sdr(clean, models.enhance(noisy, RATE))
    assert compute_si_sdr(clean, models.enhance(noisy, RATE, speaker=speaker)) > expected - 0.5


def test_adding_listing_and_removing_do_not_change_other_speakers(directory, tmp_path):
    files_before = read_files(directory)
    name = "../Zoë B"
    for index in 0, 1:
        speech = read_speech("ljspeech", first=10 + 5 * index, count=5)
        soundfile.write(tmp_path / f"{index}.wav", speech, RATE)
    first_row, repeated_row, extended_row = (
        run_cli("enrol", name, tmp_path / f"{index}.wav", "-m", directory) for index in (0, 0, 1)
    )
    assert first_row == repeated_row
    assert float(extended_row.split("\t")[1]) > 1.5 * float(first_row.split("\t")[1])
    assert run_cli("enrol", "--list", "-m", directory).startswith(extended_row)
    assert run_cli("sid", tmp_path / "0.wav", "-m", directory).split("\t")[2] == name
    error = run_cli_expecting_error("enrol", "--remove", "jon", "-m", directory)
    assert "did you mean john" in error
    run_cli("enrol", "--remove", name, "-m", directory)
    assert read_files(directory) == files_before


def test_a_failed_enrolment_writes_nothing(tmp_path):
    speech = read_speech("john", count=5)
    directory = tmp_path / "models"
    signals = {
        "good": speech,
        "short": read_speech("john", count=1),
        "noisy": add_white_noise(speech, -10) / 9,
        "silent": 0 * speech,
    }
    for stem, signal in signals.items():
        soundfile.write(tmp_path / f"{stem}.wav", signal, RATE)
    (tmp_path / "text.wav").write_text("no sound")
    for name, stems, expected_message in [
        ("ann", ["short"], "too little"),
        ("ann", ["noisy"], "too noisy"),
        ("ann", ["silent"], "no speech"),
        ("ann", ["good", "text"], "cannot be read"),
        (UNKNOWN, ["good"], "cannot be a speaker's name"),
        ("a\tb", ["good"], "cannot be a speaker's name"),
    ]:
        paths = [tmp_path / f"{stem}.wav" for stem in stems]
        assert expected_message in run_cli_expecting_error("enrol", name, *paths, "-m", directory)
        assert not directory.exists()


def test_save_does_not_replace_different_speech_of_the_same_name(models, tmp_path):
    other_models = chimesep.load()
    other_models.enrol("john", [read_speech("ljspeech", count=5)], RATE)
    other_models.save(tmp_path)
    files_before = read_files(tmp_path)
    with pytest.raises(chimesep.InputError, match="other speech of john"):
        models.save(tmp_path)
    assert read_files(tmp_path) == files_before


@pytest.mark.parametrize("copy_name", ["john copy.npz", "z.npz"])
def test_two_files_of_one_speaker_are_reported(directory, new_speech_path, copy_name):
    shutil.copy(directory / "voices/john.npz", directory / "voices" / copy_name)
    files_before = read_files(directory)
    for arguments in [
        ["enrol", "--remove", "john"],
        ["enrol", "--list"],
        ["enrol", "john", new_speech_path],
        ["sid", new_speech_path],
    ]:
        error = run_cli_expecting_error(*arguments, "-m", directory)
        assert copy_name in error
        assert "john.npz" in error
    with pytest.raises(chimesep.InputError, match="2 files of speaker john"):
        chimesep.load(directory).save(directory.with_name("copy"))
    assert read_files(directory) == files_before


def test_a_renamed_file_is_identified_by_its_header(directory, new_speech_path):
    path = (directory / "voices/john.npz").rename(directory / "voices/ann.npz")
    assert "no speaker ann" in run_cli_expecting_error("enrol", "--remove", "ann", "-m", directory)
    error = run_cli_expecting_error("enrol", "ann", new_speech_path, "-m", directory)
    assert "holds speaker john" in error
    assert run_cli("enrol", "john", new_speech_path, "-m", directory).endswith("\t2\n")
    assert len(chimesep.EnrolledSpeaker.load(path).utterances) == 2
    run_cli("enrol", "--remove", "john", "-m", directory)
    assert list(read_files(directory)) == [Path("voices/cori.npz")]


def test_a_damaged_file_can_be_removed(directory):
    (directory / "voices/john.npz").write_bytes(b"truncated")
    assert "john.npz" in run_cli_expecting_error("enrol", "--list", "-m", directory)
    run_cli("enrol", "--remove", "john", "-m", directory)
    assert list(load_speakers(directory)) == ["cori"]


def test_speech_removed_during_an_enrolment_stays_removed(directory, new_speech_path, monkeypatch):
    removed_sources = load_speakers(directory)["john"].sources
    save = ModelLoader.save

    def remove_then_save(loader, destination):
        SpeakerStore(directory).remove_speaker("john")
        return save(loader, destination)

    monkeypatch.setattr(ModelLoader, "save", remove_then_save)
    assert run_cli("enrol", "john", new_speech_path, "-m", directory).endswith("\t1\n")
    [source] = load_speakers(directory)["john"].sources
    assert source not in removed_sources


@pytest.mark.parametrize("loaded_from", ["nowhere", "destination", "another directory"])
def test_save_does_not_restore_a_removed_speaker(directory, tmp_path, new_speech, loaded_from):
    destination = directory if loaded_from == "destination" else tmp_path / "destination"
    models = chimesep.load(None if loaded_from == "nowhere" else directory)
    models.enrol("john", [new_speech], RATE)
    models.save(destination)
    run_cli("enrol", "--remove", "john", "-m", destination)
    models.save(destination)
    assert "john" not in load_speakers(destination)
    # A new enrolment is saved, without the earlier speech that was not given again.
    models.enrol("john", [new_speech], RATE)
    models.save(destination)
    assert len(load_speakers(destination)["john"].utterances) == 1


@pytest.mark.parametrize("operation", ["save", "remove"])
def test_save_and_remove_wait_for_the_lock(directory, saved_directory, operation):
    path = directory / "voices/john.npz"
    is_saving = operation == "save"
    if is_saving:
        path.unlink()
    with ThreadPoolExecutor(1) as pool:
        with lock_directory(directory / "voices"):
            if is_saving:
                future = pool.submit(chimesep.load(saved_directory).save, directory)
            else:
                future = pool.submit(SpeakerStore(directory).remove_speaker, "john")
            assert not wait([future], timeout=0.5).done
            assert path.exists() != is_saving
        future.result()
    assert path.exists() == is_saving


def test_save_copies_only_models_and_keeps_their_permissions(directory, tmp_path):
    shutil.copytree(FORMAT_1, directory, dirs_exist_ok=True)
    expected_paths = set(read_files(directory)) - {Path("manifest.npz")}
    for backup in "old.npz", "backup/old.npz", "voices/old/john.npz", "plca/old.npz":
        (directory / backup).parent.mkdir(exist_ok=True)
        shutil.copy(directory / "voices/john.npz", directory / backup)
    shutil.copytree(FORMAT_1 / "nhmm", directory / "nhmm/retired")
    np.savez(directory / "notes.npz", values=[1])
    modes = {"voices/john.npz": 0o600, "voices/cori.npz": 0o640, "bases.npz": 0o600}
    for name, mode in modes.items():
        (directory / name).chmod(mode)
    chimesep.load(directory).save(destination := tmp_path / "copy")
    assert set(read_files(destination)) == expected_paths
    assert {name: get_mode(destination / name) for name in modes} == modes


def test_enrolling_again_keeps_the_permissions(directory, new_speech_path):
    (path := directory / "voices/john.npz").chmod(0o600)
    assert run_cli("enrol", "john", new_speech_path, "-m", directory).endswith("\t2\n")
    assert get_mode(path) == 0o600


def test_loaded_models_survive_a_change_of_directory(directory, tmp_path, new_speech, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = chimesep.load(directory.name)
    monkeypatch.chdir(directory / "voices")
    assert list(models.loader.enrolled_speakers) == ["cori", "john"]
    models.enrol("john", [new_speech], RATE)
    models.save(directory)
    assert len(load_speakers(directory)["john"].utterances) == 2


@pytest.mark.parametrize("path_type", [str, Path])
def test_load_and_save_expand_the_home_directory(models, tmp_path, monkeypatch, path_type):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    models.save(path_type(f"~/{path_type.__name__}"))
    assert list(tmp_path.iterdir()) == [tmp_path / "home"]
    assert list(load_speakers(path_type(f"~/{path_type.__name__}"))) == ["cori", "john"]


@pytest.mark.parametrize(
    "name",
    [
        "José",
        "श्रीमती सरस्वती वेंकटरामन कृष्णमूर्ति चट्टोपाध्याय",
        "Константин Константинович Рождественский-Преображенский",
    ],
    ids=["accent", "hindi", "russian"],
)
def test_every_argument_accepts_a_long_or_decomposed_name(
    directory, tmp_path, new_speech_path, mixture, name
):
    decomposed = unicodedata.normalize("NFD", name)
    for spelling in decomposed, name:
        row = run_cli("enrol", spelling, new_speech_path, "-m", directory)
        assert row.startswith(f"{name}\t")
    assert set(load_speakers(directory)) == {"john", "cori", name}
    models = chimesep.load(directory)
    np.testing.assert_array_equal(
        models.enhance(mixture, RATE, speaker=decomposed),
        models.enhance(mixture, RATE, speaker=name),
    )
    assert models.separate(mixture, RATE, ["cori", decomposed])[1].speaker == name
    with pytest.raises(chimesep.InputError, match="from itself"):
        models.separate(mixture, RATE, [name, decomposed])
    soundfile.write(path := tmp_path / "mixture.wav", mixture, RATE)
    rows = run_cli("nfhmm-separate", path, "-m", directory, "--target", decomposed, "-o", tmp_path)
    assert rows.split("\t")[1] == name
    run_cli("enrol", "--remove", decomposed, "-m", directory)
    assert set(load_speakers(directory)) == {"john", "cori"}


def test_a_long_file_name_from_an_earlier_release_still_works(tmp_path, new_speech_path):
    name = "Ж" * 41
    directory = tmp_path / "models"
    path = directory / "voices" / f"{quote(name)}.npz"  # 250 bytes, not shortened
    copy_as_speaker(FORMAT_2 / "voices/john.npz", path, name)
    assert run_cli("enrol", "--list", "-m", directory).startswith(f"{name}\t")
    run_cli("enrol", name, new_speech_path, "-m", directory)
    assert list(read_files(directory)) == [path.relative_to(directory)]
    run_cli("enrol", "--remove", name, "-m", directory)
    assert not path.exists()


@pytest.mark.parametrize(("stored_form", "requested_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_corpus_speaker_matches_in_either_unicode_form(
    tmp_path, new_speech, stored_form, requested_form
):
    stored_name = unicodedata.normalize(stored_form, "José")
    name = unicodedata.normalize(requested_form, "José")
    copy_as_speaker(
        FORMAT_1 / "nhmm/ann.npz", tmp_path / f"nhmm/{quote(stored_name)}.npz", stored_name
    )
    assert open_speaker_models(tmp_path, [name], "nhmm")[name].info["speaker"] == stored_name
    with pytest.raises(chimesep.InputError, match="one of the corpus's"):
        chimesep.load(tmp_path).enrol(name, [new_speech], RATE)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", ">i2", "uint16", "int32", "int64"])
def test_integer_audio_keeps_its_dtype_and_scale(models, mixture, dtype):
    limits = np.iinfo(dtype)
    zero_level = (limits.min + limits.max + 1) // 2
    scale = 0.9 * (limits.max - zero_level) / np.abs(mixture).max()
    samples = np.round(mixture * scale + zero_level).astype(dtype)

    def process_audio(audio):
        voices = models.separate(audio, RATE, ["john", "cori"])
        return [chimesep.load().enhance(audio, RATE), *(voice.audio for voice in voices)]

    expected_signals = process_audio((samples.astype(float) - zero_level) / scale)
    for result, expected in zip(process_audio(samples), expected_signals, strict=True):
        assert (result.dtype, result.shape) == (samples.dtype, samples.shape)
        error = (result.astype(float) - zero_level) / scale - expected
        assert np.sqrt(np.mean(error**2)) < 0.05 * expected.std()


@pytest.mark.parametrize("dtype", ["int16", "int64"])
def test_integer_output_saturates_and_does_not_wrap_around(mixture, dtype):
    limits = np.iinfo(dtype)
    samples = np.choose(np.sign(mixture).astype(int) + 1, [limits.min, 0, limits.max]).astype(dtype)
    expected = chimesep.load().enhance(samples / limits.max, RATE)
    assert np.abs(expected).max() > 1
    enhanced = chimesep.load().enhance(samples, RATE)
    np.testing.assert_allclose(enhanced / limits.max, np.clip(expected, -1, 1), atol=0.01)


@pytest.mark.parametrize("path", ["speech.wav", Path("speech.wav"), b"speech.wav", None])
def test_a_path_in_place_of_an_array_is_an_input_error(models, mixture, path):
    for method in models.enhance, models.identify, models.transcribe, models.separate:
        with pytest.raises(chimesep.InputError, match="audio must be an array"):
            method(path, RATE)
    with pytest.raises(chimesep.InputError, match="recording 1 must be an array"):
        models.enrol("ann", [path], RATE)
    with pytest.raises(chimesep.InputError, match="must be a list of arrays"):
        models.enrol("ann", path, RATE)
    if path:
        for method in models.enhance, models.identify:
            with pytest.raises(chimesep.InputError, match="noise must be an array"):
                method(mixture, RATE, noise=path)


@pytest.mark.parametrize(
    ("durations", "expected"), [([9, 1, 3, 7], [3, 1, 3, 3]), ([2, 8], [2, 8]), ([1, 20], [1, 9])]
)
def test_only_the_longest_utterances_are_truncated(monkeypatch, durations, expected):
    monkeypatch.setattr(enrolment_speech, "MAX_ENROLMENT_SECONDS", 10)
    utterances = [
        enrolment_speech.EnrolmentUtterance("", np.zeros(seconds * RATE)) for seconds in durations
    ]
    truncated = enrolment_speech.limit_duration(utterances)
    assert [len(utterance.samples) / RATE for utterance in truncated] == expected


def test_nuisance_attribute_projection_removes_within_speaker_variation():
    rng = np.random.default_rng(0)

    def draw_excerpt(speaker_mean):
        channel = np.append(rng.normal(0, 1.5), np.zeros(5))
        return WeightedFrames(rng.normal(size=(400, 6)) + speaker_mean + channel, np.ones(400))

    means = rng.normal(0, 0.5, (20, 6))
    model = SupervectorModel.fit(
        [[draw_excerpt(mean) for _ in range(8)] for mean in means[:12]], rng
    )
    sessions = [[draw_excerpt(mean) for mean in means[12:]] for _ in range(2)]

    def compute_target_score(model):
        first, second = (
            np.array(list(map(model.compute_embedding, session))) for session in sessions
        )
        return np.mean((first @ second.T).diagonal())

    without_projection = model._replace(nuisances=0 * model.nuisances)
    assert compute_target_score(model) > compute_target_score(without_projection) + 0.05


@pytest.mark.parametrize("rate", [8000, 25000])
def test_atoms_convert_to_another_front_end(rate):
    def generate_tone(rate):
        return np.sin(2 * np.pi * 1000 * np.arange(rate) / rate)

    mel = chimesep.mel_bank(rate)
    dictionary = UnlabelledDictionary.fit([generate_tone(RATE)], 2, np.random.default_rng(0))
    atoms = dictionary.convert_atoms(mel, 11)
    assert atoms.shape[1:] == (11, 40)
    assert abs(atoms[0, 5].argmax() - mel(generate_tone(rate)[:, None])[50].argmax()) <= 1


def test_a_speaker_stored_in_format_2_still_works():
    """The fixture must never be regenerated."""
    models = chimesep.load(FORMAT_2)
    assert models.identify(read_speech("john", first=1, count=1), RATE)[0].speaker == "john"
    stored = models.loader.enrolled_speakers["john"]
    assert stored.talker.nhmm.dictionaries.shape[1:] == (8, 513)
    assert models.enrol("john", [read_speech("john", count=2)], RATE).seconds > stored.seconds + 2


def test_make_voices_writes_the_separation_and_identification_tables(tmp_path):
    for speaker in "john", "cori":
        (tmp_path / "readers" / speaker).mkdir(parents=True)
        for index in range(14):
            audio = read_speech(speaker, first=3 * index, count=3)
            soundfile.write(tmp_path / f"readers/{speaker}/{index}.flac", audio, RATE)
    run_target(tmp_path, "voices", "SPEECH=readers", "SET=voices.minutes=0.2,5 voices.pairs=2")
    scores = read_scores(tmp_path / "results/readers/voices.csv")
    sdr = {system: value for (table, system, *_), value in scores.items() if table == "voices"}
    assert sdr["oracle"] > sdr["tuned"] > sdr["plca"] > 0
    assert scores["voices-sid", "0.2 min", "30dB", "accuracy"] > 90
    assert "5 minutes are left out" in (tmp_path / "results/readers/voices.md").read_text()
    path = tmp_path / "data/cache/readers/voices/test/outcomes.npz"
    item_speakers = Artefact(path).info["item_speakers"]
    for outcome in load_outcomes(Artefact(path)):
        expected = [name.split("/")[0] for name in outcome.item.split("+")]
        assert item_speakers[outcome.item] == expected


def test_pick_voices_requires_more_speech_than_the_test_excerpts(tmp_path):
    for speaker in "john", "cori":
        (tmp_path / "readers" / speaker).mkdir(parents=True)
        audio = np.resize(read_speech(speaker), 60 * RATE)
        soundfile.write(tmp_path / f"readers/{speaker}/all.wav", audio, RATE)
    error = run_cli_expecting_error("pick-voices", tmp_path / "readers", "-o", tmp_path / "output")
    assert "too little speech" in error


def test_an_enrolled_speaker_cannot_be_both_talkers(models, mixture):
    with pytest.raises(chimesep.InputError, match="from itself"):
        models.separate(mixture, RATE, ["john", "john"])


def test_the_rate_may_be_a_float():
    audio = read_speech("john")
    results = []
    for rate in RATE, float(RATE):
        models = chimesep.load()
        seconds = models.enrol("john", [audio], rate).seconds
        results.append((seconds, models.identify(audio[: 3 * RATE], rate)))
    assert results[0] == results[1]


def test_frame_similarity_discriminates_pitch():
    def analyse_pulse_train(pitch_hz):
        pulses = np.diff(np.floor(np.arange(RATE) * pitch_hz / RATE))
        return SpectralFrames.from_signal(pulses[:, None].astype(np.float32))

    for pitch_hz, near_hz, far_hz in (111, 110, 130), (129, 130, 110):
        frames = analyse_pulse_train(pitch_hz)
        near = analyse_pulse_train(near_hz).select_reference_frames()
        far = analyse_pulse_train(far_hz).select_reference_frames()
        assert frames.compute_similarity(near) > frames.compute_similarity(far) + 1
