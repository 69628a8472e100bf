"""Readers, checks and splits: equivalent files give equal results, and errors are reported."""

import shutil
import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import toy
from conftest import read_scores, run_cli, run_cli_expecting_error, run_target
from scipy.signal import lfilter, resample_poly

from chimesep.corpus import fsdd, scenes
from chimesep.corpus.context import select_context_windows
from chimesep.corpus.manifest import Utterance, collect_audio_paths
from chimesep.corpus.mixing import load_mixtures
from chimesep.corpus.references import References
from chimesep.corpus.search import locate_clips
from chimesep.corpus.spelling import normalise_transcripts
from chimesep.dsp.levels import compute_snr_gain
from chimesep.pipeline.data import prepare
from chimesep.pipeline.inputs import load_utterances
from chimesep.pipeline.results.score import summarise_outcomes
from chimesep.scoring.statistics import Outcome
from chimesep.store.artefact import Artefact
from chimesep.store.audio import Clip, read_audio

LETTERS = "abcdefghijklmnopqrstuvxyz"
SNRS = "m6dB", "m3dB", "0dB", "3dB", "6dB", "9dB"


def make_sentence_codes(count):
    """Return distinct GRID sentence codes. Any 25 consecutive codes contain every word."""
    slots = "blps", "bgrw", "abiw", LETTERS, "z123456789", "anps"
    return ["".join(slot[index % len(slot)] for slot in slots) for index in range(count)]


def write_signal(path, signal, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, signal, rate, **options)


def write_grid(root, talkers=(1, 4), count=60):
    rng = np.random.default_rng(0)
    for talker in talkers:
        for code in make_sentence_codes(count):
            write_signal(root / f"audio_25k/s{talker}/{code}.wav", rng.normal(0, 0.1, 6000), 8000)
    return root


@pytest.fixture
def chime(tmp_path):
    """Write a CHiME corpus with two test sentences at every SNR, embedded in one recording."""
    rng = np.random.default_rng(0)
    root = tmp_path / "chime"
    audio = root / "PCCdata16kHz"
    for code in make_sentence_codes(25):
        write_signal(audio / f"train/reverberated/id4/{code}.wav", rng.normal(0, 0.1, (12000, 2)))
    write_signal(audio / "train/background/quiet.wav", rng.normal(0, 0.1, (64000, 2)))
    recording = rng.normal(0, 0.1, (20 * 16000, 2))
    write_signal(audio / "test/embedded/lounge.wav", recording)
    write_signal(audio / "test/isolated/clean/s4_lgaz9s.wav", recording[:9000])
    for index, snr in enumerate(SNRS):
        for name, offset in ("s4_lgaz9s", 8000), ("s4_pwba2n", 32000):
            start = 48000 * index + offset
            write_signal(audio / f"test/isolated/{snr}/{name}.wav", recording[start : start + 9000])
    return root


def compute_features(root, output_directory, set_name="test"):
    """Run prepare and features. Return the utterances' labels, and all spectrogram frames."""
    run_cli("prepare", root, "-o", output_directory)
    manifest = output_directory / f"{set_name}.npz"
    background = output_directory / "background.npz"
    output = output_directory / "features.npz"
    run_cli("features", manifest, "--background", background, "-o", output)
    artefact = Artefact(output)
    labels = [
        (u.name, u.speaker, u.words, u.condition, u.gender) for u in load_utterances(artefact)
    ]
    return labels, np.concatenate([artefact["mel"], artefact["context"]]).astype(float)


def convert_audio(root, suffix=".wav", transform=lambda x: x, rate=16000, **options):
    for path in list(root.rglob("*.wav")):
        signal, _ = soundfile.read(path)
        path.unlink()
        write_signal(path.with_suffix(suffix), transform(signal), rate, **options)


def add_system_files(root):
    for directory in [path for path in root.rglob("*") if path.is_dir()]:
        for name in ".DS_Store", "._bbaf2n.wav", "__MACOSX/bbaf2n.wav":
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(b"\0\5")


def reformat_tables(*paths):
    """Reverse the lines, and add tabs, blank lines, CRLF line endings and a byte order mark."""
    for path in paths:
        lines = [line.replace(" ", " \t") + " " for line in path.read_text().splitlines()[::-1]]
        path.write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())


def move_background(root):
    (root / "PCCdata16kHz/train/background").rename(root / "Background noise")


def add_symbolic_links(root):
    (root / "PCCdata16kHz/test").rename(root.parent / "elsewhere")
    (root / "PCCdata16kHz/test").symlink_to(root.parent / "elsewhere")
    (root / "PCCdata16kHz/loop").symlink_to(root)


