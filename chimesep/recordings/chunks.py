"""Validation of audio arrays, and splitting of a recording at its pauses into bounded chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter1d

from chimesep.dsp.activity import detect_digital_silence
from chimesep.dsp.levels import convert_to_signal
from chimesep.messages import InputError
from chimesep.neural.mask_network import STFT
from chimesep.recordings.speech_finder import MaskEstimate, SpeechFinder
from chimesep.store.audio import Recording, resample

MIN_RATE = 2000
MAX_RATE = 768_000
MAX_CHANNELS = 64

# A chunk is cut in the best pause between MIN_CHUNK_SECONDS and MAX_CHUNK_SECONDS.
MIN_CHUNK_SECONDS = 14
MAX_CHUNK_SECONDS = 20
MARGIN_SECONDS = 0.5  # context beyond each cut, which prevents edge effects

# Voice activity detection by hysteresis: a run of frames above LOW_THRESHOLD is speech if it
# spends at least MIN_CONFIDENT_SECONDS above HIGH_THRESHOLD.
LOW_THRESHOLD = 0.4
HIGH_THRESHOLD = 0.8
MIN_CONFIDENT_SECONDS = 0.1
PADDING_SECONDS = 0.1
EDGE_SECONDS = 0.25
LOUD_FRAME_RATIO = 100  # relative to the median magnitude of the pauses
LOUD_SPEECH_FRACTION = 0.25  # relative to the loudest frame after enhancement
MAX_EXTENSION_FRAMES = 20  # of 16 ms
MAX_SILENT_LEVEL = 1e-5  # relative to the magnitude of the loudest frame


class Audio(Protocol):
    """A sliceable (samples, channels) signal: an array, or a file that is read on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, samples: slice, /) -> np.ndarray: ...


class Segment(NamedTuple):
    """A time interval, in seconds."""

    start: float
    stop: float

    def to_slice(self, rate: float) -> slice:
        """Return the interval's indices in a sequence of frames or samples at `rate` Hz."""
        return slice(round(self.start * rate), round(self.stop * rate))


