"""Reading, resampling and writing audio. Signals are float32, of shape (samples, channels)."""

import errno
import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from scipy.signal import firwin, resample_poly

from chimesep.messages import InputError
from chimesep.store.decoder import open_decoder
from chimesep.store.encoder import write_audio as write_audio  # re-exported
from chimesep.store.files import hash_file_metadata

MAX_CACHED_RECORDINGS = 32  # decoded files, in the temporary directory
MAX_CACHED_BLOCKS = 300  # 157 MB of memory
VALUES_PER_CACHED_BLOCK = 1 << 17  # samples times channels
CLIP_END_TOLERANCE_SECONDS = 0.02  # segment times are usually rounded to 0.01 s
_CACHE_LOCKS = [threading.Lock() for _ in range(64)]


class Clip(NamedTuple):
    """An audio file, or a segment or channel of one."""

    path: str
    start: float = 0.0  # seconds
    stop: float | None = None
    channel: int | None = None  # counted from 0; None selects all channels

    def __str__(self) -> str:
        return self.path if self.stop is None else f"{self.path} ({self.start:g}-{self.stop:g} s)"


class AudioFormat(NamedTuple):
    """A file's sample rate in Hz, sample count and channel count."""

    rate: int
    samples: int
    channels: int

    @property
    def seconds(self) -> float:
        """The duration of the file."""
        return self.samples / self.rate


class _Header(NamedTuple):
    audio_format: AudioFormat
    is_seekable: bool  # to an exact sample
    is_uncompressed: bool


class SpooledSignal:
    """A (samples, channels) signal in a temporary file. Slicing it is thread-safe."""

    def __init__(self, channels: int) -> None:
        self.shape = (0, channels)
        self.peak = 0.0  # the largest absolute sample value
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        # Closing the raw file skips the flush, which would fail again on a full disk.
        weakref.finalize(self, self._file.raw.close)

    def append(self, block: np.ndarray) -> None:
        """Append a (samples, channels) block."""
        with self._lock:
            try:
                self._file.seek(0, os.SEEK_END)
                self._file.write(block.astype(np.float32, copy=False).tobytes())
                self._file.flush()
            except OSError as error:
                raise _make_temporary_directory_error(error.errno, error.strerror) from None
            self.shape = (len(self) + len(block), self.shape[1])
            self.peak = max(self.peak, float(np.abs(block).max(initial=0)))

    def check_space_for_copies(self, copy_count: int) -> None:
        """Raise OSError unless the temporary directory can hold more signals of this size."""
        required_bytes = copy_count * math.prod(self.shape) * np.float32().itemsize
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        if free_bytes < required_bytes:
            cause = (
                f"{required_bytes / 1e6:.1f} MB are needed, and {free_bytes / 1e6:.1f} MB are free"
            )
            raise _make_temporary_directory_error(errno.ENOSPC, cause)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice) -> np.ndarray:
        start, stop, step = key.indices(len(self))
        signal = np.empty((max(stop - start, 0), self.shape[1]), np.float32)
        with self._lock:
            self._file.seek(start * self.shape[1] * signal.itemsize)
            self._file.readinto(signal.data)
        return signal[::step]


class Recording(SpooledSignal):
    """A file of any length, decoded once, with the `rate`, `encoding` and `metadata` of Decoder."""

    def __init__(self, path: str | Path) -> None:
        with open_decoder(path) as decoder:
            super().__init__(decoder.channels)
            self.rate = decoder.rate
            self.encoding = decoder.encoding
            self.metadata = decoder.read_metadata()
            for block in decoder.read_blocks():
                self.append(block)


def read_audio_format(path: str | Path) -> AudioFormat:
    """Return a file's format. The file is decoded only if its header has no exact length.

    A missing, empty or truncated file is an InputError.
    """
    return _read_header(str(path), hash_file_metadata([path])).audio_format


def read_audio(clip: Clip, rate: int) -> np.ndarray:
    """Return the (samples, channels) signal, resampled to `rate` Hz if necessary."""
    return resample(*read_native_audio(clip), rate)


