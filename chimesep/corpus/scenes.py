"""Simulated acoustic scenes: a talker at a fixed position, and noise from other directions."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from scipy.signal import oaconvolve

from chimesep.corpus import synthetic
from chimesep.corpus.context import draw_excerpt
from chimesep.corpus.manifest import make_rng
from chimesep.dsp.levels import average_channels, compute_rms, compute_snr_gain
from chimesep.messages import InputError
from chimesep.store.audio import Clip, read_audio, read_audio_format, read_native_audio
from chimesep.store.files import hash_file_metadata

# The (start, stop) of each set's noise, as fractions of a file's duration. Splitting every file by
# time keeps the sets disjoint even if several files are channels of one recording.
NOISE_INTERVALS = {"train": (0.0, 0.5), "devel": (0.5, 0.7), "test": (0.7, 1.0)}
SILENCE_LEVEL = 1e-4  # relative to a file's peak; lossy codecs do not keep digital silence at 0
MIN_SILENCE_SECONDS = 0.2  # a shorter silence is part of the noise
MIN_NOISE_SECONDS = 0.05  # a shorter segment between two silences is dropped
MARGIN_SECONDS = 7.0  # of noise at each end of a scene
GAP_SECONDS = 3.0  # of noise between the utterances of a scene
EVENT_SECONDS_RANGE = (4, 15)
MAX_CACHED_EVENTS = 256  # 82 MB for mono clips of 5 s at 16 kHz
PAUSE_SECONDS_RANGE = (0.3, 1.5)
NOISE_AZIMUTHS = (-90, -60, -30, 30, 60, 90)  # degrees
NOISE_FLOOR_RMS = 0.003
PEAK_AMPLITUDE = 0.9


class Placement(NamedTuple):
    """The start and stop time of an utterance in a scene, in seconds, and its gain."""

    start: float
    stop: float
    gain: float


@dataclass(frozen=True)
class Room:
    """Room impulse responses (RIRs) from the positions of the talker and of the noise sources."""

    target_response: np.ndarray  # (samples, channels)
    noise_responses: list[np.ndarray]

    @classmethod
    def generate(cls, rate: int, seed: int) -> Room:
        """Return synthetic binaural RIRs, with the talker at an azimuth of 0 degrees."""
        rng = make_rng("room", seed)
        target_response = synthetic.generate_rir(0, rate, rng)
        noise_responses = [synthetic.generate_rir(azimuth, rate, rng) for azimuth in NOISE_AZIMUTHS]
        return cls(target_response, noise_responses)

    @classmethod
    def load(cls, paths: Sequence[Path], rate: int) -> Room:
        """Read measured RIRs. The talker's is the file with 0deg in its name, or else the first."""
        paths = sorted(paths, key=lambda path: not re.search(r"(?<![\d.])0+deg", path.stem))
        responses = [read_audio(Clip(str(path)), rate) for path in paths]
        target_response, *noise_responses = responses
        for path, response in zip(paths, responses, strict=True):
            if response.shape[1] != target_response.shape[1] or not response.any():
                raise InputError(f"{path} is silent, or differs in channel count from {paths[0]}")
        return cls(target_response, noise_responses or [target_response])


def convolve_rir(signal: np.ndarray, response: np.ndarray, *, averaged: bool = False) -> np.ndarray:
    """Convolve the mean of a signal's channels with a (samples, channels) RIR.

    The direct-path delay is removed, so the result has the timing and length of the signal. It has
    the RIR's channels, or one channel with their mean if `averaged`.
    """
    delay = np.abs(response).sum(axis=1).argmax()
    filters = average_channels(response)[None] if averaged else response.T
    reverberant = oaconvolve(average_channels(signal)[None], filters, axes=1).T
    return reverberant[delay : delay + len(signal)]


def select_noise_clips(set_name: str, paths: Sequence[Path]) -> list[Clip]:
    """Return the noise that is reserved for a set. `paths` are all the files of a noise directory.

    If that directory has the subdirectories train, devel and test, each of their files belongs to
    one set, and is used without its digital silence. Every other file is split by time.
    """
    start_fraction, stop_fraction = NOISE_INTERVALS[set_name]
    assigned_sets = _find_assigned_sets(paths)
    clips = []
    for path in paths:
        if path not in assigned_sets:
            duration = read_audio_format(path).seconds
            clips.append(Clip(str(path), start_fraction * duration, stop_fraction * duration))
        elif assigned_sets[path] == set_name:
            clips += _split_at_silence(path)
    if paths and not clips:
        directory = Path(os.path.commonpath(paths), set_name)
        raise InputError(
            f"{directory} has no noise of at least {MIN_NOISE_SECONDS} s between digital silence: "
            "add recordings"
        )
    return clips


def _find_assigned_sets(paths: Sequence[Path]) -> dict[Path, str]:
    """Return the set of each file in a set's subdirectory, or {} unless every set has one."""
    if len(paths) < len(NOISE_INTERVALS):
        return {}
    depth = len(Path(os.path.commonpath(paths)).parts)
    sets = {path: path.parts[depth] for path in paths if path.parts[depth] in NOISE_INTERVALS}
    return sets if set(sets.values()) == set(NOISE_INTERVALS) else {}


