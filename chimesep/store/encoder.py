"""Encoding audio files. A file's suffix selects its container format.

libsndfile encodes the samples. It cannot store a channel layout or a timecode through soundfile, so
FFmpeg adds those to WAV and FLAC by remuxing, which leaves the samples unchanged.
"""

import io
import tempfile
from collections.abc import Buffer, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import TracebackType
from typing import override

import numpy as np
import soundfile
lazy import av

from chimesep.messages import InputError, log
from chimesep.store.decoder import AudioMetadata
from chimesep.store.output import OutputDirectory, write_file

CONTAINER_FORMATS = ("WAV", "FLAC", "OGG", "AIFF", "MP3")
MAX_CHUNK_BYTES = (1 << 32) - (1 << 20)  # WAV and AIFF sizes have 32 bits; 1 MiB is for headers
MAX_VORBIS_RATE = 200_000  # Hz; libsndfile crashes at a higher rate, and reports no error
BYTES_PER_SAMPLE = {"PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}  # else 1
TEXT_TAGS = ("title", "artist", "album", "comment", "copyright", "date")
# The fields of the Broadcast Wave (BWF) extension: the tag that FFmpeg reads each field into, and
# the tag that it writes the field from. time_reference is the timecode, in samples since midnight.
BWF_TAGS = {
    "time_reference": "time_reference",
    "comment": "description",
    "encoded_by": "originator",
    "originator_reference": "originator_reference",
    "date": "origination_date",
    "creation_time": "origination_time",
    "umid": "umid",
    "coding_history": "coding_history",
}
# Vorbis fixes the layout for each channel count, and orders the channels differently from WAV and
# FFmpeg. These are the layouts, and the WAV index of each Vorbis channel.
VORBIS_LAYOUTS = ("3.0", "quad", "quad(side)", "5.0", "5.0(side)", "5.1", "5.1(side)", "6.1", "7.1")
VORBIS_CHANNEL_ORDERS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}


@dataclass(frozen=True)
class OutputFormat:
    """The properties of the audio to write."""

    rate: int
    sample_count: int
    channels: int
    encoding: str  # libsndfile's name; used if the container supports it
    metadata: AudioMetadata = field(default_factory=AudioMetadata)


def write_audio(
    path: Path,
    signal: np.ndarray,
    rate: int,
    encoding: str = "FLOAT",
    *,
    directory: OutputDirectory | None = None,
) -> None:
    """Write a (samples, channels) signal that can be recomputed, so without syncing the disk.

    Every encoding but FLOAT and DOUBLE clips samples outside [-1, 1].
    """
    output_format = OutputFormat(rate, len(signal), signal.shape[1], encoding)
    write_blocks(path, [signal], output_format, directory=directory, sync=False)


def write_blocks(
    path: Path,
    blocks: Iterable[np.ndarray],
    output_format: OutputFormat,
    *,
    directory: OutputDirectory | None = None,
    source: str = "",
    sync: bool = True,
) -> None:
    """Write (samples, channels) blocks. `directory`, `source` and `sync` are as in output.py."""
    container, encoding = _select_codec(path, output_format)
    metadata = output_format.metadata
    can_remux = container in ("WAV", "RF64", "FLAC")
    is_vorbis_layout = container == "OGG" and metadata.layout in VORBIS_LAYOUTS
    if metadata.layout and not can_remux and not is_vorbis_layout:
        log.warning("%s cannot store the channel layout %s: use WAV or FLAC", path, metadata.layout)
    writer = directory.write_file(path, source) if directory else write_file(path, sync=sync)
    try:
        with writer as temporary:
            if can_remux and (metadata.layout or "time_reference" in metadata.tags):
                with tempfile.NamedTemporaryFile(prefix=".", dir=temporary.parent) as untagged:
                    with _CheckedFile(untagged.name, "w") as file:
                        _encode_blocks(file, blocks, output_format, container, encoding)
                    _remux_with_metadata(untagged.name, temporary, container, metadata)
            else:
                with _CheckedFile(temporary, "w") as file:
                    _encode_blocks(file, blocks, output_format, container, encoding)
    except soundfile.LibsndfileError as error:
        check_output_format(path, output_format)
        raise InputError(f"{path} cannot be encoded: {error.error_string}") from None


def get_container_format(path: Path) -> str:
    """Return libsndfile's name for the container format of a path's suffix."""
    container = path.suffix[1:].upper()
    if container not in CONTAINER_FORMATS:
        raise InputError(f"{path} names no audio format: use the suffix .wav or .flac")
    return container


