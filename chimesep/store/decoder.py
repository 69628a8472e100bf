"""Decoding audio files to float32 blocks of shape (samples, channels).

libsndfile reads uncompressed WAV, AIFF, Wave64 and CAF, because FFmpeg takes six times as long on
the short files of a corpus. It also reads all big-endian WAV, which FFmpeg misreads. FFmpeg,
through PyAV, reads everything else.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, override

import numpy as np
import soundfile
lazy import av

from chimesep.messages import InputError
from chimesep.store.chunks import DataChunk, OffsetFile, find_data_chunk, warn_once
from chimesep.store.timeline import FrameReader, is_unchained_ogg, make_format_change_error

BLOCK_SAMPLES = 1 << 16
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
OPUS_PREROLL_SECONDS = 0.2  # the decoder converges within this time after a seek
LENGTH_TOLERANCE_SECONDS = 0.25
FFMPEG_OPTIONS = {
    # Playlists and scripts are excluded, because they open other files.
    "format_whitelist": "wav,w64,aiff,caf,au,nistsphere,flac,ogg,mp3,aac,mov,matroska,asf,amr",
    "protocol_whitelist": "file",
    # By default, probing decodes seconds of audio to learn what the header already states.
    "max_probe_packets": "1",
    "analyzeduration": "1",
}
# libsndfile's name for each of FFmpeg's uncompressed encodings.
PCM_ENCODINGS = {
    "u8": "PCM_U8",
    "s8": "PCM_S8",
    "s16": "PCM_16",
    "s24": "PCM_24",
    "s32": "PCM_32",
    "f32": "FLOAT",
    "f64": "DOUBLE",
    "alaw": "ALAW",
    "mulaw": "ULAW",
}

type IndexedBlock = tuple[int, np.ndarray]  # the index of a block's first sample, and the block


@dataclass(frozen=True)
class AudioMetadata:
    """A file's tags and channel layout, under FFmpeg's names."""

    tags: Mapping[str, str] = field(default_factory=dict)  # with lower-case keys
    layout: str = ""  # such as 5.1; empty for mono, stereo or unspecified channels


class Decoder(ABC):
    """The first audio stream of an open file. It can be read once."""

    _path: str | Path
    _min_sample_count = 0  # a file with fewer samples is truncated
    rate: int
    channels: int
    encoding: str  # libsndfile's name for the nearest uncompressed encoding
    is_uncompressed: bool
    sample_count: int | None = None  # known only if the file states it, and seeking is exact

    def read_blocks(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield the samples in [start, stop). A nonzero `start` needs a known `sample_count`."""
        position = 0
        for position, block in self._decode_blocks(start, stop):
            selected = block[max(start - position, 0) : stop and max(stop - position, 0)]
            if selected.dtype.kind == "f" and not np.isfinite(selected).all():
                raise InputError(f"{self._path} holds NaN or infinite samples: export it again")
            yield _convert_to_float(selected)
            position += len(block)
        if position < (self._min_sample_count if stop is None else stop):
            raise _make_truncation_error(self._path, position / self.rate)
        if not position:
            raise InputError(f"{self._path} holds no samples: copy or record it again")

    @abstractmethod
    def read_metadata(self) -> AudioMetadata:
        """Return the tags and the channel layout."""

    @abstractmethod
    def _decode_blocks(self, start: int, stop: int | None) -> Iterator[IndexedBlock]:
        """Yield integer or float blocks that together cover at least [start, stop)."""