# Each function modifies the corpus in place, or returns another directory to give to prepare.
EQUIVALENT_VARIANTS = {
    "24-bit": lambda root: convert_audio(root, subtype="PCM_24"),
    "extensible": lambda root: convert_audio(root, format="WAVEX"),
    "flac": lambda root: convert_audio(root, ".flac"),
    "upper case": lambda root: convert_audio(root, ".WAV"),
    "quieter floats": lambda root: convert_audio(root, transform=lambda x: x / 16, subtype="FLOAT"),
    "louder floats": lambda root: convert_audio(root, transform=lambda x: x * 16, subtype="FLOAT"),
    "system files": add_system_files,
    "symbolic links": add_symbolic_links,
    "background elsewhere": move_background,
    "parent of the root": lambda root: root.parent,
    "child of the root": lambda root: root / "PCCdata16kHz",
    "one set directory": lambda root: root / "PCCdata16kHz/train",
}


@pytest.mark.parametrize("variant", EQUIVALENT_VARIANTS)
def test_equivalent_corpus_variants_give_identical_features(chime, tmp_path, variant):
    expected_labels, expected_frames = compute_features(chime, tmp_path / ".first")
    root = EQUIVALENT_VARIANTS[variant](chime) or chime
    labels, frames = compute_features(root, tmp_path / ".second")
    assert labels == expected_labels
    np.testing.assert_array_equal(frames, expected_frames)


def test_corpus_at_48_khz_gives_nearly_the_same_features(chime, tmp_path):
    _, expected = compute_features(chime, tmp_path / "first")
    convert_audio(chime, transform=lambda x: resample_poly(x, 3, 1), rate=48000)
    _, actual = compute_features(chime, tmp_path / "second")
    assert np.median(np.abs(actual / expected - 1)) < 0.03


def test_noise_context_is_adjacent_and_overlaps_no_utterance(chime, tmp_path):
    run_cli("prepare", chime, "-o", tmp_path / "out")
    utterances = load_utterances(Artefact(tmp_path / "out/test.npz"))
    assert len(utterances) == 12
    assert utterances[0].words == ("lay", "green", "at", "z", "nine", "soon")
    assert utterances[0].gender == "f"
    for utterance in utterances:
        clips = select_context_windows(utterance, count=8, length=0.25, step=0.05)
        assert [window_count for _, window_count in clips] == [4, 4]
        for clip, _ in select_context_windows(utterance, count=250, length=0.25, step=0.05):
            for _, start, stop, _ in (other.embedded for other in utterances):
                assert clip.stop <= start + 1e-6 or clip.start >= stop - 1e-6


def test_background_supplies_noise_without_embedded_recordings(chime, tmp_path):
    shutil.rmtree(chime / "PCCdata16kHz/test/embedded")
    compute_features(chime, tmp_path / "out")
    assert set(Artefact(tmp_path / "out/features.npz")["context_starts_lengths"]) == {30}
    assert "background" in Artefact(tmp_path / "out/test.npz").info["notes"][0]


@pytest.mark.parametrize("gain", [0.03, -1.7])
def test_isolated_clips_are_located_exactly_despite_gain_and_dither(chime, tmp_path, gain):
    """All clips have the same sentence, in coloured noise and hum. Each has a near-duplicate."""
    rng = np.random.default_rng(1)
    test_directory = chime / "PCCdata16kHz/test"
    speech = resample_poly(toy.synthesise_sentence(["no", "on", "yes"], 110, rng), 2, 1)
    expected = {}
    for index, snr in enumerate(SNRS):
        recording = resample_poly(rng.normal(0, 0.1 / 1.41**index, (15000, 2)), 4, 1)
        recording += 0.05 * np.sin(np.arange(60000) * np.pi / 160)[:, None]
        starts = {"s4_lgaz9s": 1001 * index, "s4_pwba2n": 60000 - len(speech) - 77 * index}
        for name, start in starts.items():
            segment = recording[start : start + len(speech)]
            segment += speech[:, None]
            dither = rng.triangular(-1, 0, 1, segment.shape) / 2**15
            write_signal(test_directory / f"isolated/{snr}/{name}.wav", gain * segment + dither)
            expected[name, snr.replace("m", "-")] = f"{snr}.wav", start, start + len(speech)
        write_signal(test_directory / f"embedded/{snr}.wav", recording)
        near_duplicate = recording + rng.normal(0, 0.003, recording.shape)
        write_signal(test_directory / f"embedded/{snr}-duplicate.wav", near_duplicate)
    run_cli("prepare", chime, "-o", tmp_path / "out")
    for utterance in load_utterances(Artefact(tmp_path / "out/test.npz")):
        path, start, stop, _ = utterance.embedded
        actual = path.split("/")[-1], round(start * 16000), round(stop * 16000)
        assert actual == expected.pop((utterance.name, utterance.condition))
    assert not expected

    for path in test_directory.glob("embedded/9dB*"):
        path.unlink()
    message = run_cli_expecting_error("prepare", chime, "-o", tmp_path / "out")
    assert "2 of 12 isolated files" in message


