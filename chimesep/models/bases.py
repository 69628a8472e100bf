"""The speech dictionary: the atoms of all speakers (section 4.2 of the first paper)."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from chimesep.corpus.manifest import group_indices_by_name
from chimesep.dsp.mel import MelBank
from chimesep.models.model import ArtefactContent, MapFunction, Model, get_speaker_index
from chimesep.models.traits import SPAN, get_mel_traits, load_mel_bank
from chimesep.models.validation import check_spectrogram, check_spectrograms
from chimesep.nmf.bases import build_state_atoms, compute_band_gains, extract_atoms, normalise_atoms
from chimesep.settings import DEFAULTS
from chimesep.store.artefact import Artefact


@dataclass(frozen=True)
class Bases(Model):
    """The speech dictionary A^s of equation 2, with one atom for each HMM state of each speaker.

    Spectrograms have shape (frames, bands), and are computed by `mel`.

    >>> from chimesep import mel_bank
    >>> spectrogram, states = np.random.rand(60, 40), np.arange(60) // 20
    >>> Bases.fit([spectrogram], [states], ["ann"], mel=mel_bank(16000)).atoms.shape
    (3, 25, 40)
    """

    kind = "bases"
    atoms: np.ndarray  # (speakers * states, span, bands), ordered by speaker, band gains applied
    band_gains: np.ndarray  # (bands,)
    speakers: list[str]
    mel: MelBank
    digest: str  # identifies these bases to the models that are trained on their activations
    added_atom_counts: tuple[int, ...] = ()  # one count per speaker that `add_speakers` appended
    trained_on: tuple[str, ...] = ()  # the names of the training utterances

    @classmethod
    def fit(
        cls,
        spectrograms: Sequence[np.ndarray],
        states: Sequence[np.ndarray],
        speakers: Sequence[str],
        *,
        mel: MelBank,
        span: int = DEFAULTS.features.span,
        gains: np.ndarray | None = None,
        map: MapFunction = map,
    ) -> Self:
        """Build atoms of `span` frames from each utterance's spectrogram, states and speaker.

        `states` holds the state index of every frame. By default, the band `gains` are computed
        from `spectrograms`. If a speaker lacks a state, its atom is pooled from all speakers.
        """
        check_spectrograms(spectrograms, mel.bands)
        band_gains = compute_band_gains(spectrograms) if gains is None else gains
        indices_by_speaker = group_indices_by_name(speakers)
        state_count = 1 + int(max(labels.max() for labels in states))

        def build_speaker_atoms(indices: list[int]) -> np.ndarray:
            weighted_spectrograms = [spectrograms[index] * band_gains for index in indices]
            labels = [states[index] for index in indices]
            return build_state_atoms(
                weighted_spectrograms, labels, state_count=state_count, span=span
            )

        speaker_atoms = np.stack([*map(build_speaker_atoms, [*indices_by_speaker.values()])])
        is_missing = ~speaker_atoms.any(axis=(2, 3), keepdims=True)
        if is_missing.any():
            pooled_atoms = build_speaker_atoms(list(range(len(speakers))))
            speaker_atoms = np.where(is_missing, pooled_atoms, speaker_atoms)
        atoms = np.concatenate(speaker_atoms, dtype=np.float32)
        digest = hashlib.sha256(atoms.data).hexdigest()
        return cls(atoms, band_gains, list(indices_by_speaker), mel, digest)

    @property
    def span(self) -> int:
        """The number of frames in an atom (T in the paper)."""
        return self.atoms.shape[1]

    @property
    def state_count(self) -> int:
        """The number of atoms of each speaker of the training corpus."""
        corpus_atom_count = len(self.atoms) - sum(self.added_atom_counts)
        return corpus_atom_count // (self._corpus_speaker_count or 1)

    @property
    def groups(self) -> np.ndarray:
        """The speaker index of each atom, with shape (atoms,). It defines G_B in equation 7."""
        atom_counts = [self.state_count] * self._corpus_speaker_count
        return np.repeat(np.arange(len(self.speakers)), [*atom_counts, *self.added_atom_counts])

    @property
    def _corpus_speaker_count(self) -> int:
        return len(self.speakers) - len(self.added_atom_counts)

    def get_speaker_slice(self, speaker: str) -> slice:
        """Return the slice of `atoms` that belongs to `speaker`."""
        index = get_speaker_index(self.speakers, speaker)
        return slice(*np.searchsorted(self.groups, [index, index + 1]).tolist())

    def add_speakers(self, atoms: Mapping[str, np.ndarray]) -> Self:
        """Return bases with more speakers, each of whom may have any number of `atoms`.

        The digest is unchanged, so the models of the corpus still accept the activations.
        """
        if not atoms:
            return self
        return replace(
            self,
            atoms=np.concatenate([self.atoms, *atoms.values()], dtype=np.float32),
            speakers=[*self.speakers, *atoms],
            added_atom_counts=(*self.added_atom_counts, *map(len, atoms.values())),
        )

    def select_speakers(self, speakers: Sequence[str]) -> Self:
        """Return bases with only the atoms of `speakers`."""
        empty = replace(self, atoms=self.atoms[:0], speakers=[], added_atom_counts=(), digest="")
        return empty.add_speakers(
            {name: self.atoms[self.get_speaker_slice(name)] for name in speakers}
        )

    def restrict_bands(self, bands: range) -> Self:
        """Return bases for band-limited recordings. Bands outside `bands` get a gain of zero."""
        if len(bands) == len(self.band_gains):
            return self
        band_mask = np.isin(np.arange(len(self.band_gains)), bands).astype(np.float32)
        atoms = normalise_atoms(self.atoms * band_mask)
        return replace(self, atoms=atoms, band_gains=self.band_gains * band_mask)

    def noise_atoms(self, noise: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
        """Return the noise dictionary A^n of equation 2, with shape (atoms, span, bands).

        The atoms are the windows of the `noise` spectrogram that begin at the frames `starts`.
        By default, a window begins every `noise.step` frames, as in the default settings.
        """
        check_spectrogram(noise, len(self.band_gains), "noise")
        if starts is None:
            starts = np.arange(0, len(noise) - self.span + 1, DEFAULTS.noise.step)
        return extract_atoms(noise * self.band_gains, starts, self.span)

    def to_artefact(self) -> ArtefactContent:
        arrays = {
            "atoms": self.atoms,
            "band_gains": self.band_gains,
            "speakers": np.array(self.speakers),
            "trained_on": np.array(self.trained_on, dtype=str),
        }
        if self.added_atom_counts:
            arrays["added_atom_counts"] = np.array(self.added_atom_counts)
        traits = {**get_mel_traits(self.mel), SPAN: self.span}
        return ArtefactContent(arrays=arrays, traits=traits, info={})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bases with their `digest`, so that the models trained on them stay valid."""
        self._write_artefact(path, digest=self.digest)

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        def read_optional_tuple(name: str) -> tuple:
            return tuple(artefact[name].tolist()) if name in artefact.names else ()

        return cls(
            atoms=artefact["atoms"],
            band_gains=artefact["band_gains"],
            speakers=artefact["speakers"].tolist(),
            mel=load_mel_bank(artefact),
            digest=artefact.digest,
            added_atom_counts=read_optional_tuple("added_atom_counts"),
            trained_on=read_optional_tuple("trained_on"),
        )
