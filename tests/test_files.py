"""Reading and writing audio files, and the commands for audio files with stub models."""

import io
import os
import resource
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile
from conftest import invoke_cli, run_cli, run_cli_expecting_error
from praatio import textgrid

from chimesep.messages import InputError
from chimesep.pipeline.recordings import batch
from chimesep.scoring.transcripts import (
    Transcript,
    Turn,
    Word,
    escape_separators,
    format_ctm,
    format_rttm,
)
from chimesep.store import decoder, encoder
from chimesep.store.audio import Clip, Recording, read_audio_format, read_native_audio, write_audio

RATE = 16000


def make_chirp(seconds=6, channels=1):
    time = np.arange(round(seconds * RATE))[:, None] / RATE
    frequency = 200 + 100 * np.arange(channels) + 40 * time
    return (0.3 * np.sin(2 * np.pi * frequency * time)).astype(np.float32)


def compute_snr(reference, estimate):
    return 10 * np.log10(np.sum(reference**2) / np.sum((reference - estimate) ** 2))


class UnseekableFile(io.BytesIO):
    """A pipe, in which an encoder cannot seek back to write the length."""

    def seekable(self):
        return False


def encode_with_ffmpeg(
    container_format, codec, signal=None, *, rate=RATE, file_type=io.BytesIO, **options
):
    signal = make_chirp() if signal is None else signal
    file = file_type()
    with av.open(file, "w", container_format, container_options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(signal.T.copy(), "flt", "mono")
        frame.rate = RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def encode_with_libsndfile(container_format, encoding):
    soundfile.write(file := io.BytesIO(), make_chirp(), RATE, encoding, format=container_format)
    return file.getvalue()


def make_mp3_without_length():
    # Noise needs a higher bit rate, so a length estimated from the first frames is wrong.
    signal = make_chirp()
    file = io.BytesIO()
    signal[:RATE] += np.random.default_rng(0).normal(0, 0.1, (RATE, 1))
    soundfile.write(file, signal, RATE, format="MP3", bitrate_mode="VARIABLE", compression_level=0)
    assert b"Xing" in file.getvalue()
    return file.getvalue().replace(b"Xing", b"\0\0\0\0")


def set_data_size(wav, size):
    offset = wav.index(b"data") + 4
    return wav[:offset] + size.to_bytes(4, "little") + wav[offset + 4 :]


def make_mp3_with_latin1_tags():
    return encode_with_libsndfile("MP3", "MPEG_LAYER_III") + b"TAG" + b"Caf\xe9".ljust(125, b"\0")


FILE_FACTORIES = {
    "tagged.mp3": make_mp3_with_latin1_tags,
    "memo.m4a": lambda: encode_with_ffmpeg("ipod", "aac"),
    "radio.aac": lambda: encode_with_ffmpeg("adts", "aac"),
    "browser.webm": lambda: encode_with_ffmpeg("webm", "libopus", file_type=UnseekableFile),
    "constant.mp3": lambda: encode_with_ffmpeg("mp3", "libmp3lame", write_xing="0"),
    "variable.mp3": make_mp3_without_length,
    "streamed.flac": lambda: encode_with_ffmpeg("flac", "flac", file_type=UnseekableFile),
    "size-0.wav": lambda: set_data_size(encode_with_libsndfile("WAV", "PCM_16"), 0),
    "size-huge.wav": lambda: set_data_size(encode_with_libsndfile("WAV", "PCM_16"), 0x7FFFFFFF),
    "size-all-ones.wav": lambda: set_data_size(encode_with_libsndfile("WAV", "PCM_16"), 0xFFFFFFFF),
    "gsm.wav": lambda: encode_with_libsndfile("WAV", "GSM610"),
    "vorbis.ogg": lambda: encode_with_libsndfile("OGG", "VORBIS"),
    "misnamed.wav": lambda: encode_with_libsndfile("MP3", "MPEG_LAYER_III"),
}


@pytest.mark.parametrize("name", FILE_FACTORIES)
def test_common_formats_are_read_completely_and_in_clips(tmp_path, name):
    (path := tmp_path / name).write_bytes(FILE_FACTORIES[name]())
    recording = Recording(path)
    assert (recording.rate, recording.encoding) == (RATE, "PCM_16")
    assert 5.99 <= len(recording) / RATE < 6.2
    assert recording[5 * RATE : 6 * RATE].std() == pytest.approx(make_chirp().std(), rel=0.15)
    assert read_audio_format(path).samples == len(recording)
    clip, _ = read_native_audio(Clip(str(path), 4.5, 5.75))
    np.testing.assert_array_equal(clip, recording[72000:92000])


@pytest.mark.parametrize(
    ("name", "encoding", "channels"),
    [
        *[("a.wav", f"PCM_{bits}", 2) for bits in ("U8", 16, 24, 32)],
        *[("a.wav", encoding, 1) for encoding in ("FLOAT", "DOUBLE", "ULAW", "ALAW")],
        ("a.wav", "PCM_16", 10),
        ("a.flac", "PCM_16", 1),
        ("a.flac", "PCM_24", 8),
        ("a.aiff", "PCM_16", 2),
        ("a.nist", "PCM_16", 2),
    ],
)
def test_lossless_clips_are_exact(tmp_path, name, encoding, channels):
    soundfile.write(path := tmp_path / name, make_chirp(6, channels), RATE, encoding)
    original, _ = soundfile.read(path, dtype="float32", always_2d=True)
    assert read_audio_format(path) == (RATE, len(original), channels)
    assert Recording(path).encoding == encoding
    for start, stop in (0, 96000), (1, 2), (4096, 8192), (12345, 90001), (95990, 96000):
        clip, _ = read_native_audio(Clip(str(path), start / RATE, stop / RATE))
        np.testing.assert_array_equal(clip, original[start:stop])


@pytest.mark.parametrize("encoding", ["PCM_16", "FLOAT"])
def test_libsndfile_and_ffmpeg_agree_on_wav_with_extra_chunks(tmp_path, monkeypatch, encoding):
    wav = encode_with_libsndfile("WAV", encoding)
    odd_sized_chunk = b"note\x03\0\0\0abc\0"
    (path := tmp_path / "a.wav").write_bytes(
        wav[:12] + odd_sized_chunk + wav[12:] + odd_sized_chunk
    )
    with decoder.open_decoder(path) as opened:
        assert isinstance(opened, decoder._LibsndfileDecoder)
        assert opened.sample_count == 6 * RATE
    recording = Recording(path)
    monkeypatch.setattr(decoder, "find_data_chunk", lambda _: None)
    np.testing.assert_array_equal(recording[:], Recording(path)[:])


@pytest.mark.parametrize("encoding", ["PCM_16", "PCM_24", "FLOAT"])
def test_big_endian_wav_is_read_exactly(tmp_path, encoding):
    soundfile.write(path := tmp_path / "a.wav", make_chirp(), RATE, encoding, endian="BIG")
    expected, _ = soundfile.read(path, dtype="float32", always_2d=True)
    np.testing.assert_array_equal(Recording(path)[:], expected)


@pytest.mark.parametrize("link_count", [1, 2])
def test_opus_keeps_its_recorded_rate_and_its_timing(tmp_path, link_count):
    (path := tmp_path / "a.ogg").write_bytes(
        b"".join(encode_with_libsndfile("OGG", "OPUS") for _ in range(link_count))
    )
    original = Recording(path)
    assert read_audio_format(path)[:2] == (RATE, len(original))
    assert len(original) == pytest.approx(link_count * 96000, abs=(link_count - 1) * 400)
    reference, _ = soundfile.read(io.BytesIO(encode_with_libsndfile("OGG", "OPUS")), always_2d=True)
    for start, stop in (0, 9000), (3300, 9000), (50001, 70000), (90000, 96000):
        clip, _ = read_native_audio(Clip(str(path), start / RATE, stop / RATE))
        assert compute_snr(reference[start:stop], clip) > 22  # an offset of one sample gives less


@pytest.mark.parametrize(
    "format_and_encoding",
    [
        "WAV PCM_16",
        "RF64 PCM_16",
        "AIFF PCM_16",
        "NIST PCM_16",
        "FLAC PCM_16",
        "MP3 MPEG_LAYER_III",
    ],
)
def test_a_truncated_file_is_refused(tmp_path, format_and_encoding):
    original = encode_with_libsndfile(*format_and_encoding.split())
    (path := tmp_path / "a").write_bytes(original[: len(original) // 4 * 2])
    with pytest.raises(InputError, match=r"truncated|cannot be read"):
        read_native_audio(Clip(str(path)))


@pytest.mark.parametrize("tags", ["0", "4"])
@pytest.mark.parametrize("rate", [RATE, 44100])
def test_concatenated_mp3s_are_read_completely_or_refused(tmp_path, tags, rate):
    parts = [
        encode_with_ffmpeg("mp3", "libmp3lame", rate=part_rate, id3v2_version=tags)
        for part_rate in (RATE, rate)
    ]
    (path := tmp_path / "a.mp3").write_bytes(b"".join(parts))
    try:
        recording = Recording(path)
    except InputError:
        return
    assert len(recording) / recording.rate == pytest.approx(12, abs=0.3)


@pytest.mark.parametrize("name", ["concat:b.wav", "file:b.wav", "%d.wav", os.fsdecode(b"\xe9.wav")])
def test_filename_is_not_parsed_as_a_url_or_pattern(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    soundfile.write("b.wav", make_chirp(1), RATE)
    Path(name).write_bytes(encode_with_libsndfile("WAV", "PCM_16"))
    assert len(Recording(name)) == 6 * RATE


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile b.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:6\n#EXTINF:6,\nb.mp3\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_is_not_followed(tmp_path, name, text):
    (tmp_path / "b.mp3").write_bytes(encode_with_libsndfile("MP3", "MPEG_LAYER_III"))
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="cannot be read as audio"):
        Recording(tmp_path / name)


def test_threads_slice_a_recording_as_an_array(tmp_path):
    soundfile.write(tmp_path / "a.wav", signal := make_chirp(6, 2), RATE, "FLOAT")
    recording = Recording(tmp_path / "a.wav")
    slices = [slice(start, start + 9000) for start in range(0, 99000, 500)]
    slices += [slice(None), slice(-5, None), slice(7, 3)]
    with ThreadPoolExecutor(4) as pool:
        for key, part in zip(slices, pool.map(recording.__getitem__, slices), strict=True):
            np.testing.assert_array_equal(part, signal[key])


class StubModels:
    """Models with fixed results. A file shorter than one second has no speech."""

    def __init__(self, *_):
        pass

    def enhance_blocks(self, audio, rate, *, noise, speaker, strength):
        for start in range(0, len(audio), rate):
            yield 2 * strength * audio[start : start + rate]

    def diarise(self, audio, rate, *, noise):
        if len(audio) < rate:
            return SimpleNamespace(ranking=[], turns=[])
        return SimpleNamespace(ranking=[("ann b", 0.5)], turns=[(0.25, 1, "ann b")])

    def recognise(self, audio, rate, *, noise):
        if len(audio) < rate:
            return SimpleNamespace(words=[], rejected=[])
        return SimpleNamespace(words=[Word(0.25, 1, "yes")], rejected=[(2, 3.5)])

    def separate_blocks(self, audio, rate, speakers, *, target):
        halves = (audio[:rate], "yes"), (audio[rate:], "no")
        blocks = (
            [SimpleNamespace(audio=gain * signal, words=[word]) for gain in (1, -1)]
            for signal, word in halves
        )
        names = speakers or [target or "ann", "(unknown)"]
        return (names if len(audio) >= rate else []), blocks


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "Models", StubModels)
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.flac", make_chirp(6, 2), RATE, "PCM_24")
    return tmp_path


OUTPUT_PATHS = {
    "sid": ("out.rttm", "out.rttm"),
    "sc-decode": ("out", "out/a.TextGrid"),
    "enhance": ("out", "out/a.wav"),
    "nfhmm-separate": ("out", "out/a.2.unknown.wav"),
}


@pytest.mark.parametrize("name", OUTPUT_PATHS)
def test_bad_files_do_not_stop_a_batch(work_directory, name):
    Path("text.wav").write_text("no sound")
    soundfile.write("silent.wav", 0 * make_chirp(), RATE)
    Path(latin1_name := os.fsdecode(b"caf\xe9.m4a")).write_bytes(encode_with_ffmpeg("ipod", "aac"))
    paths = "text.wav", "absent.wav", latin1_name, "silent.wav", "a.flac"
    result = invoke_cli(name, *paths, "-m", work_directory, "-o", OUTPUT_PATHS[name][0])
    assert result.exit_code == 1
    assert b"caf\xe9." in result.stdout_bytes
    assert Path(OUTPUT_PATHS[name][1]).stat().st_size
    assert "text.wav cannot be read" in result.stderr
    assert "absent.wav does not exist" in result.stderr
    assert ("silent.wav is digital silence" in result.stderr) == (name != "enhance")


@pytest.mark.parametrize("name", ["sc-decode", "enhance", "nfhmm-separate"])
def test_user_files_are_replaced_only_with_force(work_directory, name):
    arguments = name, "a.flac", "-m", work_directory, "-o", "out"
    output_path = Path(OUTPUT_PATHS[name][1])
    output_path.parent.mkdir()
    output_path.write_bytes(user_content := encode_with_libsndfile("WAV", "PCM_16"))
    assert "--force" in run_cli_expecting_error(*arguments)
    assert output_path.read_bytes() == user_content
    run_cli(*arguments, "--force")
    assert output_path.read_bytes() != user_content
    run_cli(*arguments)


def test_edited_textgrid_is_not_replaced(work_directory):
    arguments = "sc-decode", "a.flac", "-m", work_directory, "-o", "out"
    run_cli(*arguments)
    grid = textgrid.openTextgrid("out/a.TextGrid", False)
    assert [tuple(entry) for entry in grid.getTier("words").entries] == [(0.25, 1, "yes")]
    grid.getTier("words").insertEntry((1, 2, "no"))
    grid.save("out/a.TextGrid", "long_textgrid", includeBlankSpaces=True)
    assert "was edited" in run_cli_expecting_error(*arguments)


@pytest.mark.parametrize("name", ["sid", "sc-decode", "nfhmm-separate"])
def test_no_speech_is_a_warning(work_directory, name, caplog):
    soundfile.write("short.wav", make_chirp(0.5), RATE)
    assert not run_cli(name, "short.wav", "-m", work_directory, "-o", OUTPUT_PATHS[name][0])
    assert "short.wav: no speech" in caplog.text


def test_turns_words_and_talkers_are_reported(work_directory, caplog):
    assert (
        run_cli("sid", "a.flac", "-m", work_directory, "-o", "a.rttm")
        == "a.flac\t1\tann b\t0.500\n"
    )
    assert Path("a.rttm").read_text() == "SPEAKER a 1 0.250 0.750 <NA> <NA> ann_b <NA> <NA>\n"
    run_cli("sc-decode", "a.flac", "-m", work_directory, "-o", "a.ctm")
    assert Path("a.ctm").read_text() == "a 1 0.250 0.750 yes\n"
    assert "a.flac: the speech at 2.0-3.5 s does not fit" in caplog.text
    arguments = "nfhmm-separate", "a.flac", "-m", work_directory, "-o", ".", "--target", "bo"
    assert run_cli(*arguments) == "a.1.bo.wav\tbo\tyes no\na.2.unknown.wav\t(unknown)\tyes no\n"
    np.testing.assert_allclose(soundfile.read("a.2.unknown.wav")[0], -make_chirp(6, 2), atol=1e-6)
    assert "not both" in run_cli_expecting_error(*arguments, "--speakers", "ann", "bo")


@pytest.mark.parametrize("name", ["b.wav", "b.flac", "b.aiff", "b.ogg", "b.mp3"])
def test_output_is_attenuated_rather_than_clipped(work_directory, caplog, name):
    run_cli("enhance", "a.flac", "--strength", "2", "-o", name)
    assert "attenuated by 1.6 dB" in caplog.text
    assert compute_snr(make_chirp(6, 2) * 0.999 / 0.3, Recording(name)[:]) > 15
    if name not in ("b.ogg", "b.mp3"):
        np.testing.assert_allclose(
            soundfile.read(name)[0], make_chirp(6, 2) * 0.999 / 0.3, atol=1e-5
        )
        assert soundfile.info(name).subtype == "PCM_24"


def test_error_for_audio_in_place_of_artefact_does_not_advise_deletion(work_directory):
    for arguments in ("export", "a.flac", "-o", "a.ctm"), ("train-gmm", "a.flac", "-o", "a.npz"):
        message = run_cli_expecting_error(*arguments)
        assert "not a chimesep artefact" in message
        assert "delete" not in message
        assert "remove" not in message


@pytest.mark.parametrize("name", ["long.wav", "long.flac"])
def test_clips_are_exact_across_blocks_and_after_file_replacement(tmp_path, name):
    path = tmp_path / name
    for seed in 0, 1:
        original = np.random.default_rng(seed).integers(-9999, 9999, (200_000 + seed, 2), "i2")
        soundfile.write(path, original, RATE)
        for start, stop in (0, 65_536), (65_535, 65_537), (100, 200_000):
            clip, _ = read_native_audio(Clip(str(path), start / RATE, stop / RATE))
            np.testing.assert_array_equal(clip * 32768, original[start:stop])
            clip[:] = 0  # this must not modify the cache


@pytest.fixture
def forbid_processing(monkeypatch):
    for method in "enhance_blocks", "diarise", "recognise", "separate_blocks":
        monkeypatch.setattr(StubModels, method, lambda *_, **__: pytest.fail("the models ran"))


@contextmanager
def limit_file_size(max_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def write_wav_with_metadata(path, layout="mono", tags=None):
    """Write a chirp with a different frequency in each channel, and return the signal."""
    signal = make_chirp(6, av.AudioLayout(layout).nb_channels)
    options = {"write_bext": "1"} if tags else {}
    with av.open(path, "w", container_options=options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream("pcm_s16le", RATE, layout=layout)
        frame = av.AudioFrame.from_ndarray(signal.reshape(1, -1), "flt", layout)
        frame.rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return signal


def copy_audio(input_path, output_path):
    run_cli("enhance", input_path, "--strength", "0.5", "-o", output_path)  # the stub's gain is 1
    return Recording(output_path)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
@pytest.mark.parametrize("missing_bytes", [1, 500, 5000])
@pytest.mark.parametrize("tags", [{}, {"time_reference": "1"}])
def test_full_disk_raises_and_leaves_no_file(tmp_path, suffix, missing_bytes, tags):
    signal = make_chirp()
    metadata = decoder.AudioMetadata(tags)
    output_format = encoder.OutputFormat(RATE, *signal.shape, "PCM_16", metadata)
    encoder.write_blocks(path := tmp_path / f"a.{suffix}", [signal], output_format)
    size = path.stat().st_size
    path.unlink()
    with (
        pytest.raises(OSError, match=f"too large.*a.{suffix}"),
        limit_file_size(size - missing_bytes),
    ):
        encoder.write_blocks(path, [signal], output_format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["sc-decode", "enhance", "nfhmm-separate"])
def test_output_of_another_input_is_kept(work_directory, name):
    Path("day2").mkdir()
    soundfile.write("day2/a.flac", make_chirp(3), RATE)
    options = "-m", work_directory, "-o", "out"
    run_cli(name, "a.flac", *options)
    content = Path(OUTPUT_PATHS[name][1]).read_bytes()
    assert "another input" in run_cli_expecting_error(name, "day2/a.flac", *options)
    assert Path(OUTPUT_PATHS[name][1]).read_bytes() == content
    run_cli(name, work_directory / "a.flac", *options)
    assert not any(b"a.flac" in path.read_bytes() for path in Path("out").iterdir())


@pytest.mark.usefixtures("forbid_processing")
@pytest.mark.parametrize("name", OUTPUT_PATHS)
@pytest.mark.parametrize("output", ["-", "fifo", "fifo.wav", "fifo.rttm", "fifo.ctm"])
def test_streams_are_refused_before_processing(work_directory, name, output):
    if output != "-":
        os.mkfifo(output)
    assert output in run_cli_expecting_error(name, "a.flac", "-m", work_directory, "-o", output)
    assert not Path("-").exists()
    assert output == "-" or Path(output).is_fifo()


@pytest.mark.parametrize(
    ("suffix", "layout"),
    [
        *[
            (suffix, layout)
            for suffix in ("wav", "flac", "ogg")
            for layout in ("3.0", "quad", "5.0", "5.1", "6.1", "7.1")
        ],
        *[
            (suffix, layout)
            for suffix in ("wav", "flac")
            for layout in ("2.1", "5.1(side)", "FL+FR+TC")
        ],
    ],
)
def test_channel_layout_is_kept(work_directory, suffix, layout):
    signal = write_wav_with_metadata("in.wav", layout)
    output = copy_audio("in.wav", f"out.{suffix}")
    assert av.AudioLayout(output.metadata.layout) == av.AudioLayout(layout)
    assert compute_snr(signal, output[:]) > (15 if suffix == "ogg" else 70)


@pytest.mark.parametrize("suffix", ["ogg", "aiff"])
def test_unsupported_channel_layout_is_a_warning(work_directory, suffix, caplog):
    write_wav_with_metadata("in.wav", "2.1")
    copy_audio("in.wav", f"out.{suffix}")
    assert "cannot store the channel layout 2.1" in caplog.text


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff"])
def test_tags_and_timecode_are_kept(work_directory, suffix):
    tags = {"title": "Take 2", "artist": "Bo", "description": "hall", "originator": "recorder"}
    write_wav_with_metadata("in.wav", tags=tags | {"time_reference": str(1 << 33)})
    output_tags = copy_audio("in.wav", f"out.{suffix}").metadata.tags
    assert output_tags["title"] == "Take 2"
    assert output_tags.get("artist", output_tags.get("author")) == "Bo"
    assert output_tags["comment"] == "hall"
    if suffix in ("wav", "flac"):
        assert output_tags["time_reference"] == str(1 << 33)
    if suffix == "wav":
        assert output_tags["encoded_by"] == "recorder"


def test_latin1_tags_are_written_as_utf8(work_directory):
    Path("in.mp3").write_bytes(make_mp3_with_latin1_tags())
    assert copy_audio("in.mp3", "out.flac").metadata.tags["title"] == "Café"


@pytest.mark.parametrize("layout", ["stereo", "5.1"])
def test_wav_above_the_size_limit_is_rf64(work_directory, monkeypatch, layout):
    signal = write_wav_with_metadata("in.wav", layout)
    for max_bytes, signature in (2 * signal.size, b"RIFF"), (2 * signal.size - 1, b"RF64"):
        monkeypatch.setattr(encoder, "MAX_CHUNK_BYTES", max_bytes)
        np.testing.assert_array_equal(copy_audio("in.wav", "out.wav")[:], Recording("in.wav")[:])
        assert Path("out.wav").read_bytes()[:4] == signature
    assert "more than 4 GB" in run_cli_expecting_error("enhance", "in.wav", "-o", "out.aiff")


@pytest.mark.usefixtures("forbid_processing")
@pytest.mark.parametrize(
    ("output", "rate", "channels", "cause"),
    [
        ("out.mp3", 96000, 1, "96000 Hz"),
        ("out.mp3", RATE, 3, "3 channels"),
        ("out.flac", RATE, 9, "9 channels"),
        ("out.flac", 768000, 1, "768000 Hz"),
        ("out.ogg", 384000, 1, "384000 Hz"),
    ],
)
def test_unsupported_format_is_refused_before_processing(
    work_directory, output, rate, channels, cause
):
    soundfile.write("in.wav", make_chirp(1, channels), rate)
    assert cause in run_cli_expecting_error("enhance", "in.wav", "-o", output)
    assert not Path(output).exists()


@pytest.mark.usefixtures("forbid_processing")
@pytest.mark.parametrize("name", ["enhance", "nfhmm-separate"])
def test_full_temporary_directory_is_reported_before_processing(work_directory, monkeypatch, name):
    arguments = name, "a.flac", "-m", work_directory, "-o", "out"
    with limit_file_size(make_chirp(6, 2).nbytes - 1):
        input_error = run_cli_expecting_error(*arguments)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    for message in input_error, run_cli_expecting_error(*arguments):
        assert f"{tempfile.gettempdir()}: the temporary directory" in message
        assert "a.flac" not in message


def test_write_audio_does_not_sync(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: pytest.fail("fsync was called"))
    write_audio(tmp_path / "a.wav", make_chirp(), RATE)
    np.testing.assert_array_equal(Recording(tmp_path / "a.wav")[:], make_chirp())


def test_separating_again_removes_only_the_stale_tracks(work_directory):
    options = "-m", work_directory, "-o", "out"
    run_cli("enhance", "a.flac", *options)
    for speakers in ("ann", "bo"), ("bo", "ann"):
        run_cli("nfhmm-separate", "a.flac", *options, "--speakers", *speakers)
    names = {path.name for path in Path("out").glob("a.*")}
    assert names == {"a.wav", "a.1.bo.wav", "a.2.ann.wav"}


@pytest.mark.parametrize("stem", ["my memo é", "会" * 45, "100%", "a\tb\nc"])
def test_outputs_are_named_after_the_input(work_directory, stem):
    shutil.copy("a.flac", path := f"{stem}.flac")
    options = "-m", work_directory, "-o", "out"
    (row,) = run_cli("sc-decode", path, *options).splitlines()
    assert len(row.split("\t")) == 4
    run_cli("nfhmm-separate", path, *options, "--speakers", "José M", "../bo")
    names = {path.name for path in Path("out").glob("[!.]*")}
    assert names == {f"{stem}.TextGrid", f"{stem}.1.José M.wav", f"{stem}.2.%2E.%2Fbo.wav"}


def test_escaped_names_are_distinct_and_valid_filenames():
    names = ["a/b", "a%2Fb", "..", ".a", "a\0", "会" * 100, "会" * 101]
    filenames = set(map(escape_separators, names))
    assert len(filenames) == len(names)
    for filename in filenames:
        assert not filename.startswith(".")
        assert not {"/", "\0"} & set(filename)
        assert len(filename.encode()) <= 230


def test_names_stay_distinct_single_fields_in_rttm_and_ctm():
    names = ["ann lee", "ann_lee", "ann\tlee", "ann\nlee", "ann_lee-2", ";;g", "_;g", " "]
    rttm = format_rttm({name: [Turn(0, 1, name)] for name in names})
    rows = [line.split() for line in rttm.splitlines()]
    assert {len(row) for row in rows} == {10}
    assert len({row[1] for row in rows}) == len({row[7] for row in rows}) == len(names)
    assert rows[1][1] == "ann_lee"
    ctm = format_ctm([Transcript(name, 1, [Word(0, 1, "yes")]) for name in names])
    assert [line.split()[0] for line in ctm.splitlines()] == sorted(row[1] for row in rows)
    assert not any(line.startswith(";") for line in ctm.splitlines())


def test_ctm_is_sorted_by_recording_id_then_numeric_time():
    words = [Word(10, 11, "no"), Word(9, 10, "yes")]
    ctm = format_ctm([Transcript(name, 11, words) for name in ("b", "a b", "a-b", "C")])
    assert [line.split()[:3] for line in ctm.splitlines()] == [
        [name, "1", start] for name in ("C", "a-b", "a_b", "b") for start in ("9.000", "10.000")
    ]