def count_passes_and_locate(clips, recordings):
    labels = []

    def map_serially(function, items, label):
        labels.append(label)
        return map(function, items)

    problems = []
    segments = locate_clips(clips, recordings, 16000, map_serially, problems)
    assert not problems
    return labels.count("searching recordings"), segments


@pytest.mark.parametrize("source_rate", [16000, 44100, 48000])
@pytest.mark.parametrize("is_white", [False, True])
def test_separately_resampled_clips_are_located_within_a_sample(tmp_path, source_rate, is_white):
    rng = np.random.default_rng(0)
    recording = rng.normal(0, 0.1, (15 * source_rate, 2))
    if not is_white:
        recording = lfilter([0.1], [1, -0.98], recording, axis=0)
    length = source_rate // 2 + 1
    starts = [index * (source_rate + 1) for index in range(14)] + [len(recording) - length]
    signals = {start: recording[start : start + length] for start in starts} | {"all": recording}
    for name, signal in signals.items():
        write_signal(tmp_path / f"{name}.wav", resample_poly(signal, 16000, source_rate))
    clips = [Clip(str(tmp_path / f"{start}.wav")) for start in starts]
    pass_count, segments = count_passes_and_locate(clips, [str(tmp_path / "all.wav")])
    actual = [segments[clip][1:3] for clip in clips]
    expected = np.add.outer(starts, [0, length]) / source_rate
    np.testing.assert_allclose(np.array(actual)[:, 0], expected[:, 0], rtol=0, atol=1 / 16000)
    np.testing.assert_allclose(np.array(actual)[:, 1], expected[:, 1], rtol=0, atol=2 / 16000)
    assert pass_count == 1 or source_rate != 16000


@pytest.mark.parametrize(
    ("directory", "prefix"),
    [
        ("PCCdata16kHz/test/isolated/clean", "s"),
        ("PCCdata16kHz/test/reverberated", "s"),
        ("PCCdata16kHz/test/reverberated", ""),
        ("chime2-grid/test/reverberated", ""),
    ],
)
def test_recorded_references_are_found_in_each_layout(chime, tmp_path, directory, prefix):
    shutil.rmtree(chime / "PCCdata16kHz/test/isolated/clean")
    levels = {"s4_lgaz9s": 0.25, "s4_pwba2n": 0.5}
    for name, level in levels.items():
        write_signal(chime / directory / f"{prefix}{name[1:]}.wav", np.full((9000, 2), level))
    run_cli("prepare", chime / "PCCdata16kHz", "-o", tmp_path / "out")
    run_cli("simulate", tmp_path / "out/test.npz", "-o", tmp_path / "noisy.npz")
    references = References.from_artefact(Artefact(tmp_path / "noisy.npz"))
    assert len(references.sources) == 12
    for utterance in references.sources:
        assert references.read_signal(utterance, 16000).mean() == levels[utterance.name]


def test_silent_isolated_clip_is_kept_without_noise_context(chime, tmp_path):
    write_signal(chime / "PCCdata16kHz/test/isolated/9dB/s4_pwba2n.wav", np.zeros(9000))
    run_cli("prepare", chime, "-o", tmp_path / "out")
    has_context = [bool(u.context) for u in load_utterances(Artefact(tmp_path / "out/test.npz"))]
    assert sorted(has_context) == [False] + [True] * 11


def test_up_to_date_prepare_does_not_search_recordings(chime, tmp_path, monkeypatch):
    run_cli("prepare", chime, "-o", tmp_path / "out")
    monkeypatch.delattr(prepare, "locate_clips")
    run_cli("prepare", chime, "-o", tmp_path / "out")


def test_missing_background_is_reported_with_its_remedies(chime, tmp_path, caplog):
    (chime / "PCCdata16kHz/train/background").rename(chime / "PCCdata16kHz/test/background")
    arguments = "prepare", chime, "-o", tmp_path / "out"
    run_cli(*arguments, "--without-background", "continue")
    assert "NOISE=DIR" not in caplog.text
    run_cli(*arguments)
    assert "NOISE=DIR" in caplog.text
    result = run_target(tmp_path, "chime", f"CHIME={chime}", check=False)
    assert result.returncode
    assert "NOISE=DIR" in result.stderr
    assert "wrote" not in result.stderr


