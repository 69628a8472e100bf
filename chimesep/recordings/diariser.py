"""Open-set speaker diarisation over a corpus's speakers, enrolled speakers and an unknown one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chimesep.dsp.masks import compute_ratio_mask
from chimesep.hmm.forward_backward import SparseChain, compute_state_posteriors
from chimesep.models.ergodic_talker import UNKNOWN_SPEAKER
from chimesep.models.identifier import Identifier
from chimesep.neural.mask_network import STFT
from chimesep.recordings.analysis import ChunkAnalysis
from chimesep.recordings.chunks import Segment
from chimesep.recordings.model_loader import ModelLoader
from chimesep.recordings.speakers.frame_similarity import SpectralFrames
from chimesep.recordings.speakers.ubm import UniversalBackgroundModel, Voiceprint
from chimesep.scoring.transcripts import Turn
from chimesep.tuned.speaker_network import fuse_speaker_scores

MAX_TURN_GAP_SECONDS = 0.5  # one speaker's segments that are closer than this form one turn
SPEAKER_CHANGE_PROBABILITY = 0.05  # per segment; the next speaker is then drawn uniformly

# A speaker's activation ratio is a / (a + u), where a is the total activation of the speaker's
# atoms, and u is that of the universal (speaker-independent) dictionary.

# The cosine threshold for two embeddings of one speaker, in the limit of unlimited speech.
COSINE_THRESHOLDS = {"wide": 0.46, "narrow": 0.45}
THRESHOLD_SLOPE = 0.6  # the cosine threshold decreases by this times the activation ratio
# With this much speech, half of an embedding's variance is estimation noise.
TEST_HALF_RELIABILITY_SECONDS = 2
ENROLMENT_HALF_RELIABILITY_SECONDS = 3

# The activation ratio above which a corpus speaker is accepted. It is multiplied by the speech
# quality, because the universal dictionary also absorbs noise.
CORPUS_RATIO_THRESHOLD = 0.25
CLEAN_DYNAMIC_RANGE_DB = 22  # speech quality is 1 when both of these values are reached
CLEAN_RELIABLE_FRACTION = 0.55

# Factors that convert each kind of score to log odds.
COSINE_WEIGHT = 62
ACTIVATION_WEIGHT = 8
SDA_WEIGHT = 3
# Above this limit, only activations decide between a corpus speaker and an enrolled speaker.
MAX_LOG_ODDS = 5


class SpeakerCandidate(NamedTuple):
    """A speaker, and the expected fraction of the speech that is theirs."""

    speaker: str
    score: float


class Diarisation(NamedTuple):
    """The speakers of a recording. Both lists are empty if it has no speech."""

    ranking: list[SpeakerCandidate]  # over the whole recording, in descending order of score
    turns: list[Turn]


class SegmentScores(NamedTuple):
    """The speaker scores of one speech segment."""

    segment: Segment  # in seconds from the start of the recording
    speech_seconds: float  # effective duration: frames that noise masks have less weight
    log_odds: np.ndarray  # (speakers,) against the unknown speaker


class Diariser:
    """Scores all speakers by NMF activations, and enrolled speakers by their embeddings too."""

    def __init__(self, loader: ModelLoader) -> None:
        self._loader = loader
        self._identifier = loader.identifier if loader.has_corpus else None
        self._corpus_speakers = self._identifier.speakers if self._identifier else []
        self._enrolled_speakers = {
            name: speaker
            for name, speaker in loader.enrolled_speakers.items()
            if name not in self._corpus_speakers
        }

    def score_segments(self, analysis: ChunkAnalysis) -> list[SegmentScores]:
        """Return the scores of each speech segment in a chunk."""
        chunk = analysis.chunk
        enrolled = self._enrolled_speakers.values()
        voiceprints = [speaker.voiceprint for speaker in enrolled]
        results = []
        for segment in analysis.speech_segments:
            frames = segment.to_slice(1 / STFT.hop_seconds)
            excerpt = np.abs(chunk.spectra[frames]).mean(axis=1), chunk.estimate.mask[frames]
            observed = UniversalBackgroundModel.bundled().compute_voiceprint([excerpt])
            seconds = next(iter(observed.values())).seconds
            activations = self._sum_activations(analysis, segment)
            ratios = (activations / (activations + activations[-1]))[
                len(self._corpus_speakers) : -1
            ]
            log_odds = np.array(
                [
                    compute_verification_log_odds(observed, voiceprint, ratio)
                    for voiceprint, ratio in zip(voiceprints, ratios, strict=True)
                ]
            )
            is_wideband = all("wide" in voiceprint for voiceprint in (observed, *voiceprints))
            if len(enrolled) > 1 and is_wideband:
                signal = chunk.enhanced_signal[segment.to_slice(STFT.rate)]
                spectra = SpectralFrames.from_signal(signal)
                similarities = np.array(
                    [spectra.compute_similarity(speaker.reference_frames) for speaker in enrolled]
                )
                log_odds += seconds * (similarities - similarities.max())
            if self._identifier:
                corpus_scores = self._score_corpus_speakers(analysis, segment, self._identifier)
                quality = _estimate_speech_quality(analysis, segment, seconds)
                log_odds = _combine_log_odds(log_odds, corpus_scores, activations, quality, seconds)
            results.append(SegmentScores(chunk.to_recording_time(segment), seconds, log_odds))
        return results

    def assign_speakers(self, scores: Sequence[SegmentScores]) -> Diarisation:
        """Label all segments of a recording. Ambiguous segments follow their neighbours."""
        if not scores:
            return Diarisation([], [])
        segments, seconds, log_odds = zip(*scores, strict=True)
        names = [*self._corpus_speakers, *self._enrolled_speakers, UNKNOWN_SPEAKER]
        # The last column is the unknown speaker, whose log odds are 0 by definition.
        posteriors = _compute_speaker_posteriors(
            np.pad(np.array(log_odds, float), [(0, 0), (0, 1)])
        )
        fractions = np.average(posteriors, axis=0, weights=np.add(seconds, 1e-6))
        candidates = map(SpeakerCandidate, names, fractions.tolist(), strict=True)
        ranking = sorted(candidates, key=lambda candidate: -candidate.score)
        labels = [names[index] for index in posteriors.argmax(axis=1)]
        return Diarisation(ranking, _merge_turns(segments, labels))

    def _score_corpus_speakers(
        self, analysis: ChunkAnalysis, segment: Segment, identifier: Identifier
    ) -> np.ndarray:
        """Return (corpus speakers,) scores from sparse discriminant analysis (SDA).

        If the recording has all mel bands and the model set has recognisers, the scores also
        include the GMMs and the speaker network, if there is one.
        """
        loader = self._loader
        # SDA needs a factorisation over only the atoms that it was trained with.
        system = loader.get_matching_system(identifier.metadata, analysis.bands)
        factorisation = analysis.factorise(segment, system)
        scores = identifier.scores(factorisation.activations.totals)
        if len(analysis.bands) < analysis.bases.mel.bands or not loader.has_recognisers:
            return scores
        if (network := loader.speaker_network) and network.speakers == identifier.speakers:
            network_scores = network.compute_scores(analysis.signal[segment.to_slice(network.rate)])
            scores = fuse_speaker_scores(network_scores, scores, loader.settings.fusion)
        noisy = analysis.noisy_spectrogram[segment.to_slice(analysis.frame_rate)]
        classifier = loader.classifier
        state_scores = classifier.compute_state_scores(
            factorisation.activations, allow_silence=True
        )
        states = state_scores.decode_path(classifier.word_penalty, sentence_loop=True)[1]
        states = states[: len(noisy)]
        enhanced = noisy * compute_ratio_mask(*factorisation.reconstruct_estimates())[: len(noisy)]
        speech_fraction = np.mean(states >= 0)
        return scores + speech_fraction * loader.recogniser.compute_speaker_scores(enhanced, states)

    def _sum_activations(self, analysis: ChunkAnalysis, segment: Segment) -> np.ndarray:
        """Return (speakers + 1,) total activations. The last is the universal dictionary's."""
        loader = self._loader
        atoms = loader.all_atoms
        if self._identifier:
            system = loader.get_matching_system(self._identifier.metadata, analysis.bands, atoms)
        else:
            system = loader.get_system("ms-group", loader.settings.factorise, analysis.bands, atoms)
        totals = analysis.factorise(segment, system).activations.totals
        return np.bincount(atoms.groups, totals) + 1e-30


