"""Enhancement, identification, recognition and separation of recordings of the demo's voices."""

import tracemalloc

import numpy as np
import pytest
import soundfile
from conftest import run_cli
from scipy.signal import butter, resample_poly, sosfilt, sosfiltfilt

import chimesep
from chimesep.dsp.activity import detect_passband
from chimesep.scoring.metrics import compute_edit_distance, compute_si_sdr
from chimesep.store.audio import Clip, read_audio
from chimesep.store.config import STAGES_DIRECTORY

RATE = 16000
DEMO_DIRECTORY = STAGES_DIRECTORY / "demo"
TRAINING_SENTENCE_COUNT = 100
RNG = np.random.default_rng(0)


def read_speaker_lines(filename, speaker):
    lines = (DEMO_DIRECTORY / filename).read_text().splitlines()
    speakers = dict(map(str.split, (DEMO_DIRECTORY / "utt2spk").read_text().splitlines()))
    return [line for line in lines if speakers[line.split()[0]] == speaker]


def read_sentence(speaker, index):
    """Return the signal and words at position -index. No model was trained on these sentences."""
    _, recording, start, stop = read_speaker_lines("segments", speaker)[-index].split()
    clip = Clip(str(DEMO_DIRECTORY / f"{recording}.ogg"), float(start), float(stop))
    signal = read_audio(clip, RATE)[:, 0]
    return 0.05 * signal / signal.std(), read_speaker_lines("text", speaker)[-index].split()[1:]


def read_signal(speaker, index):
    return read_sentence(speaker, index)[0]


