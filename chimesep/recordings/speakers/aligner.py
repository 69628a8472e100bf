"""Unsupervised state alignment of enrolment speech, by decoding it with a corpus's models."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from chimesep.models.bases import Bases
from chimesep.models.system import System
from chimesep.recordings.analysis import ChunkAnalysis
from chimesep.recordings.chunks import split_into_chunks
from chimesep.recordings.speakers.enrolment_speech import RATE, EnrolmentUtterance, StateLabels
from chimesep.recordings.speech_finder import SpeechFinder
from chimesep.recordings.transcriber import Transcriber
from chimesep.settings import DEFAULTS

MAX_ALIGNED_SECONDS = 120
MIN_WORD_FRACTION = 0.35  # if a smaller fraction of the frames is in words, the words are spurious
TRIAL_SECONDS = 12  # after this much speech, a low word fraction stops the alignment early


@dataclass(frozen=True)
class Aligner:
    """`get_system` returns the corpus's System, restricted to a range of bands."""

    bases: Bases
    transcriber: Transcriber
    get_system: Callable[[range], System]

    @property
    def scheme(self) -> str:
        """The value of `StateLabels.scheme` for these models."""
        fields = self.transcriber.classifier.grammar.to_json(), self.bases.mel.stft.hop_seconds
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()

    def compute_labels(self, utterances: Sequence[EnrolmentUtterance]) -> StateLabels:
        """Return the states on the Viterbi path of sparse classification."""
        hop_seconds = self.bases.mel.stft.hop_seconds
        labels: list[np.ndarray] = []
        frame_count = word_frame_count = 0
        for utterance in utterances:
            states = np.full(int(len(utterance.samples) / RATE / hop_seconds) + 2, -1, np.int16)
            labels.append(states)
            for chunk in split_into_chunks(utterance.signal[:, None], RATE, SpeechFinder.bundled()):
                analysis = ChunkAnalysis(chunk, self.bases, DEFAULTS.noise)
                factorisations = analysis.factorise_segments(self.get_system(analysis.bands))
                decoded = self.transcriber.decode_chunk(
                    analysis, factorisations, is_unseen_speaker=True
                ).states
                # Chunks overlap. The maximum lets a state override a neighbour's -1.
                view = states[round(chunk.offset / hop_seconds) :][: len(decoded)]
                np.maximum(view, decoded[: len(view)], out=view, casting="unsafe")
                frame_count += len(decoded)
                word_frame_count += int(np.sum(decoded >= 0))
                seconds = frame_count * hop_seconds
                if seconds > TRIAL_SECONDS and word_frame_count < MIN_WORD_FRACTION * frame_count:
                    return StateLabels(self.scheme, [])
                if seconds > MAX_ALIGNED_SECONDS:
                    return StateLabels(self.scheme, labels)
        matches_grammar = word_frame_count >= MIN_WORD_FRACTION * frame_count
        return StateLabels(self.scheme, labels if matches_grammar else [])
