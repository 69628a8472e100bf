"""Reading audio with undecodable packets, timestamp gaps or a wrong size in its header."""

import io
import re
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from conftest import run_cli, run_cli_expecting_error
from test_files import RATE, compute_snr, encode_with_ffmpeg, encode_with_libsndfile, make_chirp

from chimesep.messages import InputError
from chimesep.store.audio import Clip, Recording, read_audio_format, read_native_audio


@pytest.fixture
def write_file(tmp_path):
    def write_bytes(content):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.audio"
        path.write_bytes(content)
        return path

    return write_bytes


def encode_chirp(container_format, encoding, endian="FILE", seconds=3, channels=1):
    signal = make_chirp(seconds, channels)
    soundfile.write(file := io.BytesIO(), signal, RATE, encoding, endian, container_format)
    return file.getvalue()


def encode_timeline(container_format, codec, *, delay=0, gap=0, has_video=False, bad_index=None):
    """Encode a 6 s chirp that starts after `delay` seconds, with `gap` seconds inserted at 3 s."""
    with av.open(file := io.BytesIO(), "w", container_format) as container:
        stream = container.add_stream(codec, RATE, layout="mono")
        if has_video:
            video = container.add_stream("mpeg4", 1, width=16, height=16)
            for index in range(3):
                image = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                image.pts = index
                container.mux(video.encode(image))
            container.mux(video.encode(None))
        packets = []
        for index, block in enumerate(np.split(make_chirp(), 60)):
            frame = av.AudioFrame.from_ndarray(block.T.copy(), "flt", "mono")
            frame.rate = RATE
            frame.time_base = Fraction(1, RATE)
            frame.pts = index * len(block)
            packets += stream.encode(frame)
        for index, packet in enumerate([*packets, *stream.encode(None)]):
            shift = delay + gap * (packet.pts * packet.time_base >= 3)
            packet.pts = packet.dts = packet.pts + round(shift / packet.time_base)
            if index == bad_index:
                packet.update(b"\xff" * packet.size)
            container.mux(packet)
    return file.getvalue()