def test_all_problems_are_listed_at_once(chime, tmp_path):
    audio = chime / "PCCdata16kHz"
    empty, truncated, not_finite, duplicated, *_ = sorted(
        (audio / "train/reverberated/id4").iterdir()
    )
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:30000])
    write_signal(not_finite, np.full(9000, np.nan), subtype="FLOAT")
    shutil.copy(duplicated, duplicated.with_name("notes.wav"))
    shutil.copy(duplicated, duplicated.with_name("pwba2n.wav"))
    (audio / "test/isolated/3dB/s4_lgaz9s.wav").unlink()
    write_signal(
        audio / "test/isolated/9dB/s4_pwba2n.wav", np.random.default_rng(1).normal(0, 0.1, 9000)
    )
    (audio / "test/embedded/empty.wav").touch()
    message = run_cli_expecting_error("prepare", chime, "-o", tmp_path / "out")
    for expected in [
        f"{empty} cannot be read as audio (it is empty)",
        f"{truncated} is truncated",
        f"{not_finite} holds NaN",
        "'notes' is not a sentence code",
        "s4_lgaz9s.wav is missing from test/isolated/3dB",
        "1 of 11 isolated files",
        "empty.wav cannot be read",
        "also in training",
    ]:
        assert expected in message


def test_unusable_training_files_are_dropped(chime, tmp_path, caplog):
    directory = chime / "PCCdata16kHz/train/reverberated/id4"
    write_signal(directory / "swwz9s.wav", np.zeros(16000))
    write_signal(directory / "swwz8s.wav", np.full(800, 0.1))
    run_cli("prepare", chime, "-o", tmp_path / "out")
    assert f"digital silence, and is not used: {directory / 'swwz9s.wav'}" in caplog.text
    assert f"its transcript, and is not used: {directory / 'swwz8s.wav'}" in caplog.text
    assert "2 silent or very short" in Artefact(tmp_path / "out/test.npz").info["notes"][0]


def test_features_are_recomputed_when_an_audio_file_changes(corpus, tmp_path):
    _, before = compute_features(corpus, tmp_path)
    utterance = load_utterances(Artefact(tmp_path / "test.npz"))[0]
    write_signal(corpus / utterance.clip.path, read_audio(utterance.clip, toy.RATE)[::-1], toy.RATE)
    run_cli(
        "features",
        tmp_path / "test.npz",
        "--background",
        tmp_path / "background.npz",
        "-o",
        tmp_path / "features.npz",
    )
    assert not np.array_equal(Artefact(tmp_path / "features.npz")["mel"], before)


def test_splits_are_disjoint_and_mixtures_match_their_conditions(tmp_path):
    root = write_grid(tmp_path / "grid", talkers=(1, 2, 3, 4, 7, 11), count=40)
    sets = {}
    for split in "test", "devel":
        options = "--separation", "--split", split, "--set", "separation_speakers=4"
        run_cli("prepare", root, *options, "-o", tmp_path / split)
        for name in "train", split:
            sets[split, name] = set(load_utterances(Artefact(tmp_path / split / f"{name}.npz")))
    assert [len(utterances) for utterances in sets.values()] == [144, 16, 128, 16]
    assert sets["test", "train"] == sets["devel", "train"] | sets["devel", "devel"]
    assert not sets["test", "train"] & sets["test", "test"]
    assert sorted({u.speaker: u.gender for u in sets["test", "test"]}.values()) == list("ffmm")

    run_cli("mix", tmp_path / "test/test.npz", "--set", "mixtures=20", "-o", tmp_path / "mix.npz")
    mixtures = load_mixtures(Artefact(tmp_path / "mix.npz"))
    assert len(set(mixtures)) == 60
    for first, second, condition, *_ in mixtures:
        assert first.words != second.words
        assert (first.speaker == second.speaker) == (condition == "same-talker")
        assert (first.gender != second.gender) == (condition == "different-gender")
    np.testing.assert_allclose(*mixtures[0].read_sources(8000).std(axis=0), rtol=1e-3)

    run_cli("mix", tmp_path / "test/test.npz", "--keywords", "-o", tmp_path / "keywords.npz")
    mixtures = load_mixtures(Artefact(tmp_path / "keywords.npz"))
    assert {mixture.ratio for mixture in mixtures} == {6, 3, 0, -3, -6, -9}
    for mixture in mixtures:
        assert mixture.first.words[1] == "white" != mixture.second.words[1]
    target, masker = mixtures[-1].read_sources(8000).std(axis=0)
    assert 20 * np.log10(target / masker) == pytest.approx(-9, abs=0.05)


def test_reduced_test_set_is_balanced_across_speakers(tmp_path):
    root = write_grid(tmp_path / "grid", talkers=range(1, 7), count=80)
    run_cli("prepare", root, "-o", tmp_path / "out")
    overrides = "--set", "test_sentences=20 simulate.snrs=0"
    run_cli("simulate", tmp_path / "out/test.npz", *overrides, "-o", tmp_path / "noisy.npz")
    counts = Counter(u.speaker for u in load_utterances(Artefact(tmp_path / "noisy.npz")))
    assert sorted(counts.values()) == [3, 3, 3, 3, 4, 4]