@dataclass(frozen=True)
class Chunk:
    """A part of a recording, with margins that overlap its neighbours.

    Times within a chunk are relative to `offset`.
    """

    original: np.ndarray  # (samples, channels) at `rate`
    rate: int
    offset: float  # the start within the recording, in seconds
    core: slice  # the samples of `original` without the margins
    is_silent: np.ndarray  # (samples, channels): the digital silence in `original`
    centred: np.ndarray  # `original` without DC offset, and 0 in digital silence
    signal: np.ndarray  # `centred` at the speech finder's rate
    spectra: np.ndarray  # the STFT of `signal`, (frames, channels, bins)
    enhanced_spectra: np.ndarray  # the speech in `spectra`, estimated for each channel
    estimate: MaskEstimate  # for all channels together

    @cached_property
    def speech_segments(self) -> list[Segment]:
        """The segments that contain speech, including those in the margins."""
        presence = self.estimate.presence
        hop_seconds = STFT.hop_seconds
        levels = self._magnitudes.sum(axis=1)
        is_audible = levels > MAX_SILENT_LEVEL * levels.max()
        is_pause = (presence <= LOW_THRESHOLD) & is_audible
        audible_runs = np.flatnonzero(np.diff(is_audible, prepend=False, append=False))
        onsets, offsets = audible_runs.reshape(-1, 2).T * hop_seconds
        pause_level = np.median(levels[is_pause]) if is_pause.any() else 0
        is_loud = levels > LOUD_FRAME_RATIO * pause_level
        is_loud |= self._speech_levels > LOUD_SPEECH_FRACTION * self._speech_levels.max()
        edges = np.flatnonzero(np.diff(presence > LOW_THRESHOLD, prepend=False, append=False))
        segments: list[Segment] = []
        for first, end in edges.reshape(-1, 2).tolist():
            if np.sum(presence[first:end] > HIGH_THRESHOLD) * hop_seconds < MIN_CONFIDENT_SECONDS:
                continue
            # The network can miss an onset or a decay, so extend the run over loud frames.
            first -= int(np.cumprod(is_loud[:first][::-1][:MAX_EXTENSION_FRAMES]).sum())
            end += int(np.cumprod(is_loud[end:][:MAX_EXTENSION_FRAMES]).sum())
            start = first * hop_seconds - PADDING_SECONDS
            stop = end * hop_seconds + PADDING_SECONDS
            # An edge of digital silence is treated like an edge of the chunk, below.
            start = float(onsets[onsets > start - EDGE_SECONDS].min(initial=start))
            stop = float(offsets[offsets < stop + EDGE_SECONDS].max(initial=stop))
            if segments and start <= segments[-1].stop:
                start = segments.pop().start
            # The network is least reliable at the edges, and a pause that short is of no use.
            start = start if start > EDGE_SECONDS else 0
            stop = stop if stop < self.seconds - EDGE_SECONDS else self.seconds
            segments.append(Segment(start, stop))
        return segments

    @property
    def seconds(self) -> float:
        """The duration, including the margins."""
        return len(self.original) / self.rate

    def to_recording_time(self, segment: Segment) -> Segment:
        """Convert a segment from chunk time to recording time, rounded to milliseconds."""
        return Segment(round(self.offset + segment.start, 3), round(self.offset + segment.stop, 3))

    def make_speech_mask(self, length: int, rate: float) -> np.ndarray:
        """Return a (length,) boolean array that marks speech frames or samples at `rate` Hz."""
        is_speech = np.zeros(length, bool)
        for segment in self.speech_segments:
            is_speech[segment.to_slice(rate)] = True
        return is_speech

    def make_silence_mask(self, length: int, rate: float) -> np.ndarray:
        """Return a (length,) boolean array that marks digital silence in all channels."""
        samples = np.round(np.arange(length) * (self.rate / rate)).astype(int)
        return self.is_silent.take(samples, axis=0, mode="clip").all(axis=1)

    def split_speech(self, *, max_seconds: float, max_pause_seconds: float) -> list[Segment]:
        """Return the speech segments of the core, merged across pauses up to `max_pause_seconds`.

        A segment longer than `max_seconds` is split recursively, in its middle third.
        """
        merged: list[Segment] = []
        for segment in self.speech_segments:
            start = max(segment.start, self.core.start / self.rate)
            stop = min(segment.stop, self.core.stop / self.rate)
            if start < stop:
                if merged and start - merged[-1].stop <= max_pause_seconds:
                    start = merged.pop().start
                merged.append(Segment(start, stop))

        def split_segment(start: float, stop: float) -> list[Segment]:
            if stop - start <= max_seconds:
                return [Segment(start, stop)]
            cut_time = self.find_cut_time(Segment(start + max_seconds / 3, stop - max_seconds / 3))
            return split_segment(start, cut_time) + split_segment(cut_time, stop)

        return [part for segment in merged for part in split_segment(*segment)]

    def find_cut_time(self, segment: Segment) -> float:
        """Return the time of least speech activity within `segment`, in seconds."""
        frames = segment.to_slice(1 / STFT.hop_seconds)
        return (frames.start + int(self._cut_costs[frames].argmin())) * STFT.hop_seconds

    @cached_property
    def _magnitudes(self) -> np.ndarray:
        return np.abs(self.spectra).mean(axis=1)

    @cached_property
    def _speech_levels(self) -> np.ndarray:
        return np.sum(self._magnitudes * self.estimate.mask, axis=1)

    @cached_property
    def _cut_costs(self) -> np.ndarray:
        levels = self._speech_levels
        smoothed_levels = uniform_filter1d(levels / (levels.mean() or 1), 9)
        return uniform_filter1d(self.estimate.presence, 45) + 0.2 * smoothed_levels

    @cached_property
    def enhanced_signal(self) -> np.ndarray:
        """The (samples, channels) speech estimate, at the speech finder's rate."""
        return STFT.invert(self.enhanced_spectra, len(self.signal))

    def restore_signal(self, signal: np.ndarray, rate: int) -> np.ndarray:
        """Resample a processed signal from `rate` to the recording's rate, and drop the margins."""
        signal = resample(signal, rate, self.rate)
        return np.pad(signal, [(0, max(self.core.stop - len(signal), 0)), (0, 0)])[self.core]