class _LibsndfileDecoder(Decoder):
    def __init__(self, path: str | Path, file: soundfile.SoundFile) -> None:
        self._path = path
        self._file = file
        self._min_sample_count = file.frames
        self.rate = file.samplerate
        self.channels = file.channels
        encoding = file.subtype
        self.is_uncompressed = encoding in PCM_ENCODINGS.values()
        self.encoding = encoding if self.is_uncompressed else "PCM_16"
        self.sample_count = file.frames if self.is_uncompressed else None

    @override
    def read_metadata(self) -> AudioMetadata:
        # soundfile exposes neither the channel mask nor the broadcast extension.
        with suppress(av.FFmpegError), _open_container(self._path) as container:
            if container.streams.audio and container.streams.audio[0].codec_context:
                return _read_container_metadata(container)
        return AudioMetadata()

    @override
    def _decode_blocks(self, start: int, stop: int | None) -> Iterator[IndexedBlock]:
        stop = stop or self._min_sample_count
        if start:
            self._file.seek(start)
        # NumPy scales integers faster than libsndfile does.
        dtype: Literal["int16", "float32"] = "int16" if self.encoding == "PCM_16" else "float32"
        for index in range(start, stop, BLOCK_SAMPLES):
            block = np.empty((min(BLOCK_SAMPLES, stop - index), self.channels), dtype)
            yield index, block[: self._file.buffer_read_into(block.data, dtype)]


class _FfmpegDecoder(Decoder):
    def __init__(
        self, path: str | Path, container: av.container.InputContainer, ignore_length: bool
    ) -> None:
        if not container.streams.audio or not container.streams.audio[0].codec_context:
            raise InputError(f"{path} holds no audio that can be decoded: convert it to WAV")
        self._path = path
        self._container = container
        self._stream = container.streams.audio[0]
        codec = self._stream.codec_context
        codec.thread_count = 1
        self.rate = codec.sample_rate
        self.channels = codec.layout.nb_channels
        if not self.rate or not self.channels:
            raise InputError(f"{path} cannot be read as audio: check the path, or convert it")

        codec_name = codec.codec.canonical_name
        pcm_name = codec_name.removeprefix("pcm_").removesuffix("le").removesuffix("be")
        is_24_bit = codec_name in ("flac", "alac") and codec.format and codec.format.bits > 16
        self.encoding = PCM_ENCODINGS.get(pcm_name, "PCM_24" if is_24_bit else "PCM_16")
        self.is_uncompressed = pcm_name in PCM_ENCODINGS
        self._decimation = 1  # the codec's rate divided by `rate`
        self._preroll = 0  # in samples at the codec's rate
        self._pre_skip = 0  # samples at the codec's rate that Opus discards at the start

        container_name = container.format.name
        duration = self._stream.duration
        if codec_name == "opus" and codec.extradata:
            self._configure_opus(codec.extradata)
        elif container_name == "flac" or (self.is_uncompressed and container_name == "nistsphere"):
            self.sample_count = duration or None
            self._min_sample_count = duration or 0
        elif self.is_uncompressed and container_name in ("wav", "aiff") and not ignore_length:
            self.sample_count = duration or None

    @override
    def read_metadata(self) -> AudioMetadata:
        return _read_container_metadata(self._container)

    def _configure_opus(self, header: bytes) -> None:
        """Restore the recorded rate from the OpusHead packet. FFmpeg always decodes at 48 kHz."""
        codec_rate = self.rate
        self._pre_skip = int.from_bytes(header[10:12], "little")
        recorded_rate = int.from_bytes(header[12:16], "little") or codec_rate
        self.rate = next((rate for rate in OPUS_RATES if rate >= recorded_rate), codec_rate)
        self._decimation = codec_rate // self.rate
        self._preroll = round(OPUS_PREROLL_SECONDS * codec_rate)
        duration = self._stream.duration
        is_ogg = self._container.format.name == "ogg"
        if is_ogg and duration and not self._stream.start_time and is_unchained_ogg(self._path):
            self.sample_count = (duration - self._pre_skip) // self._decimation

    @override
    def _decode_blocks(self, start: int, stop: int | None) -> Iterator[IndexedBlock]:
        # Names with `codec_` count samples at the codec's rate, and the others at `self.rate`.
        codec_start = max(start * self._decimation - self._preroll, 0)
        codec_stop = np.inf if stop is None else stop * self._decimation + self._preroll // 10
        codec_position = None
        position = 0
        fifo = av.AudioFifo()
        resampler = av.AudioResampler(layout=self._stream.codec_context.layout, rate=self.rate)

        def resample_frame(frame: av.AudioFrame | None) -> Iterator[IndexedBlock]:
            nonlocal position
            for resampled in resampler.resample(frame):
                yield position, _convert_to_array(resampled)
                position += resampled.samples

        reader = FrameReader(self._path, self._container, self._stream, self._get_ogg_end())
        for frame in reader.read_frames(codec_start):
            timestamp = frame.pts
            frame.pts = None  # the FIFO rejects discontinuous timestamps
            try:
                fifo.write(frame)
            except ValueError:
                raise make_format_change_error(self._path) from None
            if codec_position is None:
                codec_position = (timestamp or 0) if codec_start else 0
                if misalignment := -codec_position % self._decimation:
                    fifo.read(misalignment)
                position = (codec_position + misalignment) // self._decimation
                if position > start:
                    raise InputError(f"{self._path} has an invalid seek index: convert it to WAV")
            codec_position += frame.samples
            if codec_position >= codec_stop:
                break
            if fifo.samples >= BLOCK_SAMPLES:
                yield from resample_frame(fifo.read())
        if fifo.samples:
            yield from resample_frame(fifo.read())
        if self._decimation > 1 and codec_position is not None:
            yield from resample_frame(None)  # flushes the resampler
        reader.warn_about_gaps()
        if stop is None and not self.sample_count:
            self._check_duration(position / self.rate, reader)

    def _check_duration(self, seconds: float, reader: FrameReader) -> None:
        """Report a stream that ends after `seconds`, if its header declares a longer duration."""
        declared_seconds = self._get_declared_seconds(reader)
        if seconds >= declared_seconds - LENGTH_TOLERANCE_SECONDS:
            return
        if reader.is_after_error or self._container.format.name == "mp3":
            raise _make_truncation_error(self._path, seconds)
        warn_once(  # not an error, because the declared duration can be wrong
            f"{self._path}: its header declares {declared_seconds:.2f} s, but the audio "
            f"after {seconds:.2f} s is missing"
        )

    def _get_ogg_end(self) -> int | None:
        """Return the timestamp at which an Ogg stream ends, if it starts at zero."""
        duration = self._stream.duration
        return duration - self._pre_skip if duration and not self._stream.start_time else None

    def _get_declared_seconds(self, reader: FrameReader) -> float:
        """Return the duration in a header that is not always exact, or 0 if there is none."""
        name = self._container.format.name
        seconds = float((self._stream.duration or 0) * (self._stream.time_base or 0))
        if name.startswith(("mov", "au")):
            return seconds
        bit_rate = self._stream.codec_context.bit_rate
        if name == "mp3" and self._stream.start_time and bit_rate:
            # A start time shows that there is a Xing header. If a large tag follows the audio,
            # FFmpeg ignores that header's duration, and counts the tag's bytes as audio.
            trailing_bytes = max((self._container.size or 0) - reader.byte_offset, 0)
            return seconds - 8 * trailing_bytes / bit_rate
        # Without a declared duration, FFmpeg estimates the stream's duration from its bit rate.
        is_only_stream = len(self._container.streams) == 1
        if name.startswith("matroska") and is_only_stream and not self._stream.duration:
            end = self._container.duration or 0
            return (end - (self._container.start_time or 0)) / av.time_base
        return 0