def join_with_pauses(*signals):
    pause = np.zeros(RATE * 3 // 4)
    return np.concatenate([pause, *(part for signal in signals for part in (signal, pause))])


def add_white_noise(signal, snr):
    return signal + RNG.normal(0, signal.std() * 10 ** (-snr / 20), signal.shape)


def add_impulse(signal):
    impulse = RNG.normal(0, 1, 1600) * np.exp(-np.arange(1600) / 400)
    return signal + np.pad(impulse, (2000, len(signal) - 3600))


def add_mains_hum(signal):
    harmonics = 0.05 * np.sin(2 * np.pi * np.outer(np.arange(len(signal)), [50, 150]) / RATE)
    return signal + harmonics @ [1, 0.3]


def apply_telephone_filter(signal):
    return sosfilt(butter(10, [300, 3400], "bandpass", fs=RATE, output="sos"), signal)


def transcribe_words(models, audio):
    return [word for *_, word in models.transcribe(audio, RATE)]


DISTORTIONS = {
    "impulse": add_impulse,
    "telephone": apply_telephone_filter,
    "denormal tail": lambda signal: np.append(signal, np.full(5 * RATE, 1e-40)),
    "opposite channels": lambda signal: np.column_stack([signal, -signal]),
    "dc offset": lambda signal: signal + 0.3,
    "hum": add_mains_hum,
}


@pytest.fixture(scope="session")
def demo_models(tmp_path_factory):
    """Return a models directory for two of the demo's speakers, with default model sizes."""
    directory = tmp_path_factory.mktemp("voices")
    corpus = directory / "two"
    corpus.mkdir()
    speakers = "john", "cori"
    for filename in "segments", "text", "utt2spk":
        lines = []
        for speaker in speakers:
            lines += read_speaker_lines(filename, speaker)[:TRAINING_SENTENCE_COUNT]
        (corpus / filename).write_text("\n".join(lines))
    (corpus / "wav.scp").write_text(
        "".join(f"{speaker} {DEMO_DIRECTORY}/{speaker}.ogg\n" for speaker in speakers)
    )
    targets_by_experiment = {
        "chime": ["models/sid-ms-group.npz", "models/mapping-ms-group.npz"],
        "ssc": ["models/nhmm"],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.setenv("SET", "gaussians=1 held_out=0.02 nhmm.iterations=10")
        for experiment, targets in targets_by_experiment.items():
            run_cli("experiment", experiment, "two", *targets)
    return directory / "data/cache/two/models"


@pytest.fixture(scope="session")
def models(demo_models):
    return chimesep.load(demo_models)


@pytest.mark.parametrize("with_models", [False, True])
@pytest.mark.parametrize("speaker", ["john", "ljspeech"])
@pytest.mark.parametrize(("snr", "min_si_sdr"), [(0, 9), (15, 19), (35, 34)])
def test_enhancement_reaches_the_si_sdr_and_keeps_a_quiet_sentence(
    models, with_models, speaker, snr, min_si_sdr
):
    loud = read_signal(speaker, 1)
    quiet = 0.3 * read_signal(speaker, 2)
    clean = join_with_pauses(loud, quiet)
    enhancer = models if with_models else chimesep.load()
    enhanced = enhancer.enhance(add_white_noise(clean, snr), RATE)
    assert compute_si_sdr(clean, enhanced) > min_si_sdr
    quiet_only = join_with_pauses(0 * loud, quiet)
    assert enhanced @ quiet_only / (quiet_only @ quiet_only) > (0.89 if snr else 0.5)


def test_strength_controls_the_noise_attenuation():
    noisy = add_white_noise(join_with_pauses(read_signal("cori", 1)), 5)
    unchanged, default, strongest = (
        chimesep.load().enhance(noisy, RATE, strength=strength) for strength in (0, 1, 2)
    )
    np.testing.assert_allclose(unchanged, noisy, atol=1e-5)
    assert strongest[:8000].std() < default[:8000].std() < 0.1 * noisy[:8000].std()


def test_frequencies_above_8_khz_are_kept_in_speech_and_attenuated_in_pauses():
    speech = resample_poly(join_with_pauses(read_signal("john", 1)), 3, 1)
    high_band = sosfilt(butter(8, 12000, "highpass", fs=48000, output="sos"), np.abs(speech))
    noise = RNG.normal(0, 1e-4, len(speech))
    enhanced = chimesep.load().enhance(speech + high_band + noise, 48000)
    assert enhanced @ high_band / (high_band @ high_band) > 0.7
    assert enhanced[:24000].std() < 0.5 * noise.std()


def test_a_long_recording_has_continuous_block_boundaries_and_bounded_memory():
    speech = np.concatenate([read_signal("cori", index) for index in range(1, 9)]).astype("f4")
    peak_bytes = []
    for seconds in 200, 400:
        audio = np.resize(speech, (seconds * RATE, 1))
        boundary_errors = []
        offset = 0
        tracemalloc.start()
        for block in chimesep.load().enhance_blocks(audio, RATE):
            errors = np.abs(block - audio[offset : offset + len(block)])
            boundary_errors.append(errors[[0, -1]].max())
            offset += len(block)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert offset == len(audio)
        assert max(boundary_errors) < 0.01
    assert peak_bytes[1] < 1.3 * peak_bytes[0]


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_distortions_do_not_change_the_speakers_or_words(models, distortion):
    distort = DISTORTIONS[distortion]
    john, cori = read_signal("john", 1), read_signal("cori", 3)
    audio = distort(join_with_pauses(john))
    expected_words = transcribe_words(models, join_with_pauses(john))
    assert len(expected_words) == 6
    assert models.identify(audio, RATE)[0].speaker == "john"
    assert compute_edit_distance(expected_words, transcribe_words(models, audio)) <= 1
    mixture = distort(join_with_pauses(john + np.resize(np.pad(cori, (0, RATE)), len(john))))
    assert {voice.speaker for voice in models.separate(mixture, RATE)} == {"john", "cori"}


def test_a_recording_of_many_sentences_is_transcribed_and_diarised(demo_models, tmp_path):
    order = [("john", 1), ("cori", 1), ("cori", 2), ("john", 2)] * 3
    signals, sentences = zip(*(read_sentence(*item) for item in order), strict=True)
    path = tmp_path / "a.wav"
    soundfile.write(path, add_white_noise(join_with_pauses(*signals), 20), RATE)
    rows = run_cli("sc-decode", path, "-m", demo_models).splitlines()
    hypothesis = [row.split("\t")[3] for row in rows]
    reference = [word for words in sentences for word in words]
    assert len(hypothesis) == 6 * len(order)
    assert compute_edit_distance(reference, hypothesis) <= len(order)
    run_cli("sid", path, "-m", demo_models, "-o", tmp_path / "a.rttm")
    turns = [line.split() for line in (tmp_path / "a.rttm").read_text().splitlines()]
    starts = np.cumsum([0, *map(len, signals)])[:-1] / RATE + 0.75 * np.arange(1, len(order) + 1)
    for time, (speaker, _) in zip(starts + 0.7, order, strict=True):
        speakers = [turn[7] for turn in turns if 0 < time - float(turn[3]) < float(turn[4])]
        assert speakers == [speaker]


@pytest.mark.parametrize("command", ["sid", "sc-decode", "nfhmm-separate"])
def test_noise_alone_is_reported_as_no_speech(demo_models, tmp_path, command, caplog):
    soundfile.write(tmp_path / "a.wav", 0.1 * add_impulse(RNG.normal(0, 0.1, 3 * RATE)), RATE)
    output_options = ["-o", tmp_path] if command == "nfhmm-separate" else []
    assert run_cli(command, tmp_path / "a.wav", "-m", demo_models, *output_options) == ""
    assert "no speech" in caplog.text


def test_out_of_grammar_speech_is_rejected(models):
    sentence, reference = read_sentence("john", 4)
    reversed_speech = read_signal("john", 5)[::-1]
    recognition = models.recognise(join_with_pauses(sentence, reversed_speech), RATE)
    assert compute_edit_distance(reference, [word for *_, word in recognition.words]) <= 1
    assert recognition.rejected[0].start == pytest.approx(1.5 + len(sentence) / RATE, abs=0.3)


def test_separation_removes_noise_from_both_talkers(models):
    speakers = ["john", "cori"]
    sources = [
        join_with_pauses(np.resize(np.pad(read_signal(speaker, 6), (0, RATE)), 2 * RATE))
        for speaker in speakers
    ]
    voices = models.separate(add_white_noise(sum(sources), 8), RATE, speakers)
    for voice, source in zip(voices, sources, strict=True):
        assert compute_si_sdr(source, voice.audio) > 5
        assert voice.audio[:6000].std() < 0.02 * source.std()


def test_the_passband_excludes_only_weak_bands_at_the_edges():
    band_limited = np.array([0.001, 0.1, 1, 2, 0.01, 1, 1, 1, 1, 0.2, 0.002])
    assert detect_passband(band_limited) == range(2, 9)
    assert detect_passband(np.array([0.1, 1, 2, 1, 0.1])) == range(5)


def test_five_sentences_enrol_an_unknown_speaker_and_reduce_word_errors(demo_models, tmp_path):
    models = chimesep.load(demo_models)
    sentences = [read_sentence("ljspeech", index) for index in range(15, 35)]
    audio = add_white_noise(join_with_pauses(*(signal for signal, _ in sentences)), 15)
    reference = [word for _, words in sentences for word in words]
    errors_before = compute_edit_distance(reference, transcribe_words(models, audio))
    reversed_speech = join_with_pauses(read_signal("ljspeech", 1)[::-1])
    assert models.identify(reversed_speech, RATE)[0].speaker == "(unknown)"
    with pytest.raises(chimesep.InputError, match="one of the corpus's"):
        models.enrol("john", [audio], RATE)
    recordings = [join_with_pauses(read_signal("ljspeech", index)) for index in range(10, 15)]
    models.enrol("lj", recordings, RATE)
    models.save(tmp_path)
    reloaded = chimesep.load(tmp_path)
    assert reloaded.loader.enrolled_speakers["lj"].labels.utterances
    assert compute_edit_distance(reference, transcribe_words(reloaded, audio)) < errors_before
    assert reloaded.identify(audio, RATE)[0].speaker == "lj"
    for speaker in "john", "cori":
        ranking = reloaded.identify(join_with_pauses(read_signal(speaker, 1)), RATE)
        assert ranking[0].speaker == speaker


@pytest.mark.parametrize("speaker", ["john", "cori"])
def test_enhancement_does_not_degrade_steeply_filtered_telephone_speech(speaker):
    band_pass = butter(8, [300, 3400], "band", fs=RATE, output="sos")
    speech = join_with_pauses(*(read_signal(speaker, index) for index in (1, 2, 3)))
    clean = sosfiltfilt(band_pass, speech)
    noisy = sosfiltfilt(band_pass, add_white_noise(speech, 30))
    enhanced = chimesep.load().enhance(noisy, RATE)
    assert compute_si_sdr(clean, enhanced) > compute_si_sdr(clean, noisy) - 1
