"""Two-talker separation of a recording. The speech finder denoises, then the N-FHMM separates."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from chimesep.dsp.activity import detect_passband_bins
from chimesep.messages import InputError
from chimesep.models.ergodic_talker import UNKNOWN_SPEAKER, ErgodicTalker
from chimesep.models.model import MapFunction, get_speaker_entry
from chimesep.models.separator import MixtureSegment, SegmentConstraints, Separator
from chimesep.models.talker import Talker
from chimesep.neural.mask_network import STFT
from chimesep.recordings.bundle import load_universal_talker
from chimesep.recordings.chunks import Chunk, Segment
from chimesep.recordings.corrector import MaskCorrector
from chimesep.recordings.diariser import compute_verification_log_odds
from chimesep.recordings.model_loader import ModelLoader
from chimesep.recordings.speakers.ubm import UniversalBackgroundModel
from chimesep.settings import Refine
from chimesep.store.audio import resample
from chimesep.store.model_directory import resolve_speaker_name

MAX_SEGMENT_SECONDS = 7  # of a segment that is separated in one pass
MAX_PAUSE_SECONDS = 0.6  # within such a segment
# A second talker needs this fraction of a segment's power, and this ratio of segments to the first.
MIN_SECOND_POWER_FRACTION = 0.25
MIN_SECOND_SEGMENT_RATIO = 0.1
# Separated speech is distorted, so even a poor match is likelier than an unknown speaker.
UNKNOWN_LOG_ODDS = -10.0
# Verification uses a speaker's fraction of the NMF activation. No NMF runs here, so assume this.
TYPICAL_ACTIVATION_FRACTION = 0.3


class Voice(NamedTuple):
    """One talker's separated signal and recognised words."""

    speaker: str
    audio: np.ndarray
    words: list[str]


def find_talkers(
    iterate_chunks: Callable[[], Iterable[Chunk]],
    loader: ModelLoader,
    speakers: Sequence[str] | None,
    target: str | None,
    map: MapFunction,
) -> Sequence[str]:
    """Return the names of the talkers to separate, or none if the recording has no speech.

    The talkers are identified unless `speakers` or `target` names them. Each call of
    `iterate_chunks` starts a new pass through the recording.
    """
    separator = loader.separator
    talkers = separator.talkers
    if speakers is not None and (len(speakers) != 2 or target):
        raise InputError("give either two speakers or one target")
    names = [resolve_speaker_name(name, talkers) for name in speakers or filter(None, [target])]
    named_talkers = [get_speaker_entry(talkers, name) for name in names]
    if speakers and names[0] == names[1] and isinstance(named_talkers[0], ErgodicTalker):
        raise InputError(
            "an enrolled speaker has no grammar, so the voice cannot be separated from itself: "
            "give two different speakers"
        )
    if names:
        has_speech = any(chunk.speech_segments for chunk in iterate_chunks())
        return [*names, UNKNOWN_SPEAKER][:2] if has_speech else []
    corpus_talkers = [talker for talker in talkers.values() if isinstance(talker, Talker)]
    if len(corpus_talkers) < len(talkers):
        names, is_confident = _identify_enrolled_talkers(iterate_chunks(), loader, map)
        if is_confident or not corpus_talkers:
            return names
        separator = Separator(corpus_talkers, separator.options)
    mixtures = (
        mixture for chunk in iterate_chunks() for _, mixture in _extract_mixtures(chunk, separator)
    )
    identification = separator.identify(mixtures, map)
    return identification.speakers if identification else []


def _identify_enrolled_talkers(
    chunks: Iterable[Chunk], loader: ModelLoader, map: MapFunction
) -> tuple[list[str], bool]:
    """Return the one or two most frequent talkers, and whether the first has positive log odds.

    Each segment is separated into its likeliest speaker and the universal talker. The latter's
    signal is then identified too. Both decisions compare voiceprints.
    """
    speakers = loader.enrolled_speakers
    separator = Separator(
        [load_universal_talker(), *(speaker.talker for speaker in speakers.values())]
    )

    def compute_log_odds(signal: np.ndarray) -> dict[str, float]:
        excerpt = STFT.compute_mean_magnitudes(signal), 1.0
        voiceprint = UniversalBackgroundModel.bundled().compute_voiceprint([excerpt])
        return {
            name: compute_verification_log_odds(
                voiceprint, speaker.voiceprint, TYPICAL_ACTIVATION_FRACTION
            )
            for name, speaker in speakers.items()
        }

    def detect_talkers(mixture: MixtureSegment) -> list[tuple[str, float]]:
        log_odds = compute_log_odds(mixture.signal)
        first = max(log_odds, key=log_odds.__getitem__)
        signals = separator.separate(
            mixture.signal, first, UNKNOWN_SPEAKER, mixture.constraints, MaskCorrector.bundled()
        ).signals
        first_power, second_power = (float(np.sum(np.square(signal))) for signal in signals)
        detections = [(first, compute_log_odds(signals[0])[first])]
        if second_power > MIN_SECOND_POWER_FRACTION * (first_power + second_power):
            log_odds = compute_log_odds(signals[1]) | {UNKNOWN_SPEAKER: UNKNOWN_LOG_ODDS}
            second = max(log_odds, key=log_odds.__getitem__)
            detections.append((second, log_odds[second]))
        return detections

    segment_counts = Counter[str]()
    max_log_odds: dict[str, float] = {}
    for chunk in chunks:
        mixtures = [mixture for _, mixture in _extract_mixtures(chunk, separator)]
        for detections in map(detect_talkers, mixtures):
            segment_counts.update([name for name, _ in detections])
            max_log_odds |= {
                name: max(log_odds, max_log_odds.get(name, log_odds))
                for name, log_odds in detections
            }
    ranking = segment_counts.most_common(2)
    names = [name for name, count in ranking if count >= MIN_SECOND_SEGMENT_RATIO * ranking[0][1]]
    return names, bool(names) and max_log_odds[names[0]] > 0