def compute_verification_log_odds(
    observed: Voiceprint, enrolled: Voiceprint, activation_ratio: float
) -> float:
    """Return the log odds that `observed` is the enrolled speaker rather than an unknown one.

    Short speech gives a noisy embedding, and so a lower cosine. The score compensates for both
    durations, and shrinks towards 0 for a short observation.
    """
    bandwidth = next(name for name in observed if name in enrolled)
    observed_vector, observed_seconds = observed[bandwidth]
    enrolled_vector, enrolled_seconds = enrolled[bandwidth]
    reliability = observed_seconds / (observed_seconds + TEST_HALF_RELIABILITY_SECONDS)
    enrolment_correction = np.sqrt(1 + ENROLMENT_HALF_RELIABILITY_SECONDS / enrolled_seconds)
    cosine = observed_vector @ enrolled_vector * enrolment_correction
    threshold = COSINE_THRESHOLDS[bandwidth] - THRESHOLD_SLOPE * activation_ratio
    return COSINE_WEIGHT * reliability * (cosine - threshold * np.sqrt(reliability))


def _estimate_speech_quality(
    analysis: ChunkAnalysis, segment: Segment, speech_seconds: float
) -> float:
    """Return a value from 0 (loud noise) to 1 (clean speech)."""
    levels = analysis.noisy_spectrogram @ analysis.bases.band_gains
    floor, peak = np.percentile(levels[analysis.is_speech_or_noise], [10, 95]) + 1e-30
    dynamic_range_db = 20 * np.log10(peak / floor)
    reliable_fraction = speech_seconds / (segment.stop - segment.start)
    return min(
        dynamic_range_db / CLEAN_DYNAMIC_RANGE_DB, reliable_fraction / CLEAN_RELIABLE_FRACTION, 1
    )