def test_too_many_speakers_are_clustered(corpus, tmp_path):
    run_cli("prepare", corpus, "--set", "max_speakers=2 clusters.count=1", "-o", tmp_path / "out")
    train = load_utterances(Artefact(tmp_path / "out/train.npz"))
    assert {utterance.group for utterance in train} == {"cluster-1"}


def test_reformatted_kaldi_tables_and_segments_give_identical_features(corpus, tmp_path):
    expected = compute_features(corpus, tmp_path / "first", "train")
    reformat_tables(*(corpus / name for name in ("wav.scp", "text", "utt2spk", "spk2gender")))
    (corpus / "grammar.yaml").write_bytes(
        b"\xef\xbb\xbfslots:\r\n\t- words: [yes, no, on, 1]\r\n\t  repeat: true"
    )
    np.testing.assert_equal(compute_features(corpus, tmp_path / "second", "train"), expected)

    rows = [
        line.split() for line in (corpus / "wav.scp").read_text("utf-8-sig").split("\n") if line
    ]
    signals = [soundfile.read(corpus / path)[0] for _, path in rows]
    write_signal(corpus / "all of it.wav", np.concatenate(signals), toy.RATE)
    intervals = pairwise(np.cumsum([0, *map(len, signals)]) / toy.RATE)
    (corpus / "wav.scp").write_text("all all of it.wav\n")
    lines = [
        f"{name} all {start} {stop}\n"
        for (name, _), (start, stop) in zip(rows, intervals, strict=True)
    ]
    (corpus / "segments").write_text("".join(lines))
    np.testing.assert_equal(compute_features(corpus, tmp_path / "third", "train"), expected)


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("YES, No.", "yes no"),
        ("“Yes !” ¿no?", "yes no"),
        (unicodedata.normalize("NFD", "zéro ZÉRO…"), "zéro zéro"),
        ("STRASSE", "straße"),
        ("May may. MAY", "May may MAY"),
        ("C#. c. Dr. no# maybe.", "c# c dr. no# maybe."),
    ],
)
def test_transcripts_are_normalised_to_the_vocabulary(transcript, expected):
    vocabulary = "yes", "no", "zéro", "straße", "May", "may", "c", "c#", "dr."
    [utterance] = normalise_transcripts(
        [Utterance("a", "b", tuple(transcript.split()), Clip(""))], vocabulary
    )
    assert utterance.words == tuple(expected.split())


def test_segments_select_a_channel_and_may_overshoot_slightly(corpus, tmp_path):
    signal = np.random.default_rng(0).normal(0, 0.1, (30 * toy.RATE, 2)).astype(np.float32)
    write_signal(corpus / "all.wav", signal, toy.RATE, subtype="FLOAT")
    names = [line.split()[0] for line in (corpus / "text").read_text().splitlines()]
    (corpus / "wav.scp").write_text("all all.wav\n")

    def write_segments(last_fields):
        """Write the segments file, and return the arguments of prepare."""
        lines = [f"{name} all {n} {n + 1} 0\n" for n, name in enumerate(names[:-1])]
        (corpus / "segments").write_text("".join(lines) + f"{names[-1]} all 29 {last_fields}")
        return "prepare", corpus, "-o", tmp_path / "out"

    run_cli(*write_segments("30.5 1"))
    sets = (load_utterances(Artefact(tmp_path / f"out/{name}.npz")) for name in ("train", "test"))
    [clip] = [u.clip for utterances in sets for u in utterances if u.name == names[-1]]
    np.testing.assert_array_equal(read_audio(clip, toy.RATE), signal[29 * toy.RATE :, 1:])
    assert "lies outside" in run_cli_expecting_error(*write_segments("30.6 1"))
    assert "has no channel 2" in run_cli_expecting_error(*write_segments("30 2"))
    assert "a channel index from 0" in run_cli_expecting_error(*write_segments("30 A"))


def test_kaldi_chime_recipe_gives_the_same_utterances_as_the_corpus(chime, tmp_path):
    def prepare_sets(root):
        run_cli("prepare", root, "-o", tmp_path / "out")
        names = "train", "test"
        return {name: load_utterances(Artefact(tmp_path / f"out/{name}.npz")) for name in names}

    expected = prepare_sets(chime)
    for set_name, utterances in expected.items():
        directory = tmp_path / "data" / set_name
        directory.mkdir(parents=True)
        rows = []
        for u in utterances:
            suffix = "" if set_name == "train" else f"_{u.condition.replace('-', 'm')}"
            name = u.name.replace("s4_", "s04_") + suffix
            rows.append((name, u.clip.path, " ".join(u.words).upper(), name))
        for column, filename in enumerate(["wav.scp", "text", "utt2spk"], start=1):
            (directory / filename).write_text("".join(f"{row[0]}\t{row[column]}\n" for row in rows))
    for set_name, utterances in prepare_sets(tmp_path / "data").items():
        assert {u.speaker for u in utterances} == {"s04"}
        assert [u[2:6] for u in utterances] == [u[2:6] for u in expected[set_name]]
        assert len({u.name for u in utterances}) == len({u.name for u in expected[set_name]})
    assert Artefact(tmp_path / "out/test.npz").info["noisy_corpus"]

    shutil.rmtree(tmp_path / "data/train")
    message = run_cli_expecting_error("prepare", tmp_path / "data", "-o", tmp_path / "out")
    assert "training needs clean" in message