def separate_chunk(chunk: Chunk, names: Sequence[str], loader: ModelLoader) -> list[Voice]:
    """Separate the core of a chunk into a (samples, channels) signal for each of 1 or 2 talkers."""
    talkers = [
        load_universal_talker() if name == UNKNOWN_SPEAKER else loader.separator.talkers[name]
        for name in names
    ]
    separator = Separator(talkers, loader.settings.nfhmm)
    rate = separator.front.stft.rate
    second = names[1] if len(names) > 1 else None
    has_grammar = any(isinstance(talker, Talker) for talker in talkers)
    corrector = None if has_grammar else MaskCorrector.bundled()
    signals = np.zeros((len(names), round(chunk.seconds * rate) + 1, chunk.signal.shape[1]), "f4")
    transcripts: list[list[str]] = [[] for _ in names]
    for segment, (mixture, constraints) in _extract_mixtures(chunk, separator):
        estimates, words, *_ = separator.separate(mixture, names[0], second, constraints, corrector)
        if not second:
            estimates = [mixture]
        elif corrector and UNKNOWN_SPEAKER not in names:
            estimates = _refine_enrolled_estimates(estimates, names, loader)
        elif set(names) <= set(loader.exemplars):
            exemplars = [loader.exemplars[name] for name in names]
            estimates = exemplars[0].refine_estimates(
                estimates, exemplars[1], loader.settings.refine
            )
        start = segment.to_slice(rate).start
        for index, talker in enumerate(talkers):
            signals[index, start : start + len(mixture)] = estimates[index]
            if isinstance(talker, Talker):
                transcripts[index] += talker.grammar.decode(words[index][:, 0])
    return [
        Voice(name, chunk.restore_signal(signal, rate), transcript)
        for name, signal, transcript in zip(names, signals, transcripts, strict=True)
    ]


def _refine_enrolled_estimates(
    estimates: Sequence[np.ndarray], names: Sequence[str], loader: ModelLoader
) -> list[np.ndarray]:
    """Return the mean of `estimates` and their exemplar-based refinement.

    The two make different errors, so the mean is better than either.
    """
    defaults = loader.settings.refine
    options = Refine(
        rounds=defaults.enrolled_rounds,
        neighbours=defaults.neighbours,
        iterations=defaults.enrolled_iterations,
        sparsity=defaults.enrolled_sparsity,
    )
    first, second = (loader.enrolled_speakers[name].exemplars for name in names)
    refined = first.refine_estimates(estimates, second, options)
    return [(before + after) / 2 for before, after in zip(estimates, refined, strict=True)]


def _extract_mixtures(
    chunk: Chunk, separator: Separator
) -> Iterator[tuple[Segment, MixtureSegment]]:
    """Yield each speech segment with its denoised signal, at the separator's rate."""
    stft = separator.front.stft
    segments = chunk.split_speech(
        max_seconds=MAX_SEGMENT_SECONDS, max_pause_seconds=MAX_PAUSE_SECONDS
    )
    if not segments:
        return
    signal = resample(chunk.enhanced_signal, STFT.rate, stft.rate)
    bins = detect_passband_bins(stft.compute_mean_magnitudes(signal).mean(axis=0), stft.frequencies)
    # A cut, unlike a pause, may lie inside a sentence.
    cut_times = {left.stop for left, right in pairwise(segments) if left.stop == right.start}
    cut_times |= {chunk.core.start / chunk.rate, chunk.core.stop / chunk.rate} - {0, chunk.seconds}
    for segment in segments:
        constraints = SegmentConstraints(
            bins, segment.start in cut_times, segment.stop in cut_times
        )
        if len(mixture := signal[segment.to_slice(stft.rate)]):
            yield segment, MixtureSegment(mixture, constraints)
