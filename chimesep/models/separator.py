"""Two-talker separation with the non-negative factorial HMM, N-FHMM (second paper, section 3)."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from chimesep.dsp.levels import convert_to_signal
from chimesep.dsp.masks import apply_ratio_masks, compute_ratio_mask
from chimesep.messages import InputError
from chimesep.models.ergodic_talker import FRONT_END, ErgodicTalker
from chimesep.models.model import MapFunction, get_speaker_entry
from chimesep.models.talker import Talker
from chimesep.models.validation import describe_argument, restore_mono_shape
from chimesep.nfhmm import ergodic
from chimesep.nfhmm.pair_search import (
    SHORTLIST_SIZE,
    Identification,
    SpeakerActivityModel,
    select_talkers,
)
from chimesep.nfhmm.plca import scale_to_counts
from chimesep.nfhmm.separation import (
    Separation,
    Source,
    estimate_log_likelihood,
    make_silent_source,
    separate_mixture,
)
from chimesep.settings import DEFAULTS, Nfhmm

IDENTIFICATION_OPTIONS = Nfhmm(iterations=10)  # enough iterations to rank the speakers
MAX_IDENTIFICATION_SEGMENTS = 3

type Transcripts = Sequence[Sequence[str]]  # the words of each talker in a mixture


class MaskPostFilter(Protocol):
    """A model that improves the ratio mask of the N-FHMM."""

    def correct_mask(self, magnitudes: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return a new mask for the first talker. All arrays have shape (frames, bins)."""


class SeparationResult(NamedTuple):
    """A separated mixture. `signals` and `words` list the first talker, then the second."""

    signals: list[np.ndarray]  # each with the shape of the mixture
    words: Sequence[np.ndarray]  # each (words, 3): index in the grammar, start frame, end frame
    pruned: float  # the fraction of the state pairs that were pruned (section 3.3)
    path: np.ndarray  # (frames, 2): the most likely state of each talker, with -1 in a pause


class SegmentConstraints(NamedTuple):
    """How a segment of a recording differs from a mixture of two complete sentences."""

    bins: slice  # the passband of the recording
    open_start: bool = False  # whether the segment may start within a sentence
    open_end: bool = False  # whether the segment may end within a sentence


class MixtureSegment(NamedTuple):
    """A signal to separate. Without `constraints`, each talker speaks exactly one sentence."""

    signal: np.ndarray  # (samples,) or (samples, channels)
    constraints: SegmentConstraints | None = None

    @property
    def bins(self) -> slice:
        """The frequency bins to which the model is fitted."""
        return self.constraints.bins if self.constraints else slice(None)


