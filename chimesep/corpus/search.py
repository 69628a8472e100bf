"""Locating isolated clips in long recordings, by landmark-based audio fingerprinting.

A peak is a local maximum of the waveform's absolute first difference. A landmark is a sequence of
consecutive peaks, and its hash consists of the intervals between them. The hash is invariant to
gain, and mostly to dither. Matching landmarks vote for an offset, which a correlation verifies.

The hash is not invariant to a delay of a fraction of a sample, which arises when a clip and its
recording are resampled separately. So clips without a match are indexed again at several delays.
Those passes omit the band near the Nyquist frequency, where a resampler's aliasing differs too.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
lazy from scipy.signal import convolve, firwin

from chimesep.dsp.levels import average_channels
from chimesep.messages import InputError
from chimesep.store.audio import Clip, read_audio

PEAK_RADIUS = 200  # a peak is the maximum within this many samples on either side
# The intervals per landmark in each pass. More give fewer false matches; fewer tolerate dither.
INTERVAL_COUNTS = (3, 2)
# The delays of the clips in each pass, in samples. The search itself finds whole samples.
DELAY_SETS = ((0.0,), (-1 / 3, -1 / 6, 0.0, 1 / 6, 1 / 3, 1 / 2))
LOWPASS_CUTOFF = 0.75  # relative to the Nyquist frequency
LOWPASS_TAP_COUNT = 31
BITS_PER_INTERVAL = 16
MAX_HASH_COLLISIONS = 20  # a hash that is more frequent in the clips comes from hum, and is ignored
MIN_VOTES = 2
MIN_CORRELATION = 0.95  # the same sentence in two different noises, at 9 and 6 dB, has about 0.85

# The arguments are a function, its items and the label of a progress bar.
type ParallelMap = Callable[[Callable[[Any], Any], Sequence[Any], str], Iterable[Any]]


class Match(NamedTuple):
    """A segment of a long recording that matches an isolated clip."""

    correlation: float
    clip: Clip
    segment: Clip


class _Query(NamedTuple):
    clip: Clip
    delay: float  # in samples


def locate_clips(
    clips: Sequence[Clip],
    recordings: Sequence[str],
    rate: int,
    parallel_map: ParallelMap,
    problems: list[str],
) -> dict[Clip, Clip]:
    """Return each clip's segment of a recording, exact to one sample at `rate` Hz.

    Clips without a match are reported in `problems`, unless they are too short or too silent to
    have a landmark.
    """
    segments: dict[Clip, Clip] = {}
    unmatched_clips = list(clips)
    read_errors = set()
    for delays, interval_count in product(DELAY_SETS, INTERVAL_COUNTS):
        if not unmatched_clips:
            break
        queries = [_Query(clip, delay) for clip in unmatched_clips for delay in delays]
        fingerprinter = _Fingerprinter(rate, interval_count, is_band_limited=any(delays))
        landmark_arrays = parallel_map(fingerprinter.read_landmarks, queries, "indexing")
        landmarks = dict(zip(queries, landmark_arrays, strict=True))
        if any(map(len, landmarks.values())):
            index = _LandmarkIndex.from_landmarks(landmarks, fingerprinter)
            matches = []
            results = parallel_map(index.search_recording, recordings, "searching recordings")
            for recording_matches, errors in results:
                matches += recording_matches
                read_errors.update(errors)
            # A clip's highest correlation is sorted last, and so replaces its other matches.
            segments |= {match.clip: match.segment for match in sorted(matches)}
        indexed_clips = dict.fromkeys(query.clip for query in queries if len(landmarks[query]))
        unmatched_clips = [clip for clip in indexed_clips if clip not in segments]
    problems += sorted(read_errors)
    if unmatched_clips:
        problems.append(
            f"{len(unmatched_clips)} of {len(clips)} isolated files, such as "
            f"{unmatched_clips[0]}, are in none of the {len(recordings)} embedded recordings: "
            "restore the missing recordings, or move the directory `embedded` out of the corpus "
            "to take noise atoms from the background"
        )
    return segments


@dataclass(frozen=True)
class _Fingerprinter:
    """The parameters of one pass, which are the same for clips and recordings."""

    rate: int
    interval_count: int
    is_band_limited: bool

    def read_signal(self, clip: Clip, delay: float = 0.0) -> np.ndarray:
        """Return the mono signal. The `delay`, in samples, is applied as a linear phase shift."""
        signal = average_channels(read_audio(clip, self.rate))
        if self.is_band_limited:
            lowpass = firwin(LOWPASS_TAP_COUNT, LOWPASS_CUTOFF).astype(signal.dtype)
            signal = convolve(signal, lowpass, "same", method="direct")
        if not delay:
            return signal
        fft_size = fft.next_fast_len(len(signal) + 1, real=True)
        phase_shift = np.exp(-2j * np.pi * delay * fft.rfftfreq(fft_size))
        return fft.irfft(fft.rfft(signal, fft_size) * phase_shift, fft_size)[: len(signal)]

    def read_landmarks(self, query: _Query) -> np.ndarray:
        return _compute_landmarks(self.read_signal(*query), self.interval_count)


def _compute_landmarks(signal: np.ndarray, interval_count: int) -> np.ndarray:
    """Return a (landmarks, 2) array: each landmark's hash, and the sample of its first peak."""
    differences = np.abs(np.diff(signal, prepend=signal[:1]))
    padded = np.pad(differences, (PEAK_RADIUS, PEAK_RADIUS + -len(differences) % PEAK_RADIUS))
    # For speed, only the maximum of each block is tested, because no other sample can be a peak.
    blocks = padded[PEAK_RADIUS:-PEAK_RADIUS].reshape(-1, PEAK_RADIUS)
    candidates = blocks.argmax(axis=1) + PEAK_RADIUS * np.arange(len(blocks))
    local_maxima = sliding_window_view(padded, 2 * PEAK_RADIUS + 1)[candidates].max(axis=1)
    peaks = candidates[(differences[candidates] == local_maxima) & (local_maxima > 0)]
    landmark_count = max(len(peaks) - interval_count, 0)
    intervals = np.diff(peaks) % (1 << BITS_PER_INTERVAL)
    hashes = sum(
        intervals[i : i + landmark_count] << (i * BITS_PER_INTERVAL) for i in range(interval_count)
    )
    return np.column_stack([hashes, peaks[:landmark_count]])