def check_output_format(path: Path, output_format: OutputFormat) -> None:
    """Raise InputError if the container of `path` cannot store the rate, channels or length."""
    container, encoding = _select_codec(path, output_format)

    def is_supported(channels: int) -> bool:
        signal = np.zeros((1, channels), np.float32)
        try:
            soundfile.write(io.BytesIO(), signal, output_format.rate, encoding, format=container)
        except soundfile.LibsndfileError:
            return False
        return True

    if not is_supported(1):
        raise _make_format_error(path, f"a sample rate of {output_format.rate} Hz")
    if not is_supported(output_format.channels):
        raise _make_format_error(path, f"{output_format.channels} channels")


class _CheckedFile(io.FileIO):
    """A file that records its first write error, and raises it at the end of the `with` block.

    libsndfile ignores errors in the writes that it makes while closing, and an exception cannot
    propagate through its callbacks.
    """

    error: OSError | None = None

    @override
    def write(self, data: Buffer, /) -> int:
        view = memoryview(data)
        offset = 0
        try:
            while offset < len(view) and not self.error:
                offset += super().write(view[offset:])
        except OSError as error:
            self.error = error
        return len(view)

    @override
    def __exit__(
        self,
        exception_type: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()
        if self.error:
            raise self.error


def _select_codec(path: Path, output_format: OutputFormat) -> tuple[str, str]:
    """Return libsndfile's container format and encoding. A WAV above 4 GB becomes RF64."""
    container = get_container_format(path)
    candidates = output_format.encoding, "PCM_24", soundfile.default_subtype(container)
    encoding = next(name for name in candidates if name and soundfile.check_format(container, name))
    size = output_format.sample_count * output_format.channels * BYTES_PER_SAMPLE.get(encoding, 1)
    if size > MAX_CHUNK_BYTES and container == "AIFF":
        raise _make_format_error(path, "more than 4 GB")
    if container == "OGG" and output_format.rate > MAX_VORBIS_RATE:
        raise _make_format_error(path, f"a sample rate of {output_format.rate} Hz")
    return "RF64" if size > MAX_CHUNK_BYTES and container == "WAV" else container, encoding


def _encode_blocks(
    file: _CheckedFile,
    blocks: Iterable[np.ndarray],
    output_format: OutputFormat,
    container: str,
    encoding: str,
) -> None:
    channels = output_format.channels
    order = VORBIS_CHANNEL_ORDERS.get(channels) if container == "OGG" else None
    with soundfile.SoundFile(
        file, "w", output_format.rate, channels, encoding, format=container
    ) as encoder:
        for key, value in _select_text_tags(output_format.metadata).items():
            if container != "MP3" or value.isascii():  # libsndfile labels UTF-8 as Latin-1 in ID3
                setattr(encoder, key, value)
        for block in blocks:
            encoder.write(block[:, order] if order else block)
            if file.error:
                break


def _remux_with_metadata(
    input_path: str, output_path: Path, container: str, metadata: AudioMetadata
) -> None:
    tags = _select_text_tags(metadata)
    options = {"rf64": "always"} if container == "RF64" else {}
    if "time_reference" in metadata.tags and container == "FLAC":
        tags["time_reference"] = metadata.tags["time_reference"]
    elif "time_reference" in metadata.tags:
        tags |= {BWF_TAGS[key]: value for key, value in metadata.tags.items() if key in BWF_TAGS}
        options["write_bext"] = "1"
    muxer_name = "flac" if container == "FLAC" else "wav"
    with (
        av.open(f"file:{input_path}", format=muxer_name) as demuxer,
        _CheckedFile(output_path, "w") as file,
        av.open(file, "w", muxer_name, container_options=options) as muxer,
    ):
        muxer.metadata.update(tags)
        stream = muxer.add_stream_from_template(demuxer.streams.audio[0])
        if metadata.layout:
            stream.codec_context.layout = metadata.layout
        for packet in demuxer.demux():
            if packet.size:  # the last packet is empty
                packet.stream = stream
                muxer.mux(packet)


def _select_text_tags(metadata: AudioMetadata) -> dict[str, str]:
    return {key: metadata.tags[key] for key in TEXT_TAGS if metadata.tags.get(key)}


def _make_format_error(path: Path, unsupported: str) -> InputError:
    container = get_container_format(path)
    return InputError(f"{path}: {container} does not support {unsupported}: use the suffix .wav")