def validate_audio(audio: ArrayLike | Audio, rate: int, name: str = "audio") -> Audio:
    """Return a Recording unchanged, or an array as (samples, channels) float32.

    `name` identifies the argument in error messages.
    """
    if not isinstance(rate, Real) or not MIN_RATE <= rate <= MAX_RATE:
        raise InputError(f"rate must be from {MIN_RATE} to {MAX_RATE} Hz, got {rate!r}")
    if isinstance(audio, Recording):
        return audio
    signal = convert_to_signal(audio, name).astype(np.float32, copy=False)
    if not len(signal) or signal.shape[1] > MAX_CHANNELS:
        raise InputError(
            f"{name} must have shape (samples,) or (samples, channels), with at least one sample "
            f"and at most {MAX_CHANNELS} channels, got {np.asarray(audio).shape}"
        )
    if not np.isfinite(signal).all():
        raise InputError(f"{name} contains NaN or infinite samples")
    return signal


def normalise_integer_audio(
    audio: ArrayLike | Audio, rate: int
) -> tuple[Audio, Callable[[np.ndarray], np.ndarray]]:
    """Return the validated audio, and a function that converts a result to the input's format.

    Integer samples are scaled to [-1, 1]. The function restores their scale and dtype, and clips
    to the range of the dtype. For floating-point input, both steps leave the values unchanged.
    """
    validated = validate_audio(audio, rate)
    if isinstance(audio, Recording) or (samples := convert_to_signal(audio)).dtype.kind == "f":
        return validated, np.asarray
    dtype = samples.dtype
    zero_level = np.round(samples.mean()) if dtype.kind == "u" else 0.0  # 128 in 8-bit PCM
    centred = samples - zero_level
    scale = np.abs(centred).max() or 1.0
    min_value = float(np.iinfo(dtype).min)
    max_value = np.nextafter(float(np.iinfo(dtype).max + 1), 0)  # float(2**63 - 1) would overflow

    def restore_format(signal: np.ndarray) -> np.ndarray:
        values = np.round(signal.astype(float) * scale + zero_level)
        return np.clip(values, min_value, max_value).astype(dtype)

    return (centred / scale).astype(np.float32), restore_format


def split_into_chunks(audio: Audio, rate: float, finder: SpeechFinder) -> Iterator[Chunk]:
    """Yield the chunks of a recording in order. Their `core` slices partition the recording."""
    margin = round(MARGIN_SECONDS * rate)
    rate = round(rate)  # the caller may pass a float such as 16e3
    core_start = 0
    while core_start < len(audio):
        start = max(core_start - margin, 0)
        original = audio[start : start + MAX_CHUNK_SECONDS * rate]
        is_silent = detect_digital_silence(original, rate * STFT.frame_length // STFT.rate)
        centred = _remove_dc_offset(original, is_silent)
        signal = resample(centred, rate, STFT.rate)
        spectra = STFT(signal)
        core = slice(core_start - start, len(original))
        chunk = Chunk(
            original,
            rate,
            start / rate,
            core,
            is_silent,
            centred,
            signal,
            spectra,
            *finder.enhance(spectra),
        )
        if start + len(original) < len(audio):
            cut_range = Segment(MIN_CHUNK_SECONDS, MAX_CHUNK_SECONDS - MARGIN_SECONDS)
            cut_time = chunk.find_cut_time(cut_range)
            chunk = replace(chunk, core=slice(core.start, round(cut_time * rate)))
        yield chunk
        core_start = start + chunk.core.stop


def _remove_dc_offset(signal: np.ndarray, is_silent: np.ndarray) -> np.ndarray:
    """Subtract each channel's mean outside digital silence, and set the silence to 0."""
    sample_counts = np.maximum(np.sum(~is_silent, axis=0), 1)
    means = signal.sum(axis=0, dtype=float, where=~is_silent) / sample_counts
    return np.where(is_silent, 0, signal - means.astype(np.float32))