def _split_at_silence(path: Path) -> list[Clip]:
    """Return the segments between a file's digital silences, such as the padding of short sounds.

    Speech in such a silence would have no noise but the floor, whatever its nominal SNR.
    """
    signal, rate = read_native_audio(Clip(str(path)))
    magnitudes = np.abs(average_channels(signal))
    indices = np.flatnonzero(magnitudes > SILENCE_LEVEL * magnitudes.max())
    segments = np.split(indices, 1 + np.flatnonzero(np.diff(indices) > MIN_SILENCE_SECONDS * rate))
    return [
        Clip(str(path), int(segment[0]) / rate, int(segment[-1] + 1) / rate)
        for segment in segments
        if len(segment) >= MIN_NOISE_SECONDS * rate
    ]


def generate_background(
    sample_count: int, noises: Sequence[Clip], room: Room, rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (samples, channels) noise: two layers of consecutive events over a white noise floor.

    The second layer is 3 to 18 dB weaker. The events are excerpts of `noises`. If that is empty,
    they are synthetic.
    """
    channel_count = room.target_response.shape[1]
    background = NOISE_FLOOR_RMS * rng.standard_normal((sample_count, channel_count), np.float32)
    for gain in 1.0, 10 ** (rng.uniform(-18, -3) / 20):
        start = 0
        while start < sample_count:
            seconds = rng.uniform(*EVENT_SECONDS_RANGE)
            if noises:
                event = _read_event(draw_excerpt(noises, seconds, rng), seconds, rate)
            else:
                event = synthetic.generate_noise(seconds, rate, rng)[:, None]
            response = room.noise_responses[rng.integers(len(room.noise_responses))]
            event = convolve_rir(event, response)
            scaled_event = gain * event[: sample_count - start] / (compute_rms(event) or 1)
            background[start : start + len(event)] += scaled_event
            start += len(event)
    return background


def _read_event(excerpt: Clip, requested_seconds: float, rate: int) -> np.ndarray:
    """Read an excerpt. One that is shorter than requested is a whole clip, which will recur."""
    if excerpt.stop == excerpt.start + requested_seconds:
        return read_audio(excerpt, rate)
    return _read_cached_audio(excerpt, rate, hash_file_metadata([excerpt.path]))


@lru_cache(MAX_CACHED_EVENTS)
def _read_cached_audio(clip: Clip, rate: int, _version: str) -> np.ndarray:
    return read_audio(clip, rate)


def generate_anechoic_background(
    sample_count: int, noises: Sequence[Clip], rate: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (samples,) noise like `generate_background`, with unit RMS and no reverberation."""
    anechoic_room = Room(np.ones((1, 1)), [np.ones((1, 1))])
    background = generate_background(sample_count, noises, anechoic_room, rate, rng)[:, 0]
    return background / compute_rms(background)


def generate_anechoic_scene(
    sentences: Sequence[np.ndarray], noises: Sequence[Clip], rate: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sentences joined with random pauses, and noise of the same length and RMS.

    All signals have shape (samples,).
    """
    pauses = np.round(rng.uniform(*PAUSE_SECONDS_RANGE, len(sentences)) * rate).astype(int)
    padded = [np.pad(signal, (pause, 0)) for signal, pause in zip(sentences, pauses, strict=True)]
    speech = np.pad(np.concatenate(padded), (0, pauses[0]))
    noise = generate_anechoic_background(len(speech), noises, rate, rng)
    return speech, compute_rms(speech) * noise


def generate_scene(
    speech_signals: Sequence[np.ndarray],
    noises: Sequence[Clip],
    room: Room,
    rng: np.random.Generator,
    *,
    snr: int,
    rate: int,
) -> tuple[np.ndarray, list[Placement]]:
    """Return a (samples, channels) recording with each utterance at `snr` dB, and their times."""
    strides = [len(signal) + round(GAP_SECONDS * rate) for signal in speech_signals]
    *starts, end = np.cumsum([round(MARGIN_SECONDS * rate), *strides]).tolist()
    sample_count = end + round((MARGIN_SECONDS - GAP_SECONDS) * rate)
    recording = generate_background(sample_count, noises, room, rate, rng)
    placements = []
    for signal, start in zip(speech_signals, starts, strict=True):
        stop = start + len(signal)
        reverberant = convolve_rir(signal, room.target_response)
        gain = compute_snr_gain(reverberant, recording[start:stop], snr=snr, rate=rate)
        recording[start:stop] += gain * reverberant
        placements.append(Placement(start / rate, stop / rate, gain))
    return recording, placements


def compute_peak_gain(signal: np.ndarray) -> float:
    """Return the gain that scales the peak to PEAK_AMPLITUDE, so that PCM samples do not clip."""
    return PEAK_AMPLITUDE / (np.abs(signal).max() or 1)