def assert_clips_match(path, recording):
    assert read_audio_format(path).samples == len(recording)
    for start in range(RATE // 2, len(recording) - RATE // 2, RATE // 2):
        clip, _ = read_native_audio(Clip(str(path), start / RATE, start / RATE + 0.5))
        np.testing.assert_allclose(clip, recording[start : start + RATE // 2], atol=0.02)


CHUNKED_FORMATS = [
    "WAV PCM_16 LITTLE",
    "WAV PCM_U8 FILE",
    "WAV PCM_16 BIG",
    "WAV PCM_24 BIG",
    "WAV FLOAT BIG",
    "WAV ULAW BIG",
    "WAVEX PCM_24 FILE",
    "RF64 PCM_16 FILE",
    "W64 PCM_16 FILE",
    "AIFF PCM_16 FILE",
    "AIFF PCM_16 LITTLE",
    "AIFF FLOAT FILE",
    "CAF PCM_16 FILE",
    "CAF PCM_24 LITTLE",
]


@pytest.mark.parametrize("declared_seconds", [0, 1])
@pytest.mark.parametrize("file_format", CHUNKED_FORMATS)
def test_audio_after_a_stale_size_is_read(write_file, caplog, file_format, declared_seconds):
    complete = encode_chirp(*file_format.split(), channels=2)
    prefix = encode_chirp(*file_format.split(), seconds=declared_seconds, channels=2)
    path = write_file(prefix + complete[len(prefix) :])
    expected, _ = soundfile.read(io.BytesIO(complete), dtype="float32")
    np.testing.assert_array_equal(recording := Recording(path)[:], expected)
    assert_clips_match(path, recording)
    assert ("more follow" in caplog.text) == bool(declared_seconds)


@pytest.mark.parametrize("encoding", ["IMA_ADPCM", "MS_ADPCM", "GSM610"])
def test_compressed_wav_after_a_stale_size_is_read(write_file, encoding):
    complete = encode_chirp("WAV", encoding)
    header_size = complete.index(b"data") + 8
    stale = encode_chirp("WAV", encoding, seconds=1)[:header_size] + complete[header_size:]
    expected = Recording(write_file(complete))[:]
    np.testing.assert_array_equal(Recording(write_file(stale))[: len(expected)], expected)


@pytest.mark.parametrize("encoding", ["IMA_ADPCM", "MS_ADPCM", "GSM610", "ALAW", "DOUBLE"])
def test_big_endian_wav_equals_little_endian_wav(write_file, encoding):
    big, little = (write_file(encode_chirp("WAV", encoding, order)) for order in ("BIG", "LITTLE"))
    assert compute_snr(Recording(little)[: 3 * RATE], Recording(big)[: 3 * RATE] + 1e-9) > 40
    assert_clips_match(big, Recording(big))


@pytest.mark.parametrize(
    "suffix",
    [
        b"note\xd0\x07\0\0" + b"x" * 2000,
        b"LIST\xff\xff\0\0" + b"x" * 2000,
        b"ID3\4\0\0" + b"x" * 2000,
        b"APETAGEX" + b"x" * 2000,
        bytes(5000),
        b"\r\n",
    ],
    ids=["chunk", "truncated-chunk", "id3", "ape", "zeros", "newline"],
)
@pytest.mark.parametrize("sample_count", [RATE, RATE + 1])
def test_metadata_after_the_data_chunk_is_not_audio(write_file, caplog, suffix, sample_count):
    wav = encode_chirp("WAV", "PCM_24", seconds=sample_count / RATE)
    assert len(Recording(write_file(wav + suffix))) == sample_count
    assert not caplog.text


def test_concatenated_wav_is_reported(write_file, caplog):
    assert len(Recording(write_file(2 * encode_chirp("WAV", "PCM_16")))) == 3 * RATE
    assert "a second file in its last 96044 bytes is not read" in caplog.text


@pytest.mark.parametrize("file_format", CHUNKED_FORMATS)
def test_truncation_error_counts_the_missing_bytes(write_file, file_format):
    with pytest.raises(InputError, match=r"truncated: the last 6000 of its \d+ bytes"):
        Recording(write_file(encode_chirp(*file_format.split())[:-6000]))


def encode_streamable_mp4(path):
    with av.open(path, "w", "mp4", container_options={"movflags": "faststart"}) as container:
        stream = container.add_stream("aac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(make_chirp().T.copy(), "flt", "mono")
        frame.rate = RATE
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


@pytest.mark.parametrize("name", ["mp4", "matroska", "au"])
def test_truncated_container_names_the_missing_audio(write_file, tmp_path, caplog, name):
    content = {
        "mp4": lambda: encode_streamable_mp4(tmp_path / "a.mp4"),
        "matroska": lambda: encode_timeline("matroska", "aac"),
        "au": lambda: encode_with_libsndfile("AU", "PCM_16"),
    }[name]()
    try:
        Recording(write_file(content[: len(content) // 2]))
        message = caplog.text
    except InputError as error:
        message = str(error)
    assert re.search(r"audio after [23]\.\d\d s is missing", message)


TRAILERS = {
    "zeros": bytes(128),
    "many-zeros": bytes(20000),
    "lyrics3": b"LYRICSBEGININD0000210LYR00005hello000034LYRICS200" + b"TAG".ljust(128, b"\0"),
    "ape-with-image": b"APETAGEX" + np.random.default_rng(0).bytes(20000),
}


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("file_format", ["mp3 libmp3lame", "mp2 mp2", "adts aac", "flac flac"])
def test_trailing_bytes_do_not_change_the_audio(write_file, file_format, trailer):
    content = encode_with_ffmpeg(*file_format.split())
    expected = Recording(write_file(content))[:]
    recording = Recording(write_file(content + TRAILERS[trailer]))
    assert len(recording) == pytest.approx(len(expected), abs=0.25 * RATE)
    np.testing.assert_array_equal(recording[: 6 * RATE], expected[: 6 * RATE])


@pytest.mark.parametrize("name", ["adts", "mp3", "mp4"])
def test_a_partial_last_packet_is_dropped(write_file, tmp_path, name):
    content = {
        "adts": lambda: encode_with_ffmpeg("adts", "aac"),
        "mp3": lambda: encode_with_ffmpeg("mp3", "libmp3lame"),
        "mp4": lambda: encode_streamable_mp4(tmp_path / "a.mp4"),
    }[name]()
    expected = Recording(write_file(content))[: 5 * RATE]
    recording = Recording(write_file(content[:-30]))
    assert len(recording) > 5.8 * RATE
    np.testing.assert_array_equal(recording[: 5 * RATE], expected)


def test_gsm_whose_size_counts_the_padding_byte_is_read(write_file):
    wav = encode_chirp("WAV", "GSM610")
    offset = wav.index(b"data") + 4
    padded = wav[:offset] + (75 * 65 + 1).to_bytes(4, "little") + wav[offset + 4 :]
    np.testing.assert_array_equal(Recording(write_file(padded))[:], Recording(write_file(wav))[:])


@pytest.mark.parametrize("file_format", ["mp4 aac", "matroska aac", "mp4 alac", "flac flac"])
def test_a_damaged_packet_becomes_silence(write_file, caplog, file_format):
    expected = Recording(write_file(encode_timeline(*file_format.split())))[:]
    assert not caplog.text
    path = write_file(encode_timeline(*file_format.split(), bad_index=10))
    recording = Recording(path)[:]
    assert len(recording) == len(expected)
    assert compute_snr(expected[-RATE:], recording[-RATE:] + 1e-9) > 25
    assert "audio is missing or damaged at" in caplog.text
    assert_clips_match(path, recording)


TIMESTAMPED_FORMATS = [
    "matroska aac",
    "matroska flac",
    "matroska pcm_u8",
    "matroska libopus",
    "matroska libmp3lame",
    "mp4 aac",
    "mov alac",
]


@pytest.mark.parametrize(("delay", "gap"), [(2, 0), (0, 3), (1, 0.5)])
@pytest.mark.parametrize("file_format", TIMESTAMPED_FORMATS)
def test_audio_keeps_the_timeline_of_its_video(write_file, caplog, file_format, delay, gap):
    content = encode_timeline(*file_format.split(), delay=delay, gap=gap, has_video=True)
    signal = Recording(write_file(content))[:][:, 0]
    times = np.flatnonzero(np.abs(signal) > 0.1) / RATE
    assert times[0] == pytest.approx(delay, abs=0.02)
    assert times[-1] == pytest.approx(delay + gap + 6, abs=0.02)
    assert np.diff(times).max() == pytest.approx(gap, abs=0.02)
    assert ("is read as silence" in caplog.text) == bool(gap)


def test_audio_without_video_starts_at_its_first_timestamp(write_file, caplog):
    assert len(Recording(write_file(encode_timeline("matroska", "flac", delay=9000)))) == 6 * RATE
    assert not caplog.text


@pytest.mark.parametrize(("delay", "gap"), [(0, 36000), (36000, 0)])
def test_a_gap_of_hours_is_refused_before_allocation(write_file, delay, gap):
    path = write_file(encode_timeline("matroska", "flac", delay=delay, gap=gap, has_video=True))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"36000 s of gaps .* the limit is 3600 s"):
            read_native_audio(Clip(str(path)))
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def split_ogg_pages(codec):
    """Return the pages of a noisy 6 s chirp, with about one page per second."""
    signal = make_chirp() + np.random.default_rng(0).normal(0, 0.01, (6 * RATE, 1)).astype("f4")
    if codec == "vorbis":
        soundfile.write(file := io.BytesIO(), signal, RATE, "VORBIS", format="OGG")
        content = file.getvalue()
    else:
        content = encode_with_ffmpeg("ogg", codec, signal)
    return [b"OggS" + page for page in content.split(b"OggS")[1:]]


@pytest.mark.parametrize("page_index", [3, -2])
@pytest.mark.parametrize("is_removed", [True, False])
@pytest.mark.parametrize("codec", ["vorbis", "libopus", "flac"])
def test_a_lost_ogg_page_becomes_silence(write_file, caplog, codec, is_removed, page_index):
    pages = split_ogg_pages(codec)
    expected = Recording(write_file(b"".join(pages)))[:]
    assert not caplog.text
    pages[page_index] = b"" if is_removed else pages[page_index][:-50] + bytes(50)
    recording = Recording(path := write_file(b"".join(pages)))[:]
    assert len(recording) == pytest.approx(len(expected), abs=0.05 * RATE)
    start, stop = map(float, re.search(r"at ([\d.]+)-([\d.]+) s", caplog.text).groups())
    before = slice(round((start - 0.1) * RATE))
    np.testing.assert_array_equal(recording[before], expected[before])
    if page_index > 0:
        after = slice(round((stop + 0.2) * RATE), round(5.9 * RATE))
        assert compute_snr(expected[after], recording[after] + 1e-9) > 20
        assert read_audio_format(path).samples == len(recording)
        for clip_start in 0.5, stop - 0.2, stop + 0.3:
            clip, _ = read_native_audio(Clip(str(path), clip_start, clip_start + 0.1))
            index = round(clip_start * RATE)
            np.testing.assert_allclose(clip, recording[index : index + len(clip)], atol=0.05)


def test_enhance_keeps_the_timeline_and_names_a_truncation(write_file, tmp_path):
    path = write_file(encode_timeline("matroska", "flac", delay=1, gap=2, has_video=True))
    run_cli("enhance", path, "-o", tmp_path / "out.wav")
    assert soundfile.info(tmp_path / "out.wav").duration == pytest.approx(9, abs=0.01)
    path = write_file(encode_chirp("RF64", "PCM_16")[:-6000])
    assert "last 6000 of" in run_cli_expecting_error("enhance", path, "-o", tmp_path / "cut.wav")


@pytest.mark.parametrize("compression_level", [0, 1])
@pytest.mark.parametrize("rate", [8000, 16000, 32000, 44100])
def test_vorbis_block_switching_is_not_a_gap(tmp_path, caplog, rate, compression_level):
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 0.003, (4 * rate, 1))
    signal[rng.integers(len(signal), size=20)] = 0.9  # clicks select short blocks
    soundfile.write(path := tmp_path / "a.ogg", signal, rate, compression_level=compression_level)
    expected, _ = soundfile.read(path, always_2d=True)
    np.testing.assert_allclose(Recording(path)[: 3 * rate], expected[: 3 * rate], atol=1e-4)
    assert not caplog.text


def test_tags_between_concatenated_mp3s_are_not_damage(write_file, caplog):
    recording = Recording(write_file(4 * encode_with_ffmpeg("mp3", "libmp3lame")))
    assert len(recording) / RATE == pytest.approx(24, abs=0.6)
    assert not caplog.text