@contextmanager
def open_decoder(path: str | Path) -> Iterator[Decoder]:
    """Open a local file. A decoding error, also within the block, is raised as InputError."""
    try:
        chunk = find_data_chunk(path)
    except OSError:  # FFmpeg then names the cause
        chunk = None
    ignore_length = bool(chunk and not chunk.has_valid_size)
    if chunk and (file := _open_with_libsndfile(path, chunk)):
        with file:
            if ignore_length and file.subtype in PCM_ENCODINGS.values():
                _warn_about_stale_size(path, chunk, is_read=True)
                with OffsetFile(path, chunk.offset) as view, _open_raw(view, file, chunk) as raw:
                    yield _LibsndfileDecoder(path, raw)
            else:
                _warn_about_stale_size(path, chunk, is_read=False)
                yield _LibsndfileDecoder(path, file)
        return
    if chunk:
        _warn_about_stale_size(path, chunk, is_read=chunk.signature == b"RIFF")
    try:
        with _open_container(path, ignore_length=ignore_length) as container:
            yield _FfmpegDecoder(path, container, ignore_length)
    except av.FFmpegError as error:
        if not Path(path).exists():
            raise InputError(f"{path} does not exist: restore it, or correct the path") from None
        cause = error.strerror if Path(path).stat().st_size else "it is empty"
        raise InputError(
            f"{path} cannot be read as audio ({cause}): copy it again, or convert it to WAV"
        ) from None


