"""Lazy loading and caching of the models in a models directory."""

import threading
from collections.abc import Container, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from msgspec.structs import asdict

from chimesep.messages import InputError
from chimesep.models.bases import Bases
from chimesep.models.classifier import Classifier
from chimesep.models.ergodic_talker import UNKNOWN_SPEAKER, ErgodicTalker
from chimesep.models.identifier import Identifier
from chimesep.models.recogniser import Recogniser
from chimesep.models.separator import Separator
from chimesep.models.system import FactorisationMetadata, System
from chimesep.models.talker import Talker
from chimesep.nmf.bases import compute_band_gains, normalise_atoms
from chimesep.recordings.speakers.adaptation import adapt_atoms
from chimesep.recordings.speakers.aligner import Aligner
from chimesep.recordings.speakers.enrolled import EnrolledSpeaker
from chimesep.recordings.speakers.enrolment_speech import RATE, EnrolmentUtterance, StateLabels
from chimesep.recordings.speakers.speaker_store import SpeakerStore
from chimesep.recordings.speakers.ubm import UniversalBackgroundModel
from chimesep.recordings.speakers.unlabelled_dictionary import MEL, SPAN
from chimesep.recordings.transcriber import Transcriber
from chimesep.settings import DEFAULTS, Factorise, Settings
from chimesep.store.artefact import Artefact
from chimesep.store.audio import resample
from chimesep.store.model_directory import (
    copy_models,
    open_model,
    open_speaker_models,
    plan_model_copies,
)
from chimesep.tuned.acoustic_model import NeuralAcousticModel
from chimesep.tuned.beamformer import Beamformer
from chimesep.tuned.exemplars import Exemplars
from chimesep.tuned.speaker_network import SpeakerNetwork
from chimesep.tuned.steering_vector import SteeringVector

MAX_CACHED_SYSTEMS = 4  # each System holds a copy of the atoms


