"""Locating the data chunk of a WAV, AIFF, Wave64 or CAF file, and checking its declared size.

libsndfile and FFmpeg read a file with a wrong size without an error, and do not expose the size.
"""

import io
import os
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, override

from chimesep.messages import InputError, log

# A program that writes to a pipe cannot know the data size, and declares at least this many bytes.
MIN_PLACEHOLDER_SIZE = 0x7FFF0000
MAX_PADDING_BYTES = 512  # after the data chunk; more bytes are another chunk, a tag or audio
TAG_SIGNATURES = (b"ID3", b"TAG", b"APETAGEX")

type ByteOrder = Literal["big", "little"]


class _ChunkFormat(NamedTuple):
    byte_order: ByteOrder
    first_offset: int = 12
    id_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    counted_header_bytes: int = 0  # the part of a chunk's header that its size includes
    prefix_bytes: int = 0  # in the data chunk, before the first sample

    @property
    def header_bytes(self) -> int:
        return self.id_bytes + self.size_bytes

    def parse_size(self, header: bytes) -> int:
        size = int.from_bytes(header[self.id_bytes : self.header_bytes], self.byte_order)
        return max(size - self.counted_header_bytes, 0)


_CHUNK_FORMATS = {
    b"RIFF": _ChunkFormat("little"),
    b"RF64": _ChunkFormat("little"),
    b"BW64": _ChunkFormat("little"),
    b"RIFX": _ChunkFormat("big"),
    b"FORM": _ChunkFormat("big", prefix_bytes=8),
    b"caff": _ChunkFormat("big", first_offset=8, size_bytes=8, alignment=1, prefix_bytes=4),
    b"riff": _ChunkFormat(
        "little", first_offset=40, id_bytes=16, size_bytes=8, alignment=8, counted_header_bytes=24
    ),
}


class DataChunk(NamedTuple):
    """The position of a file's samples."""

    signature: bytes  # the first four bytes of the file
    byte_order: ByteOrder  # of the container
    offset: int  # of the first sample, in bytes
    has_valid_size: bool  # if not, the samples continue to the end of the file
    declared_bytes: int  # of samples; 0 if the file declares no size


class OffsetFile(io.FileIO):
    """A read-only view of a file from byte `offset` to its end."""

    def __init__(self, path: str | Path, offset: int) -> None:
        super().__init__(path)
        self._offset = offset
        self.seek(0)

    @override
    def seek(self, position: int, whence: int = os.SEEK_SET, /) -> int:
        base = self._offset if whence == os.SEEK_SET else 0
        return super().seek(base + position, whence) - self._offset

    @override
    def tell(self) -> int:
        return super().tell() - self._offset


@lru_cache(256)
def warn_once(message: str) -> None:
    """Log a warning about a file once, although the file is opened again for each clip."""
    log.warning(message)


def find_data_chunk(path: str | Path) -> DataChunk | None:
    """Return the data chunk, or None for other formats. A truncated chunk is an InputError."""
    if not os.path.isfile(path):  # noqa: PTH113 - faster than Path; a pipe can be read only once
        return None
    with open(path, "rb", buffering=512) as file:  # noqa: PTH123 - the default reads 128 kB
        signature = file.read(4)
        if not (chunk_format := _CHUNK_FORMATS.get(signature)):
            return None
        header_bytes = chunk_format.header_bytes
        rf64_size = 0
        offset = file.seek(chunk_format.first_offset)
        while len(header := file.read(header_bytes)) == header_bytes:
            size = chunk_format.parse_size(header)
            offset += header_bytes
            if header[:4] == b"ds64":
                rf64_size = int.from_bytes(file.read(16)[8:], "little")
            elif header[:4] in (b"data", b"SSND"):
                size = rf64_size or size
                size_bytes = 8 if rf64_size else chunk_format.size_bytes
                is_placeholder = size >= MIN_PLACEHOLDER_SIZE << 8 * (size_bytes - 4)
                is_valid = not is_placeholder and _check_size(file, chunk_format, offset, size)
                sample_offset = offset + chunk_format.prefix_bytes
                if signature == b"FORM" and not is_valid:
                    file.seek(offset)
                    sample_offset += int.from_bytes(file.read(4))  # AIFF's alignment offset
                declared_bytes = 0 if is_placeholder else max(offset + size - sample_offset, 0)
                order = chunk_format.byte_order
                return DataChunk(signature, order, sample_offset, is_valid, declared_bytes)
            if size >= 1 << 48:  # too large for seek
                break
            offset = file.seek(offset + size + -size % chunk_format.alignment)
    return None


def _check_size(file: BinaryIO, chunk_format: _ChunkFormat, offset: int, size: int) -> bool:
    """Return whether the `size` bytes at `offset` are all the audio. Refuse a shorter file."""
    trailing_bytes = file.seek(0, os.SEEK_END) - offset - size
    if trailing_bytes < 0:
        raise InputError(
            f"{file.name} is truncated: the last {-trailing_bytes} of its {size} bytes of audio "
            "are missing. Copy or record it again"
        )
    if size <= chunk_format.prefix_bytes:
        return False
    if trailing_bytes <= MAX_PADDING_BYTES:
        return True
    for padding_bytes in -size % chunk_format.alignment, 0:  # some writers omit the padding
        file.seek(offset + size + padding_bytes)
        header = file.read(chunk_format.header_bytes)
        if header[:4] in _CHUNK_FORMATS:
            warn_once(f"{file.name}: a second file in its last {trailing_bytes} bytes is not read")
            return True
        has_chunk_id = all(0x20 <= byte < 0x7F for byte in header[:4])
        is_chunk = has_chunk_id and chunk_format.parse_size(header) < trailing_bytes
        if is_chunk or header.startswith((b"LIST", b"id3 ", *TAG_SIGNATURES)):
            return True
    file.seek(offset + size)
    return not any(block.strip(b"\0") for block in iter(lambda: file.read(1 << 16), b""))
