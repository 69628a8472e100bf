"""A speaker enrolled from untranscribed speech."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from chimesep.corpus.manifest import make_rng
from chimesep.messages import InputError, log
from chimesep.models.ergodic_talker import UNKNOWN_SPEAKER, ErgodicTalker
from chimesep.models.model import ArtefactContent, Model
from chimesep.neural.mask_network import STFT
from chimesep.recordings.speakers.enrolment_speech import (
    MAX_ENROLMENT_SECONDS,
    RATE,
    EnrolmentUtterance,
    StateLabels,
    limit_duration,
)
from chimesep.recordings.speakers.frame_similarity import SpectralFrames
from chimesep.recordings.speakers.ubm import EXCERPT_SECONDS, UniversalBackgroundModel, Voiceprint
from chimesep.recordings.speakers.unlabelled_dictionary import UnlabelledDictionary
from chimesep.store.artefact import Artefact, pack_records
from chimesep.tuned.exemplars import Exemplars

MIN_ENROLMENT_SECONDS = 5
WARNING_SECONDS = 30  # less speech than this causes a warning
MAX_ATOMS = 250
ATOMS_PER_SECOND = 8
MAX_VOICEPRINT_EXCERPTS = 60  # more excerpts cost time and do not improve the voiceprint
NO_LABELS = StateLabels("", [])


@dataclass(frozen=True)
class EnrolledSpeaker(Model):
    """A speaker's speech and the models trained on it. They work with or without a corpus."""

    kind = "voice"
    name: str
    utterances: list[EnrolmentUtterance]
    talker: ErgodicTalker
    atoms: UnlabelledDictionary
    labels: StateLabels = NO_LABELS  # the alignment by a corpus's models

    @classmethod
    def fit(cls, name: str, utterances: Sequence[EnrolmentUtterance]) -> Self:
        """Train the speaker's N-HMM and atoms. Duplicate recordings count once."""
        has_control_character = "Cc" in map(unicodedata.category, name)
        if name.strip() in ("", UNKNOWN_SPEAKER) or has_control_character:
            raise InputError(f"{name!r} cannot be a speaker's name: choose another")
        utterances = list({utterance.source: utterance for utterance in utterances}.values())
        seconds = _compute_duration(utterances)
        if seconds < MIN_ENROLMENT_SECONDS:
            raise InputError(
                f"{seconds:.1f} s of speech is too little to enrol {name}: give at least "
                f"{MIN_ENROLMENT_SECONDS} s, and preferably 60 s"
            )
        if seconds < WARNING_SECONDS:
            log.warning("%s has only %.0f s of speech: 60 s is recommended", name, seconds)
        if seconds > MAX_ENROLMENT_SECONDS:
            log.info("%d minutes of %s's speech are kept", MAX_ENROLMENT_SECONDS // 60, name)
        utterances = limit_duration(utterances)
        speech = _concatenate_signals(utterances)
        atom_count = min(round(ATOMS_PER_SECOND * seconds), MAX_ATOMS)
        atoms = UnlabelledDictionary.fit([speech], atom_count, make_rng(name))
        return cls(name, utterances, ErgodicTalker.fit(name, [speech[:, None]]), atoms)

    def add_utterances(self, utterances: Sequence[EnrolmentUtterance]) -> Self:
        """Return the speaker retrained on the existing and the new utterances."""
        if new_utterances := [item for item in utterances if item.source not in self.sources]:
            return self.fit(self.name, [*self.utterances, *new_utterances])
        log.info("%s is already enrolled from these recordings", self.name)
        return self

    @cached_property
    def speech(self) -> np.ndarray:
        """All utterances as one (samples,) signal at 16 kHz."""
        return _concatenate_signals(self.utterances)

    @cached_property
    def voiceprint(self) -> Voiceprint:
        """The speaker embeddings. They are not stored, so they always match the bundled UBM."""
        excerpts = []
        for _, samples in self.utterances:
            excerpts += np.array_split(samples, -(-len(samples) // (EXCERPT_SECONDS * RATE)))
        stride = -(-len(excerpts) // MAX_VOICEPRINT_EXCERPTS)
        return UniversalBackgroundModel.bundled().compute_voiceprint(
            [(STFT.compute_mean_magnitudes(item[:, None]), 1.0) for item in excerpts[::stride]]
        )

    @cached_property
    def reference_frames(self) -> SpectralFrames:
        """Reference frames that discriminate this speaker from other enrolled speakers."""
        return SpectralFrames.from_signal(self.speech[:, None]).select_reference_frames()

    @cached_property
    def exemplars(self) -> Exemplars:
        """Exemplars for refining a separation. They are large but cheap, so they are not stored."""
        return Exemplars.fit(self.name, [self.speech[:, None]], RATE)

    @property
    def seconds(self) -> float:
        """The total duration of the speech."""
        return _compute_duration(self.utterances)

    @property
    def sources(self) -> list[str]:
        """The digests of the enrolled recordings."""
        return [utterance.source for utterance in self.utterances]

    def to_artefact(self) -> ArtefactContent:
        content = self.talker.to_artefact()
        arrays = content["arrays"]
        arrays |= pack_records([{"speech": utterance.samples} for utterance in self.utterances])
        arrays["atoms"] = self.atoms.codes
        if self.labels.utterances:
            arrays |= pack_records([{"states": states} for states in self.labels.utterances])
        content["info"] |= {"sources": self.sources, "scheme": self.labels.scheme}
        return content

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        sources, samples = artefact.info["sources"], artefact.read_ragged("speech")
        states = artefact.read_ragged("states") if "states" in artefact.names else []
        return cls(
            artefact.info["speaker"],
            list(map(EnrolmentUtterance, sources, samples, strict=True)),
            ErgodicTalker.from_artefact(artefact),
            UnlabelledDictionary(artefact["atoms"]),
            StateLabels(artefact.info["scheme"], states),
        )


def _concatenate_signals(utterances: Sequence[EnrolmentUtterance]) -> np.ndarray:
    return np.concatenate([utterance.signal for utterance in utterances])


def _compute_duration(utterances: Sequence[EnrolmentUtterance]) -> float:
    return sum(len(utterance.samples) for utterance in utterances) / RATE