@dataclass(frozen=True)
class _LandmarkIndex:
    """The landmarks of all queries, sorted by hash. Each array has shape (landmarks,)."""

    queries: list[_Query]
    fingerprinter: _Fingerprinter
    hashes: np.ndarray
    offsets: np.ndarray  # in samples from the start of the clip
    query_indices: np.ndarray

    @classmethod
    def from_landmarks(
        cls, landmarks: dict[_Query, np.ndarray], fingerprinter: _Fingerprinter
    ) -> Self:
        hashes, offsets = np.concatenate(list(landmarks.values())).T
        query_indices = np.repeat(np.arange(len(landmarks)), list(map(len, landmarks.values())))
        order = np.argsort(hashes)
        columns = hashes[order], offsets[order], query_indices[order]
        return cls(list(landmarks), fingerprinter, *columns)

    def search_recording(self, path: str) -> tuple[list[Match], list[str]]:
        """Return the matches in one recording, and the error message if it is unreadable."""
        try:
            recording = self.fingerprinter.read_signal(Clip(path))
        except InputError as error:
            return [], [str(error)]
        rate = self.fingerprinter.rate
        matches = []
        for query_index, offset in self._find_candidates(recording):
            query = self.queries[query_index]
            signal = self.fingerprinter.read_signal(*query)
            # After resampling, a clip may extend one sample beyond an end of its recording.
            if offset < -1 or offset + len(signal) > len(recording) + 1:
                continue
            start = max(offset, 0)
            stop = min(offset + len(signal), len(recording))
            signal = signal[start - offset : stop - offset]
            correlation = abs(np.corrcoef(signal, recording[start:stop])[0, 1])
            if correlation >= MIN_CORRELATION:
                segment = Clip(path, start / rate, stop / rate)
                matches.append(Match(correlation, query.clip, segment))
        return matches, []

    def _find_candidates(self, recording: np.ndarray) -> list[list[int]]:
        """Return the [query index, start sample] pairs that have at least MIN_VOTES votes."""
        hashes, offsets = _compute_landmarks(recording, self.fingerprinter.interval_count).T
        first_rows = np.asarray(self.hashes.searchsorted(hashes, "left"))
        hit_counts = self.hashes.searchsorted(hashes, "right") - first_rows
        hit_counts = np.where(hit_counts <= MAX_HASH_COLLISIONS, hit_counts, 0)
        hits, ranks = np.nonzero(np.arange(MAX_HASH_COLLISIONS) < hit_counts[:, None])
        rows = first_rows[hits] + ranks
        votes = np.column_stack([self.query_indices[rows], offsets[hits] - self.offsets[rows]])
        candidates, vote_counts = np.unique(votes, axis=0, return_counts=True)
        return candidates[vote_counts >= MIN_VOTES].tolist()
