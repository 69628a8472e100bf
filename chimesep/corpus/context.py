"""Noise context: the gaps between the utterances of a long recording, and windows from them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from chimesep.corpus.manifest import Utterance
from chimesep.store.audio import Clip, read_audio_format

MIN_GAP_SECONDS = 0.3  # a shorter gap is too short for a noise atom
MAX_GAPS_PER_UTTERANCE = 16
BACKGROUND_EXCERPT_COUNT = 20

type WindowedClip = tuple[Clip, int]  # a clip, and the number of windows in it


def attach_noise_context(
    utterances: Sequence[Utterance], segments: Mapping[Clip, Clip]
) -> list[Utterance]:
    """Return the utterances with the fields `embedded` and `context` set.

    `segments` maps an utterance's clip to its segment of a long recording. The context is the
    nearest gaps between all segments. An utterance without a segment is returned unchanged.
    """
    segments_by_path: dict[str, list[Clip]] = defaultdict(list)
    for segment in segments.values():
        segments_by_path[segment.path].append(segment)
    gaps_by_path = {
        path: list(_find_gaps(path, speech_segments))
        for path, speech_segments in segments_by_path.items()
    }

    def attach_gaps(utterance: Utterance) -> Utterance:
        segment = segments[utterance.clip]
        gaps = sorted(gaps_by_path[segment.path], key=lambda gap: _compute_distance(gap, segment))
        return utterance._replace(embedded=segment, context=tuple(gaps[:MAX_GAPS_PER_UTTERANCE]))

    return [attach_gaps(u) if u.clip in segments else u for u in utterances]


def select_context_windows(
    utterance: Utterance, *, count: int, length: float, step: float
) -> list[WindowedClip]:
    """Return the `count` windows of noise context nearest to an utterance, or all if fewer exist.

    A window lasts `length` seconds. The windows in one clip start `step` seconds apart.
    """
    segment, gaps = utterance.embedded, utterance.context
    if segment is None or not gaps:
        return []
    capacities = [min(_count_windows(gap, length, step), count) for gap in gaps]
    distances = np.concatenate(
        [
            _compute_distance(gap, segment) + step * np.arange(capacity)
            for gap, capacity in zip(gaps, capacities, strict=True)
        ]
    )
    nearest_windows = np.argsort(distances.round(4), kind="stable")[:count]
    gap_indices = np.repeat(np.arange(len(gaps)), capacities)[nearest_windows]
    window_counts = np.bincount(gap_indices, minlength=len(gaps)).tolist()
    clips = []
    for gap, window_count in zip(gaps, window_counts, strict=True):
        if window_count:
            seconds = length + (window_count - 1) * step
            start = _get_stop(gap) - seconds if gap.start < segment.start else gap.start
            clips.append((Clip(gap.path, start, start + seconds), window_count))
    return clips


def draw_background_windows(
    background: Sequence[Clip], rng: np.random.Generator, *, count: int, length: float, step: float
) -> list[WindowedClip]:
    """Return windows as `select_context_windows` does, from random background excerpts."""
    boundaries = np.linspace(0, count, BACKGROUND_EXCERPT_COUNT + 1).astype(int).tolist()
    clips = []
    for start, stop in pairwise(boundaries):
        clip = draw_excerpt(background, length + (stop - start - 1) * step, rng)
        if window_count := min(_count_windows(clip, length, step), stop - start):
            clips.append((clip, window_count))
    return clips


def draw_excerpt(recordings: Sequence[Clip], seconds: float, rng: np.random.Generator) -> Clip:
    """Return a random excerpt. It is shorter than `seconds` only if its recording is.

    A recording is drawn with a probability proportional to its duration.
    """
    durations = np.array([_get_stop(clip) - clip.start for clip in recordings])
    index = rng.choice(len(recordings), p=durations / durations.sum())
    offset = math.floor(rng.random() * max(durations[index] - seconds, 0) * 100) / 100
    start = recordings[index].start + offset
    return Clip(recordings[index].path, start, start + min(seconds, durations[index]))


def _find_gaps(path: str, speech_segments: list[Clip]) -> Iterator[Clip]:
    duration = read_audio_format(path).seconds
    gap_start = 0.0
    for segment in [*sorted(speech_segments), Clip(path, duration, duration)]:
        gap_stop = min(segment.start, duration)
        if gap_stop - gap_start >= MIN_GAP_SECONDS:
            yield Clip(path, gap_start, gap_stop)
        gap_start = max(gap_start, _get_stop(segment))


def _compute_distance(gap: Clip, segment: Clip) -> float:
    return max(segment.start - _get_stop(gap), gap.start - _get_stop(segment))


def _count_windows(clip: Clip, length: float, step: float) -> int:
    return max(math.floor((_get_stop(clip) - clip.start - length) / step + 1e-6) + 1, 0)


def _get_stop(clip: Clip) -> float:
    assert clip.stop is not None
    return clip.stop
