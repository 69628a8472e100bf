"""The three NMF systems of the first paper, their activations, and the resulting speech mask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import asdict
from scipy import sparse
lazy from matplotlib.axes import Axes
lazy from matplotlib.pyplot import subplots

from chimesep.messages import InputError, suggest_name
from chimesep.models.bases import Bases
from chimesep.models.traits import BASES, FACTORISATION, SPAN
from chimesep.models.validation import check_spectrogram, describe_argument
from chimesep.nmf.factoriser import Factoriser
from chimesep.nmf.problem import reconstruct_spectrogram
from chimesep.settings import DEFAULTS, Factorise
from chimesep.store.artefact import Artefact

SYSTEM_NAMES = ("ms-l1", "ms-group", "ss")


class FactorisationMetadata(NamedTuple):
    """How activations were computed. A model is valid only for the metadata it was trained with."""

    system: str
    options: Mapping[str, Any]  # the fields of `Factorise` that affect this system and solver
    bases_digest: str
    speakers: list[str]
    span: int

    @property
    def traits(self) -> dict[str, Any]:
        """The traits of an artefact that is computed from such activations."""
        factorisation = {**self.options, "system": self.system}
        return {BASES: self.bases_digest, FACTORISATION: factorisation, SPAN: self.span}

    def sum_by_speaker(self, values: np.ndarray) -> np.ndarray:
        """Sum (..., speech atoms) `values` over each speaker's atoms, to shape (..., speakers)."""
        return values.reshape(*values.shape[:-1], len(self.speakers), -1).sum(axis=-1)

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        """Return the metadata of stored activations, or of a model that was trained on them."""
        traits = artefact.traits
        options = dict(traits[FACTORISATION])
        system = options.pop("system")
        return cls(system, options, traits[BASES], artefact["speakers"].tolist(), traits[SPAN])


@dataclass(frozen=True)
class Activations:
    """The activation matrix X of one spectrogram. Window w covers frames w to w + span - 1."""

    speech: sparse.csr_array  # (windows, speech atoms of all speakers)
    noise: sparse.csr_array  # (windows, noise atoms)
    metadata: FactorisationMetadata

    @property
    def totals(self) -> np.ndarray:
        """The sums over the windows, with shape (speech atoms,). This is x_Sigma in equation 7."""
        return self.speech.sum(axis=0)

    @property
    def speaker_shares(self) -> np.ndarray:
        """Each speaker's fraction of the total speech activation, with shape (speakers,)."""
        speaker_totals = self.metadata.sum_by_speaker(self.totals)
        return speaker_totals / (speaker_totals.sum() or 1)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Plot the speech activations, with windows along x and atoms along y. Return the axes."""
        if axes is None:
            _, axes = subplots()
        entries = self.speech.tocoo()
        speakers = self.metadata.speakers
        atom_count = entries.shape[1]
        marker_areas = 40 * entries.data / entries.data.max(initial=1e-30)
        axes.scatter(entries.row, entries.col, marker_areas, lw=0)
        axes.set(xlabel="window", ylabel="atoms by speaker", ylim=(0, atom_count))
        axes.set_yticks(atom_count / len(speakers) * (np.arange(len(speakers)) + 0.5), speakers)
        return axes


def check_activations(activations: object, name: str = "activations") -> None:
    """Raise InputError unless `activations` is a result of `System.factorise`."""
    if not isinstance(activations, Activations):
        raise InputError(
            f"{name} must be a result of System.factorise, got {describe_argument(activations)}"
        )


def get_training_metadata(activations: Sequence[Activations]) -> FactorisationMetadata:
    """Return the metadata of training `activations`. Raise InputError if the list is invalid."""
    if isinstance(activations, str) or not isinstance(activations, Sequence) or not activations:
        raise InputError(
            "activations must be a non-empty list of results of System.factorise, "
            f"got {describe_argument(activations)}"
        )
    check_activations(activations[0], "activations[0]")
    return activations[0].metadata


def get_relevant_options(system: str, options: Factorise) -> dict[str, Any]:
    """Return the options that affect this system and solver. Only ms-group uses equation 7."""
    relevant_options = asdict(options)
    if system != "ms-group":
        del relevant_options["group_weight"]
    del relevant_options["tolerance" if options.solver == "multiplicative" else "iterations"]
    return relevant_options


class System:
    """Convolutive NMF with a fixed dictionary, which minimises equation 8. `name` is one of:

    - ms-l1: the atoms of all speakers, with L1 sparsity.
    - ms-group: the atoms of all speakers, with L1 sparsity and group sparsity.
    - ss: the atoms of a single, known speaker, with L1 sparsity.

    >>> from chimesep import mel_bank
    >>> ann, bob = np.random.default_rng(0).gamma(0.2, size=(2, 90, 40))
    >>> states = [np.arange(90) // 9] * 2
    >>> bases = Bases.fit([ann, bob], states, ["ann", "bob"], mel=mel_bank(16000))
    >>> int(System(bases, "ms-group").factorise(bob).speaker_shares.argmax())
    1
    """

    def __init__(self, bases: Bases, name: str, options: Factorise = DEFAULTS.factorise) -> None:
        if not isinstance(bases, Bases):
            raise InputError(
                f"bases must be a result of Bases.fit or Bases.load, got {describe_argument(bases)}"
            )
        if name not in SYSTEM_NAMES:
            raise InputError(f"there is no system {name}: {suggest_name(name, SYSTEM_NAMES)}")
        solver_options: dict[str, Any] = {"group_weight": 0.0} | get_relevant_options(name, options)
        self.bases = bases
        self.metadata = FactorisationMetadata(
            name, solver_options, bases.digest, bases.speakers, bases.span
        )
        atom_slices = [slice(0, None)]
        if name == "ss":
            atom_slices = [bases.get_speaker_slice(speaker) for speaker in bases.speakers]
        self._factorisers_by_offset = {
            rows.start: Factoriser(bases.atoms[rows], groups=bases.groups[rows], **solver_options)
            for rows in atom_slices
        }

    def factorise(
        self, spectrogram: np.ndarray, noise_atoms: np.ndarray | None = None, speaker: str = ""
    ) -> Activations:
        """Return the activations of a (frames, bands) `spectrogram` without band gains.

        `noise_atoms` come from `Bases.noise_atoms`. Only the system ss uses `speaker`.
        """
        bases = self.bases
        check_spectrogram(spectrogram, len(bases.band_gains))
        # ss solves for one speaker's atoms. The offset maps them to columns of the full dictionary.
        offset = bases.get_speaker_slice(speaker).start if self.metadata.system == "ss" else 0
        factoriser = self._factorisers_by_offset[offset]
        solution = factoriser(spectrogram * bases.band_gains, noise_atoms)
        speech_atom_count = len(factoriser.speech_atoms)
        speech = solution[:, :speech_atom_count]
        shape = (solution.shape[0], len(bases.atoms))
        speech = sparse.csr_array((speech.data, speech.indices + offset, speech.indptr), shape)
        return Activations(speech, solution[:, speech_atom_count:], self.metadata)


def compute_speech_mask(
    bases: Bases, activations: Activations, noise_atoms: np.ndarray
) -> np.ndarray:
    """Return the ratio mask speech / (speech + noise), with shape (frames, 1, bins).

    Both terms are reconstructed by equation 10, and mapped from mel bands to STFT bins.
    """
    speech = reconstruct_spectrogram(activations.speech, bases.atoms)
    noise = reconstruct_spectrogram(activations.noise, noise_atoms[: activations.noise.shape[1]])
    return bases.mel.compute_mask(speech / bases.band_gains, noise / bases.band_gains)[:, None]