def test_identity_utt2spk_is_rejected_with_one_message(corpus, tmp_path):
    names = [line.split()[0] for line in (corpus / "text").read_text().splitlines()]
    (corpus / "utt2spk").write_text("".join(f"{name} {name}\n" for name in names))
    [line] = run_cli_expecting_error("prepare", corpus, "-o", tmp_path / "out").splitlines()
    assert "maps each utterance to itself" in line


def test_same_talker_plca_is_omitted_with_a_reason(corpus, tmp_path):
    mixtures = tmp_path / "mixtures.npz"
    ratios = tmp_path / "ratios.npz"
    run_cli("prepare", corpus, "--separation", "--set", "held_out=0.3", "-o", tmp_path / "out")
    run_cli("mix", tmp_path / "out/test.npz", "--set", "mixtures=1", "-o", mixtures)
    run_cli("bss-eval", mixtures, "oracle", "-o", ratios)
    rows = f"separation:nfhmm={ratios}", f"separation:plca={ratios}"
    assert "PLCA is left out" in run_cli("score", mixtures, *rows, "-o", tmp_path / "ssc.csv")
    cells = {cell[1:3] for cell in read_scores(tmp_path / "ssc.csv")}
    assert {("nfhmm", "same-talker"), ("plca", "same-gender")} <= cells
    assert ("plca", "same-talker") not in cells
    run_cli("report", tmp_path / "ssc.npz", "-o", tmp_path / "ssc.html")


def test_published_average_is_shown_only_for_the_papers_conditions():
    def get_published_average(snrs):
        outcomes = [Outcome("sid", "sda", f"{snr}dB", "accuracy", "a", 1) for snr in snrs]
        [table] = summarise_outcomes(
            outcomes, {"data": "", "split": "", "notes": []}, 10
        ).make_tables()
        return table.rows[-1][-1]

    assert get_published_average([9, 6, 3, 0, -3, -6]) == "95.7"
    assert get_published_average([6]) == get_published_average([12, 9, 6, 3, 0, -3, -6]) == ""


def test_kaldi_problems_are_reported_and_piped_commands_are_not_run(corpus, tmp_path):
    def append_text(name, text):
        (corpus / name).write_text((corpus / name).read_text() + text)

    append_text("wav.scp", f"piped touch {tmp_path / 'ran'} |\nodd audio/0-0.wav\nlost lost.wav\n")
    append_text("text", "piped yes\nodd maybe\nlost no\nann-1 no\nunheard no\n")
    append_text("utt2spk", "piped ann\nodd ann\nlost ann\n")
    message = run_cli_expecting_error("prepare", corpus, "-o", tmp_path / "out")
    for expected in [
        "commands are not run",
        "odd contains 'maybe', which is not in the grammar",
        "lost.wav does not exist",
        "ann-1 is listed twice",
        "unheard is missing from",
    ]:
        assert expected in message
    assert not (tmp_path / "ran").exists()


def test_scenes_have_the_requested_snr_and_sets_have_disjoint_noise(tmp_path):
    rng = np.random.default_rng(0)
    noise_path = tmp_path / "noise.wav"
    write_signal(noise_path, rng.normal(0, 0.1, 20 * toy.RATE), toy.RATE)
    clips = [scenes.select_noise_clips(name, [noise_path])[0] for name in scenes.NOISE_INTERVALS]
    assert all(first.stop <= second.start for first, second in pairwise(clips))

    room = scenes.Room.generate(toy.RATE, 0)
    speech = toy.synthesise_sentence(["no"], 100, rng)[:, None]

    def generate_scene(signal):
        scene_rng = np.random.default_rng(1)
        return scenes.generate_scene([signal], clips[:1], room, scene_rng, snr=-3, rate=toy.RATE)

    noisy, [placement] = generate_scene(speech)
    noise, _ = generate_scene(0 * speech)
    segment = slice(round(placement.start * toy.RATE), round(placement.stop * toy.RATE))
    gain = compute_snr_gain((noisy - noise)[segment], noise[segment], snr=-3, rate=toy.RATE)
    assert gain == pytest.approx(1, abs=0.01)