def _open_with_libsndfile(path: str | Path, chunk: DataChunk) -> soundfile.SoundFile | None:
    """Open an uncompressed file or a big-endian WAV file. Return None for any other."""
    try:
        file = soundfile.SoundFile(os.fsencode(path))
    except OSError, soundfile.LibsndfileError:  # FFmpeg then reads it, or names the cause
        return None
    is_supported = file.subtype in PCM_ENCODINGS.values() or chunk.signature == b"RIFX"
    if is_supported and (file.frames or not chunk.has_valid_size):
        return file
    file.close()
    return None


def _open_raw(view: OffsetFile, file: soundfile.SoundFile, chunk: DataChunk) -> soundfile.SoundFile:
    """Open `view` as headerless samples in the format of `file`."""
    endian = chunk.byte_order.upper() if file.endian == "FILE" else file.endian
    return soundfile.SoundFile(
        view, "r", file.samplerate, file.channels, file.subtype, endian, "RAW"
    )


def _warn_about_stale_size(path: str | Path, chunk: DataChunk, is_read: bool) -> None:
    if chunk.declared_bytes and not chunk.has_valid_size:
        extra_bytes = Path(path).stat().st_size - chunk.offset - chunk.declared_bytes
        warn_once(
            f"{path}: its header declares {chunk.declared_bytes} bytes of audio, but {extra_bytes} "
            f"more follow, which {'are read as audio' if is_read else 'may not be read'}"
        )


def _open_container(path: str | Path, ignore_length: bool = False) -> av.container.InputContainer:
    """Open a file with FFmpeg. `ignore_length` reads a WAV file's data chunk to the file's end."""
    options = FFMPEG_OPTIONS | {"ignore_length": "1"} if ignore_length else FFMPEG_OPTIONS
    return av.open(f"file:{path}", container_options=options)


def _read_container_metadata(container: av.container.InputContainer) -> AudioMetadata:
    stream = container.streams.audio[0]
    tags = stream.metadata | container.metadata  # Ogg stores its tags in the stream
    layout = stream.codec_context.layout
    is_specified = all(channel.name != "NONE" for channel in layout.channels)
    return AudioMetadata(
        {key.lower(): _repair_tag(value) for key, value in tags.items()},
        layout.name if is_specified and layout.name not in ("mono", "stereo") else "",
    )


def _repair_tag(value: str) -> str:
    """Decode a tag as Latin-1, which old taggers write, if it is not valid UTF-8."""
    encoded = value.encode(errors="surrogateescape")
    try:
        return encoded.decode()
    except UnicodeDecodeError:
        return encoded.decode("latin-1")


def _make_truncation_error(path: str | Path, seconds: float) -> InputError:
    return InputError(
        f"{path} is truncated or damaged: its audio after {seconds:.2f} s is missing. "
        "Copy or record it again"
    )


def _convert_to_array(frame: av.AudioFrame) -> np.ndarray:
    array = frame.to_ndarray()
    return array.T if frame.format.is_planar else array.reshape(frame.samples, -1)


def _convert_to_float(block: np.ndarray) -> np.ndarray:
    """Return float32 samples, with integers scaled to [-1, 1)."""
    if block.dtype.kind == "f":
        return block.astype(np.float32, order="C")
    signal = np.multiply(block, 2.0 ** (1 - 8 * block.itemsize), dtype=np.float32, order="C")
    if block.dtype.kind == "u":
        signal -= 1
    return signal