def _combine_log_odds(
    enrolled_log_odds: np.ndarray,
    corpus_scores: np.ndarray,
    activations: np.ndarray,
    quality: float,
    seconds: float,
) -> np.ndarray:
    """Return the log odds of the corpus speakers, followed by those of the enrolled speakers."""
    corpus_size = len(corpus_scores)
    speaker_activations = activations[:-1]
    corpus_activations = speaker_activations[:corpus_size]
    top_activation = corpus_activations.max()

    # SDA alone is unreliable in an unseen room, so add each speaker's fraction of the activation.
    scores = corpus_scores + 2 * corpus_activations / speaker_activations.sum()
    ratio = top_activation / (top_activation + activations[-1])
    in_corpus_log_odds = ACTIVATION_WEIGHT * seconds * (ratio - quality * CORPUS_RATIO_THRESHOLD)
    in_corpus_log_odds = min(in_corpus_log_odds, MAX_LOG_ODDS)
    corpus_log_odds = in_corpus_log_odds + SDA_WEIGHT * seconds * (scores - scores.max())
    enrolled_log_odds = enrolled_log_odds - max(enrolled_log_odds.max(initial=0) - MAX_LOG_ODDS, 0)

    # Penalise activation below the highest. All corpus speakers count as the most active of them.
    compared = np.append(np.full(corpus_size, top_activation), speaker_activations[corpus_size:])
    penalties = ACTIVATION_WEIGHT * seconds * (1 - compared / speaker_activations.max())
    return np.append(corpus_log_odds, enrolled_log_odds) - penalties


def _compute_speaker_posteriors(log_odds: np.ndarray) -> np.ndarray:
    """Return (segments, speakers) posteriors under an HMM that has one state per speaker."""
    speaker_count = log_odds.shape[1]
    transitions = (1 - SPEAKER_CHANGE_PROBABILITY) * np.eye(speaker_count)
    transitions += SPEAKER_CHANGE_PROBABILITY / speaker_count
    uniform = np.zeros(speaker_count)
    chain = SparseChain.from_dense(uniform, np.log(transitions), uniform)
    return compute_state_posteriors(log_odds, chain)[0]


def _merge_turns(segments: Sequence[Segment], speakers: Sequence[str]) -> list[Turn]:
    turns: list[Turn] = []
    for (start, end), speaker in zip(segments, speakers, strict=True):
        if turns and turns[-1].speaker == speaker and start - turns[-1].end < MAX_TURN_GAP_SECONDS:
            start = turns.pop().start
        turns.append(Turn(start, end, speaker))
    return turns