class Separator:
    """Separates any two of `talkers` by combining their N-HMMs into an N-FHMM (equation 5).

    Signals have shape (samples,) or (samples, channels), and the sample rate of the talkers.
    `make_source` returns a `Talker`'s chain for one sentence, so it sets the language model.

    >>> from chimesep import FrontEnd, Grammar
    >>> grammar, front = Grammar.parse({"slots": [{"words": ["hum"]}]}), FrontEnd.at(8000)
    >>> low, high = np.sin(np.arange(8000) * np.array([[0.2], [0.9]]))
    >>> ann = Talker.fit("ann", {"hum": [front.counts(high)]}, grammar=grammar, front=front)
    >>> bob = Talker.fit("bob", {"hum": [front.counts(low)]}, grammar=grammar, front=front)
    >>> first, second = Separator([ann, bob]).separate(low + high, "ann", "bob").signals
    >>> bool(np.std(first - high) < 0.05)
    True
    """

    def __init__(
        self,
        talkers: Iterable[Talker | ErgodicTalker],
        options: Nfhmm = DEFAULTS.nfhmm,
        *,
        make_source: Callable[[Talker], Source] = Talker.make_source,
    ) -> None:
        self.options = options
        self.talkers: dict[str, Talker | ErgodicTalker] = {}
        for talker in talkers:
            if not isinstance(talker, Talker | ErgodicTalker):
                raise InputError(
                    "talkers must hold Talker or ErgodicTalker models, "
                    f"got {describe_argument(talker)}"
                )
            self.talkers[talker.name] = talker
        self._grammar_talkers = {
            name: talker for name, talker in self.talkers.items() if isinstance(talker, Talker)
        }
        front_ends = {talker.front for talker in (self._grammar_talkers or self.talkers).values()}
        if len(front_ends) != 1:
            raise InputError(
                "a Separator needs at least one talker, and all talkers must have the same "
                "sample rate and spectra settings"
            )
        (self.front,) = front_ends
        self._sentence_sources = {
            name: make_source(talker) for name, talker in self._grammar_talkers.items()
        }
        self._ergodic_nhmms = {
            name: talker.convert_front_end(self.front).nhmm
            for name, talker in self.talkers.items()
            if isinstance(talker, ErgodicTalker)
        }
        self._activity_models: dict[tuple[int | None, int | None], SpeakerActivityModel] = {}

    def separate(
        self,
        signal: np.ndarray,
        first: str,
        second: str | None,
        constraints: SegmentConstraints | None = None,
        corrector: MaskPostFilter | None = None,
        *,
        transcripts: Transcripts | None = None,
    ) -> SeparationResult:
        """Return the signals and words of the speakers `first` and `second` (section 3.2).

        The speakers may be equal. If `second` is None, the mixture has one talker. `corrector`
        is applied to the mask only if both talkers are ergodic and use the default FRONT_END.
        `transcripts` has the words of each speaker, which then replace the language model.
        """
        mixture = convert_to_signal(signal)
        speakers = (first, second) if second else (first,)
        names = [get_speaker_entry(self.talkers, speaker).name for speaker in speakers]
        if transcripts is not None and (
            constraints or len(transcripts) != len(names) or self._ergodic_nhmms.keys() & names
        ):
            raise InputError(
                "transcripts needs one sentence and one Talker model for each speaker, "
                "and constraints=None"
            )
        segment = MixtureSegment(mixture, constraints)
        result = self._run_inference(segment, names, self.options, transcripts)
        estimates: Sequence[np.ndarray] = result.estimates
        if constraints:
            # The bins outside the passband hold little energy. They get the mean of their frame.
            passband = constraints.bins
            padding = (0, 0), (passband.start, self.front.bin_count - passband.stop)
            estimates = [np.pad(estimate, padding, "mean") for estimate in estimates]
        if corrector and self.front == FRONT_END and self._is_ergodic(names):
            magnitudes = self.front.stft.compute_mean_magnitudes(mixture)
            mask = corrector.correct_mask(magnitudes, compute_ratio_mask(*estimates))
            estimates = mask, 1 - mask
        signals = apply_ratio_masks(self.front.stft, mixture, *estimates)
        return SeparationResult(
            restore_mono_shape(signals, signal), result.words, result.pruned_fraction, result.path
        )

    def identify(
        self, segments: Iterable[MixtureSegment], map: MapFunction = map
    ) -> Identification | None:
        """Identify the talkers in the `segments` of one recording. Return None if it is empty.

        The most active speakers form a shortlist. Candidates from the shortlist are then compared
        by their log likelihood per count.
        """
        shortlist, test_segments = self._select_shortlist(segments)
        if not test_segments:
            return None
        counts = [self._compute_counts(segment) for segment in test_segments]
        total_count = sum(float(segment_counts.sum()) for segment_counts in counts)

        @cache
        def compute_exact_score(names: tuple[str, ...]) -> float:
            log_likelihoods = [
                self._run_inference(segment, names, IDENTIFICATION_OPTIONS).log_likelihood
                for segment in test_segments
            ]
            return sum(log_likelihoods) / total_count

        def compute_approximate_score(names: tuple[str, ...]) -> float:
            log_likelihoods = [
                estimate_log_likelihood(segment_counts, *self._make_source_pair(segment, names))
                for segment, segment_counts in zip(test_segments, counts, strict=True)
            ]
            return sum(log_likelihoods) / total_count

        if self._is_ergodic(shortlist):  # Without a grammar, exact inference is fast enough.
            return select_talkers(shortlist, compute_exact_score, compute_exact_score, map)
        return select_talkers(shortlist, compute_approximate_score, compute_exact_score, map)

    def decode_target_words(
        self, signal: np.ndarray, speakers: Sequence[str], cue: str
    ) -> np.ndarray:
        """Return the (words, 3) sentence of whichever of the two `speakers` says `cue`."""
        counts = self.front.counts(signal)
        first, second = sorted(speakers)
        results = [
            separate_mixture(
                counts,
                self._make_keyword_source(target, cue, required=True),
                self._make_keyword_source(masker, cue, required=False),
                self.options,
            )
            for target, masker in dict.fromkeys([(first, second), (second, first)])
        ]
        return max(results, key=lambda result: result.log_likelihood).words[0]

    def _select_shortlist(
        self, segments: Iterable[MixtureSegment]
    ) -> tuple[list[str], list[MixtureSegment]]:
        """Return the most active speakers, and the segments in which the top ones peak."""
        if not isinstance(segments, Iterable):
            raise InputError(
                f"segments must be a list of MixtureSegment, got {describe_argument(segments)}"
            )
        names = list(self.talkers)
        total_activity = np.zeros(len(names))
        peaks: dict[int, tuple[float, MixtureSegment]] = {}  # by speaker index
        for segment in segments:
            if not isinstance(segment, MixtureSegment):
                raise InputError(
                    f"segments must hold MixtureSegment objects, got {describe_argument(segment)}"
                )
            activity = self._get_activity_model(segment.bins)(self._compute_counts(segment))
            total_activity += activity
            for index, dominance in enumerate(activity * activity / (activity.sum() or 1)):
                if index not in peaks or dominance > peaks[index][0]:
                    peaks[index] = dominance, segment
        if not peaks:
            return [], []
        shortlist = np.argsort(-total_activity)[:SHORTLIST_SIZE].tolist()
        peak_segments = [peaks[index][1] for index in shortlist[:MAX_IDENTIFICATION_SEGMENTS]]
        unique_segments = {id(segment): segment for segment in peak_segments}
        return [names[index] for index in shortlist], list(unique_segments.values())

    def _is_ergodic(self, names: Iterable[str]) -> bool:
        return all(name in self._ergodic_nhmms for name in names)

    def _compute_counts(self, segment: MixtureSegment) -> np.ndarray:
        counts = self.front.counts(segment.signal)
        if segment.constraints is None:
            return counts
        return scale_to_counts(counts[:, segment.bins], self.front.count)

    def _run_inference(
        self,
        segment: MixtureSegment,
        names: Sequence[str],
        options: Nfhmm,
        transcripts: Transcripts | None = None,
    ) -> Separation:
        """Fit the N-FHMM of the one or two speakers in `names` to `segment`."""
        counts = self._compute_counts(segment)
        if self._is_ergodic(names):
            first = self._ergodic_nhmms[names[0]].restrict_bins(segment.bins)
            second = self._ergodic_nhmms[names[-1]].restrict_bins(segment.bins)
            return ergodic.separate_mixture(counts, first, second, options.free_iterations)
        sources = self._make_source_pair(segment, names, transcripts)
        return separate_mixture(counts, *sources, options)

    def _make_source_pair(
        self, segment: MixtureSegment, names: Sequence[str], transcripts: Transcripts | None = None
    ) -> tuple[Source, Source]:
        """Return both chains of the N-FHMM. With one name, the second chain is silence."""
        keys = [
            (name, tuple(transcripts[index]) if transcripts else None)
            for index, name in enumerate(names)
        ]
        # Equal chains must be one object, so that the N-FHMM breaks their symmetry.
        sources = {key: self._make_source(*key, segment) for key in keys}
        first = sources[keys[0]]
        if len(names) == 1:
            return first, make_silent_source(self._compute_counts(segment), like=first)
        return first, sources[keys[1]]

    def _make_source(
        self, name: str, words: Sequence[str] | None, segment: MixtureSegment
    ) -> Source:
        if words is not None:
            return self._grammar_talkers[name].make_transcript_source(words)
        if name in self._ergodic_nhmms:
            return self._ergodic_nhmms[name].restrict_bins(segment.bins).make_source()
        constraints = segment.constraints
        if constraints is None:
            return self._sentence_sources[name]
        counts = self.front.counts(segment.signal)
        source = self._grammar_talkers[name].make_recording_source(counts)
        return source.restrict_bins(constraints.bins).relax_boundaries(
            open_start=constraints.open_start, open_end=constraints.open_end
        )

    def _make_keyword_source(self, speaker: str, cue: str, *, required: bool) -> Source:
        talker = get_speaker_entry(self._grammar_talkers, speaker)
        return talker.constrain_keyword(cue, required=required)

    def _get_activity_model(self, bins: slice) -> SpeakerActivityModel:
        key = bins.start, bins.stop
        if key not in self._activity_models:
            dictionaries = [
                self._ergodic_nhmms.get(name, talker.nhmm).dictionaries[..., bins]
                for name, talker in self.talkers.items()
            ]
            self._activity_models[key] = SpeakerActivityModel(dictionaries)
        return self._activity_models[key]
