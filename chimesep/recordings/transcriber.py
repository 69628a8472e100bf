"""Recognition of a chunk by sparse classification, with rejection of out-of-grammar speech."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chimesep import settings
from chimesep.models.classifier import Classifier
from chimesep.models.decoding import StateScores, resolve_word_penalty
from chimesep.recordings.analysis import ChunkAnalysis, SegmentFactorisation
from chimesep.recordings.chunks import Segment
from chimesep.scoring.transcripts import Word

FORBIDDEN_LOG_LIKELIHOOD = -1e3
MIN_REJECTED_SECONDS = 0.7  # a shorter segment without words is not reported
# A frame's deficit is its best log likelihood minus that of the decoded state. A segment is
# accepted if mean deficit - NOISE_TOLERANCE * noise_fraction <= MAX_DEFICIT.
MAX_DEFICIT = 0.64
MAX_DEFICIT_AFTER_REJECTION = 0.52
NOISE_TOLERANCE = 0.9
UNSEEN_SPEAKER_FACTOR = 1.3  # multiplies both limits
# The model's word penalty was tuned with exactly one sentence per utterance. Here silence can
# replace a word, and in noise the full penalty would cause deletions.
WORD_PENALTY_FACTOR = 0.5


class RecognitionResult(NamedTuple):
    """The recognition result for a recording. Times are in seconds."""

    words: list[Word]
    rejected: list[Segment]  # speech that matches no sentence of the grammar


class ChunkDecoding(NamedTuple):
    """The recognition result for one chunk. Frames and times are relative to the chunk."""

    words: np.ndarray  # (words, 3): word index, first frame and end frame
    rejected: list[Segment]
    states: np.ndarray  # (frames,) state indices; -1 outside the words


@dataclass(frozen=True)
class Transcriber:
    """A decoder for any number of sentences. A sentence may continue after a pause."""

    classifier: Classifier
    options: settings.Classify

    def decode_chunk(
        self,
        analysis: ChunkAnalysis,
        factorisations: list[SegmentFactorisation],
        *,
        is_unseen_speaker: bool = False,
    ) -> ChunkDecoding:
        """Decode all segments jointly. Reject the worst segment and repeat until all are accepted.

        `is_unseen_speaker` relaxes the limit for a speaker outside the classifier's training data.
        """
        classifier = self.classifier
        state_count = sum(classifier.grammar.states)
        silence_row = np.append(np.full(state_count, FORBIDDEN_LOG_LIKELIHOOD, "f4"), np.float32(0))
        scores = np.tile(silence_row, (len(analysis.noisy_spectrogram), 1))
        frame_slices = [item.segment.to_slice(analysis.frame_rate) for item in factorisations]
        for factorisation, frames in zip(factorisations, frame_slices, strict=True):
            segment_scores = classifier.compute_state_scores(
                factorisation.activations, None, self.options, allow_silence=True
            )
            scores[frames] = segment_scores.scores[: len(scores[frames])]
        self_loop_probability = classifier.self_loop_probability.mean(axis=0)
        chunk_scores = StateScores(scores, self_loop_probability, classifier.grammar)
        tolerances = [NOISE_TOLERANCE * item.noise_fraction for item in factorisations]
        penalty = resolve_word_penalty(
            self.options.word_penalty, WORD_PENALTY_FACTOR * classifier.word_penalty
        )
        max_deficit = MAX_DEFICIT
        while True:
            words, states = chunk_scores.decode_path(penalty, sentence_loop=True)
            deficits = scores.max(axis=1) - scores[np.arange(len(scores)), states]
            word_deficits = [deficits[frames][states[frames] >= 0] for frames in frame_slices]
            if not len(words):
                break
            means = np.array([values.mean() if len(values) else 0 for values in word_deficits])
            means = means - tolerances
            if max(means) <= max_deficit * (UNSEEN_SPEAKER_FACTOR if is_unseen_speaker else 1):
                break
            scores[frame_slices[np.argmax(means)]] = silence_row  # `chunk_scores` shares this array
            max_deficit = MAX_DEFICIT_AFTER_REJECTION
        rejected = [
            segment
            for (segment, *_), values in zip(factorisations, word_deficits, strict=True)
            if not len(values)
            and (segment.stop - segment.start >= MIN_REJECTED_SECONDS or not len(words))
        ]
        return ChunkDecoding(words, rejected, states)