def test_simulate_replaces_its_audio_but_an_edited_file_only_with_force(corpus, tmp_path):
    run_cli("prepare", corpus, "-o", tmp_path / "out")
    arguments = "simulate", tmp_path / "out/train.npz", "-o", tmp_path / "noisy.npz"
    run_cli(*arguments, "--set", "simulate.seed=5")
    run_cli(*arguments)
    path = min((tmp_path / "noisy-audio").glob("*.wav"))
    original = path.read_bytes()
    path.write_bytes(original + b"edit")
    assert "was edited" in run_cli_expecting_error(*arguments)
    assert path.read_bytes() == original + b"edit"
    run_cli(*arguments, "--force")
    assert path.read_bytes() == original


def test_join_digits_uses_each_fsdd_recording_once(tmp_path):
    rng = np.random.default_rng(0)
    root = tmp_path / "fsdd"
    for digit in range(10):
        for repetition in range(8):
            write_signal(root / f"{digit}_theo_{repetition}.wav", rng.normal(0, 0.1, 2000), 8000)
    strings = fsdd.plan_word_strings(root).strings
    assignments = [(s.set_name, int(path.stem[-1]) < 5) for s in strings for path in s.recordings]
    assert sorted(assignments) == [("test", True)] * 50 + [("train", False)] * 30

    run_cli("join-digits", root, "-o", tmp_path / "strings")
    run_cli("prepare", tmp_path / "strings/train", "-o", tmp_path / "out")
    manifest = Artefact(tmp_path / "out/test.npz")
    assert "FSDD" in manifest.info["name"]
    paths = collect_audio_paths(load_utterances(manifest))
    assert sum(len(read_audio(Clip(path), 8000)) for path in paths) == 100_000
    assert "contains other files" in run_cli_expecting_error("join-digits", root, "-o", root)


def test_alignment_of_outdated_audio_is_rejected(corpus, tmp_path):
    compute_features(corpus, tmp_path, "train")
    features_path = tmp_path / "features.npz"
    alignment = tmp_path / "alignment.npz"
    run_cli("train-gmm", features_path, "-o", tmp_path / "gmm.npz")
    run_cli("align", features_path, "-m", tmp_path / "gmm.npz", "-o", alignment)
    clip = load_utterances(Artefact(features_path))[0].clip
    write_signal(corpus / clip.path, read_audio(clip, toy.RATE)[:-800], toy.RATE)
    compute_features(corpus, tmp_path, "train")
    message = run_cli_expecting_error(
        "train-gmm", features_path, "--alignment", alignment, "-o", tmp_path / "gmm.npz"
    )
    assert f"does not fit {clip}" in message


def test_kaldi_test_set_with_an_unknown_name_is_an_error(corpus, tmp_path):
    for name in "train", "eval":
        shutil.copytree(corpus, tmp_path / "data" / name)
    assert "contains eval, but no directory named test" in run_cli_expecting_error(
        "prepare", tmp_path / "data", "-o", tmp_path
    )


def write_segmented_set(directory, audio_path, segments):
    """Write a Kaldi data directory with one speaker and one recording."""
    directory.mkdir(exist_ok=True)
    (directory / "wav.scp").write_text(f"all {audio_path}\n")
    (directory / "grammar.yaml").write_text("slots: [{words: [go]}]")
    for filename, values in [
        ("segments", [f"all {fields}" for fields in segments]),
        ("text", ["go"] * len(segments)),
        ("utt2spk", ["ann"] * len(segments)),
    ]:
        lines = [f"{directory.name}{index} {value}\n" for index, value in enumerate(values)]
        (directory / filename).write_text("".join(lines))


@pytest.fixture
def segmented(tmp_path):
    """Write a stereo recording of 10 s, and a training set of its left channel from 1 to 6 s."""
    root = tmp_path / "data"
    write_signal(root / "all.wav", np.random.default_rng(0).normal(0, 0.1, (80000, 2)), 8000)
    write_segmented_set(root / "train", "../all.wav", [f"{n} {n + 1} 0" for n in range(1, 6)])
    shutil.copy(root / "train/grammar.yaml", root)
    return root


def prepare_names(root, output_directory):
    """Run prepare, and return the utterance names of the training set and the test set."""
    run_cli("prepare", root, "-o", output_directory)
    manifests = (Artefact(output_directory / f"{name}.npz") for name in ("train", "test"))
    return [[u.name for u in load_utterances(manifest)] for manifest in manifests]