def read_native_audio(clip: Clip) -> tuple[np.ndarray, int]:
    """Return the (samples, channels) signal without resampling, and its rate in Hz."""
    if not clip.start and clip.stop is None:
        with open_decoder(clip.path) as decoder:
            signal = np.concatenate(list(decoder.read_blocks()))
            rate = decoder.rate
    else:
        signal, rate = _read_segment(clip)
    if clip.channel is None:
        return signal, rate
    if clip.channel >= (channels := signal.shape[1]):
        raise InputError(
            f"{clip.path} has no channel {clip.channel}: give one from 0 to {channels - 1}"
        )
    return signal.take([clip.channel], axis=1), rate


def resample(signal: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    """Resample along the first axis with a polyphase filter. The rates are in Hz."""
    if rate == new_rate:
        return signal
    divisor = math.gcd(rate, new_rate)
    up = new_rate // divisor
    down = rate // divisor
    lowpass = _design_lowpass(max(up, down))
    return resample_poly(signal, up, down, window=lowpass).astype(np.float32)


@lru_cache(16)
def _design_lowpass(factor: int) -> np.ndarray:
    """Return the default filter of resample_poly, which would redesign it for every signal."""
    return firwin(20 * factor + 1, 1 / factor, window=("kaiser", 5.0)).astype(np.float32)


def _read_segment(clip: Clip) -> tuple[np.ndarray, int]:
    """Read a clip. A compressed file's decoded samples are cached, in blocks if it is seekable."""
    # The cached functions take `version` so that a modified file is a cache miss.
    version = hash_file_metadata([clip.path])
    header = _read_header(clip.path, version)
    rate, sample_count, channels = header.audio_format
    start, stop = _compute_sample_range(clip, rate, sample_count)
    if not header.is_seekable:
        return _call_with_lock(_load_recording, clip.path, version)[start:stop], rate
    if header.is_uncompressed:
        return _read_samples(clip.path, start, stop), rate
    block_length = VALUES_PER_CACHED_BLOCK // channels
    blocks = []
    for block_start in range(start - start % block_length, stop, block_length):
        block_stop = min(block_start + block_length, sample_count)
        block = _call_with_lock(_load_block, clip.path, version, block_start, block_stop)
        blocks.append(block[max(start - block_start, 0) : stop - block_start])
    return np.concatenate(blocks), rate


def _compute_sample_range(clip: Clip, rate: int, sample_count: int) -> tuple[int, int]:
    start = round(clip.start * rate)
    stop = sample_count if clip.stop is None else round(clip.stop * rate)
    if stop > sample_count + CLIP_END_TOLERANCE_SECONDS * rate or start >= min(stop, sample_count):
        raise InputError(
            f"{clip} lies outside the recording's {sample_count / rate:g} s: correct its times"
        )
    return start, min(stop, sample_count)


def _read_samples(path: str, start: int, stop: int) -> np.ndarray:
    with open_decoder(path) as decoder:
        return np.concatenate(list(decoder.read_blocks(start, stop)))


@lru_cache(4096)
def _read_header(path: str, version: str) -> _Header:
    with open_decoder(path) as decoder:
        sample_count = decoder.sample_count or len(_call_with_lock(_load_recording, path, version))
        return _Header(
            AudioFormat(decoder.rate, sample_count, decoder.channels),
            is_seekable=decoder.sample_count is not None,
            is_uncompressed=decoder.is_uncompressed,
        )


@lru_cache(MAX_CACHED_BLOCKS)
def _load_block(path: str, _version: str, start: int, stop: int) -> np.ndarray:
    return _read_samples(path, start, stop)


@lru_cache(MAX_CACHED_RECORDINGS)
def _load_recording(path: str, _version: str) -> Recording:
    return Recording(path)


def _call_with_lock[Result](cached_function: Callable[..., Result], *arguments: object) -> Result:
    """Serialise calls with equal arguments, so that only the first thread computes the result."""
    with _CACHE_LOCKS[hash(arguments) % len(_CACHE_LOCKS)]:
        return cached_function(*arguments)


def _make_temporary_directory_error(error_code: int | None, cause: str | None) -> OSError:
    message = f"the temporary directory cannot hold the audio ({cause}): free space, or set TMPDIR"
    return OSError(error_code, message, tempfile.gettempdir())