class ModelLoader:
    """The models of one directory. Each model is read on first use.

    `path` is the directory, or one model file in it that replaces the default model of its kind.
    Settings in `override_keys` override a model's training settings, even at their default values.
    """

    def __init__(
        self, path: Path | None, settings: Settings, override_keys: Container[str] = ()
    ) -> None:
        self.path = path and path.absolute()  # the working directory may change before first use
        self.settings = settings
        self.is_tuned = settings.recordings.method == "tuned"
        self._override_keys = override_keys
        self._directory = self.path.parent if self.path and self.path.is_file() else self.path
        self._speaker_store = SpeakerStore(self._directory)
        self._systems: dict[tuple, System] = {}  # least recently used first
        self._systems_lock = threading.Lock()

    @cached_property
    def enrolled_speakers(self) -> dict[str, EnrolledSpeaker]:
        """The enrolled speakers, by name."""
        return self._speaker_store.load_speakers()

    def enrol_speaker(self, name: str, utterances: Sequence[EnrolmentUtterance]) -> EnrolledSpeaker:
        """Enrol a speaker in memory. Nothing is written until `save`."""
        labeller = self._label_states if self._can_label_states else None
        speaker = self._speaker_store.enrol_speaker(name, utterances, labeller)
        # Any cached value may depend on the enrolled speakers.
        for attribute, member in vars(ModelLoader).items():
            if isinstance(member, cached_property):
                vars(self).pop(attribute, None)
        self._systems = {}
        return speaker

    def save(self, directory: Path) -> dict[str, EnrolledSpeaker]:
        """Write the models and speakers that `directory` lacks, and return the speakers written.

        If a model or a speaker conflicts with a file there, nothing is written.
        """
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} exists and is not a directory: give another path")
        copies = plan_model_copies(self._directory, directory) if self._directory else {}
        written_speakers = self._speaker_store.save(directory)
        copy_models(copies)
        return written_speakers

    @cached_property
    def has_corpus(self) -> bool:
        """False if the only speech atoms are those of enrolled speakers."""
        return self._has_model("bases") or not self.enrolled_speakers

    @cached_property
    def has_recognisers(self) -> bool:
        """Whether `path` is a directory with a classifier and GMMs for all corpus speakers."""
        return (
            self.path == self._directory
            and self._has_model("gmm-mc")
            and self._has_model("mapping-ms-group")
            and list(self.recogniser.gmms) == self.identifier.speakers
        )

    @cached_property
    def bases(self) -> Bases:
        """The corpus's speech atoms. Without a corpus: no atoms, and the paper's front end."""
        if self.has_corpus:
            return Bases.from_artefact(self._open_supporting_model("bases", "bases"))
        universal_dictionary = UniversalBackgroundModel.bundled().atoms
        atoms = normalise_atoms(universal_dictionary.convert_atoms(MEL, SPAN))
        return Bases(atoms[:0], compute_band_gains(list(atoms)), [], MEL, "")

    @cached_property
    def state_atoms(self) -> Bases:
        """`bases`, plus adapted atoms of the enrolled speakers whose speech matches the grammar."""
        mel = self.bases.mel
        adapted_atoms = {}
        for name, speaker in self._non_corpus_speakers.items():
            if self._can_label_states and (labels := self._label_states(speaker).utterances):
                spectrograms = [
                    mel(resample(utterance.signal, RATE, mel.stft.rate)[:, None])
                    for utterance in speaker.utterances[: len(labels)]
                ]
                labels = [
                    states[: len(spectrogram)]
                    for states, spectrogram in zip(labels, spectrograms, strict=True)
                ]
                adapted_atoms[name] = adapt_atoms(self.bases, spectrograms, labels)
        return self.bases.add_speakers(adapted_atoms)

    @cached_property
    def all_atoms(self) -> Bases:
        """`bases`, then each enrolled speaker's atoms, then the universal atoms as `(unknown)`."""
        bases, state_atoms = self.bases, self.state_atoms
        dictionaries = {name: speaker.atoms for name, speaker in self._non_corpus_speakers.items()}
        dictionaries[UNKNOWN_SPEAKER] = UniversalBackgroundModel.bundled().atoms
        atoms = {}
        for name, dictionary in dictionaries.items():
            converted = dictionary.convert_atoms(bases.mel, bases.span)
            atoms[name] = normalise_atoms(converted * bases.band_gains)
        for name in state_atoms.speakers[len(bases.speakers) :]:
            adapted = state_atoms.atoms[state_atoms.get_speaker_slice(name)]
            atoms[name] = np.concatenate([atoms[name], adapted])
        return bases.add_speakers(atoms)

    @cached_property
    def identifier(self) -> Identifier:
        """The speaker identifier, by default that of the system ms-group."""
        return Identifier.from_artefact(open_model(self._get_path(), "sid-ms-group", "sid-model"))

    @cached_property
    def classifier(self) -> Classifier:
        """The sparse classifier, by default that of the system ms-group."""
        return Classifier.from_artefact(open_model(self._get_path(), "mapping-ms-group", "mapping"))

    @cached_property
    def recogniser(self) -> Recogniser:
        """The GMM-HMMs from multi-condition training."""
        return Recogniser.from_artefact(self._open_supporting_model("gmm-mc", "gmm"))

    @cached_property
    def acoustic_model(self) -> NeuralAcousticModel:
        """The neural acoustic model of PRESET=tuned."""
        return NeuralAcousticModel.from_artefact(self._open_supporting_model("network", "network"))

    @cached_property
    def speaker_network(self) -> SpeakerNetwork | None:
        """The speaker network, for the tuned method only. Directories of format 1 have none."""
        kind = SpeakerNetwork.kind
        if not (self.is_tuned and self._has_model(kind)):
            return None
        return SpeakerNetwork.from_artefact(self._open_supporting_model(kind, kind))

    @cached_property
    def beamformer(self) -> Beamformer | None:
        """The beamformer, for the tuned method only."""
        if not self.is_tuned:
            return None
        artefact = self._open_supporting_model("beamformer", "beamformer")
        return SteeringVector.from_artefact(artefact).make_beamformer(self.settings.beamformer)

    @cached_property
    def separator(self) -> Separator:
        """An N-FHMM over all speakers. A corpus speaker overrides an enrolled namesake."""
        talkers: list[Talker | ErgodicTalker] = [
            speaker.talker for speaker in self.enrolled_speakers.values()
        ]
        if not talkers or (self.path and (self.path / "nhmm").is_dir()):
            artefacts = open_speaker_models(self._get_path(), None, "nhmm")
            talkers += map(Talker.from_artefact, artefacts.values())
        return Separator(talkers, self.settings.nfhmm)

    @cached_property
    def exemplars(self) -> dict[str, Exemplars]:
        """The corpus speakers' exemplars by name, for the tuned method only."""
        if not self.is_tuned:
            return {}
        artefacts = open_speaker_models(self._get_path(), None, "exemplars")
        return {name: Exemplars.from_artefact(artefact) for name, artefact in artefacts.items()}

    def get_system(
        self, name: str, options: Factorise, bands: range, bases: Bases | None = None
    ) -> System:
        """Return a cached System over `bases`, by default the corpus's, restricted to `bands`."""
        bases = bases or self.bases
        key = name, options, bands, *bases.speakers, len(bases.atoms)
        with self._systems_lock:
            system = self._systems.pop(key, None)
            system = system or System(bases.restrict_bands(bands), name, options)
            recent_systems = list(self._systems.items())[1 - MAX_CACHED_SYSTEMS :]
            self._systems = dict([*recent_systems, (key, system)])
            return system

    def get_matching_system(
        self, metadata: FactorisationMetadata, bands: range, bases: Bases | None = None
    ) -> System:
        """Return the System that a model was trained with, with the user's settings applied."""
        if metadata.bases_digest != self.bases.digest:
            raise InputError(f"{self.path} was trained with other bases than its bases.npz")
        if metadata.system == "ss":
            raise InputError(
                f"{self.path} is a single-speaker (ss) model, which must be told the speaker: "
                "give an ms-group or ms-l1 model"
            )
        overrides = {
            key: value
            for key, value in asdict(self.settings.factorise).items()
            if value != getattr(DEFAULTS.factorise, key)
            or f"factorise.{key}" in self._override_keys
        }
        options = Factorise(**{**metadata.options, **overrides})
        return self.get_system(metadata.system, options, bands, bases)

    @property
    def _non_corpus_speakers(self) -> dict[str, EnrolledSpeaker]:
        """The enrolled speakers, without those whose name a corpus speaker also has."""
        return {
            name: speaker
            for name, speaker in self.enrolled_speakers.items()
            if name not in self.bases.speakers
        }

    def _label_states(self, speaker: EnrolledSpeaker) -> StateLabels:
        """Return the stored labels, or align again if they are missing or for another grammar."""
        is_directory = self.path == self._directory
        loader = self if is_directory else ModelLoader(self._directory, self.settings)
        get_system = partial(self.get_matching_system, loader.classifier.metadata)
        aligner = Aligner(self.bases, Transcriber(loader.classifier, DEFAULTS.classify), get_system)
        is_current = speaker.labels.scheme == aligner.scheme
        return speaker.labels if is_current else aligner.compute_labels(speaker.utterances)

    @property
    def _can_label_states(self) -> bool:
        return self._has_model("bases") and self._has_model("mapping-ms-group")

    def _has_model(self, name: str) -> bool:
        return self._directory is not None and (self._directory / f"{name}.npz").exists()

    def _get_path(self) -> Path:
        if self.path is None:
            raise InputError("only enhancement works without models: give a models directory")
        return self.path

    def _open_supporting_model(self, name: str, kind: str) -> Artefact:
        """Open a model from the directory, even if `path` is a model file of another kind."""
        path = self._get_path()
        is_other_kind = path.is_file() and Artefact(path).kind != kind
        return open_model(path.parent if is_other_kind else path, name, kind)