@pytest.mark.parametrize(
    ("audio_path", "fields"),
    [
        ("../all.wav", "5.5 6.5 0"),
        ("../all.wav", "2.2 2.8 0"),
        ("../all.wav", "0 -1 0"),
        ("../all.wav", "2 3 1"),
        ("../all.wav", "2 3"),
        ("../all.wav", None),
        ("../train/../all.wav", "0.5 1.5 0"),
        ("../symbolic.wav", "0.5 1.5 0"),
        ("../hard.wav", "0.5 1.5 0"),
        ("../copy.wav", "0.5 1.5 0"),
    ],
)
def test_test_audio_that_overlaps_training_is_rejected(segmented, tmp_path, audio_path, fields):
    (segmented / "symbolic.wav").symlink_to("all.wav")
    (segmented / "hard.wav").hardlink_to(segmented / "all.wav")
    shutil.copy(segmented / "all.wav", segmented / "copy.wav")
    write_segmented_set(segmented / "test", audio_path, [fields])
    if fields is None:
        (segmented / "test/segments").unlink()
        (segmented / "test/wav.scp").write_text(f"test0 {audio_path}")
    message = run_cli_expecting_error("prepare", segmented, "-o", tmp_path / "out")
    assert "overlaps the training utterance" in message


def test_adjacent_segments_and_other_recordings_do_not_overlap(segmented, tmp_path):
    write_segmented_set(segmented / "test", "../all.wav", ["0 1", "5.99 7"])
    assert prepare_names(segmented, tmp_path / "out")[1] == ["test0", "test1"]
    write_signal(segmented / "test/all.wav", np.random.default_rng(1).normal(0, 0.1, 80000), 8000)
    write_segmented_set(segmented / "test", "all.wav", ["2 3"])
    assert prepare_names(segmented, tmp_path / "out")[1] == ["test0"]


def test_held_out_segments_that_overlap_training_are_rejected(segmented, tmp_path):
    write_segmented_set(segmented / "train", "../all.wav", [f"{n} {n + 1.5}" for n in range(8)])
    assert "overlaps" in run_cli_expecting_error("prepare", segmented, "-o", tmp_path / "out")


@pytest.mark.parametrize("argument", [".", "Test"])
def test_given_split_overrides_the_tables_of_the_root(segmented, tmp_path, argument):
    write_segmented_set(segmented, "all.wav", [f"{n} {n + 1}" for n in range(10)])
    write_segmented_set(segmented / "Test", "../all.wav", ["7 8"])
    names = prepare_names(segmented / argument, tmp_path / "out")
    assert names == [[f"train{index}" for index in range(5)], ["Test0"]]


def test_partial_split_next_to_the_tables_of_the_root_is_not_ignored(segmented, tmp_path):
    arguments = "prepare", segmented, "-o", tmp_path / "out"
    write_segmented_set(segmented, "all.wav", [f"{n} {n + 1}" for n in range(6)])
    write_segmented_set(segmented / "eval", "../all.wav", ["7 8"])
    assert "contains eval, but no directory named test" in run_cli_expecting_error(*arguments)
    (segmented / "eval").rename(segmented / "test")
    shutil.rmtree(segmented / "train")
    names = prepare_names(segmented, tmp_path / "out")
    assert names == [[f"data{index}" for index in range(6)], ["eval0"]]
    (segmented / "test/wav.scp").unlink()
    assert "test has utt2spk, but no wav.scp" in run_cli_expecting_error(*arguments)


def test_relative_paths_have_one_base_directory(corpus, tmp_path):
    arguments = "prepare", corpus, "-o", tmp_path / "out"
    shutil.copytree(corpus / "audio", tmp_path / "audio")
    (corpus / "audio/0-0.wav").unlink()
    assert f"{corpus}/audio/0-0.wav does not exist" in run_cli_expecting_error(*arguments)
    shutil.rmtree(corpus / "audio")
    run_cli(*arguments)
    paths = collect_audio_paths(load_utterances(Artefact(tmp_path / "out/train.npz")))
    assert {path.rpartition("/")[0] for path in paths} == {str(tmp_path / "audio")}


def test_unknown_home_directory_is_reported_as_a_missing_file(corpus, tmp_path):
    table_path = corpus / "wav.scp"
    table_path.write_text(table_path.read_text().replace("audio/0-0", "~no-such-user/0-0"))
    assert "~no-such-user/0-0.wav does not exist" in run_cli_expecting_error(
        "prepare", corpus, "-o", tmp_path
    )


def test_speaker_removed_from_the_corpus_is_no_longer_enrolled(corpus, tmp_path):
    def enrol_speakers(output_name):
        run_cli("prepare", corpus, "-o", tmp_path / output_name)
        run_cli("pick-exemplars", tmp_path / output_name / "train.npz", "-o", tmp_path / "models")
        return {path.stem for path in (tmp_path / "models").glob("[a-z]*.npz")}

    table_path = corpus / "utt2spk"
    assert enrol_speakers("first") == {"ann"}
    table_path.write_text(table_path.read_text().replace(" ann", " anne"))
    assert enrol_speakers("second") == {"ann", "anne"}
    assert enrol_speakers("first") == {"anne"}
    assert Artefact(tmp_path / "models/retired/ann.npz").info["speaker"] == "ann"
