"""enhance: filter each noisy utterance with the ratio mask speech / (speech + noise)."""

from __future__ import annotations  # evaluating field annotations would load the lazy imports

from pathlib import Path
from typing import NamedTuple

lazy import numpy as np

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import AUDIO_OPTION, Input, ModelInput, Output
lazy from chimesep.corpus.manifest import Utterance, format_condition_filename
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.system import Activations, compute_speech_mask
lazy from chimesep.models.traits import BASES
lazy from chimesep.pipeline.chime.activations import load_activations
lazy from chimesep.pipeline.data.features import read_noisy_signal
lazy from chimesep.pipeline.inputs import FEATURE_DTYPE, load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import write_audio
lazy from chimesep.store.files import escape_filename
lazy from chimesep.store.output import check_not_input


class FactorisedUtterance(NamedTuple):
    """An utterance, with its record in a features artefact and its activations."""

    utterance: Utterance
    features: Arrays
    activations: Activations

    def apply_mask(self, bases: Bases) -> tuple[np.ndarray, np.ndarray]:
        """Return the noisy (samples, channels) signal, and its masked STFT.

        The STFT has shape (frames, channels, bins).
        """
        signal, spectra = read_noisy_signal(self.utterance, self.features, bases.mel)
        noise_atoms = bases.noise_atoms(self.features["context"], self.features["context_starts"])
        mask = compute_speech_mask(bases, self.activations, noise_atoms)
        return signal, spectra * mask[: len(spectra)]

    def synthesise_enhanced(self, bases: Bases) -> np.ndarray:
        """Return the enhanced (samples, 1) signal, which is the mean of the channels."""
        signal, spectra = self.apply_mask(bases)
        return bases.mel.stft.invert(spectra.mean(axis=1, keepdims=True), len(signal))


@declare_stage(
    "enhance",
    Input("activations", "activations", reads_audio=True),
    Input("features", "features", flag="--features", help="The features that were factorised."),
    ModelInput("bases", "bases", help="The bases, or the models directory."),
    AUDIO_OPTION,
    output=Output("features", help="The enhanced features."),
)
def enhance_utterances(
    stage: Stage, activations: Artefact, features: Artefact, bases: Artefact, audio: Path | None
) -> None:
    """Remove noise from speech.

    For activations, it filters each noisy utterance with the ratio mask speech / (speech + noise)
    of the factorisation, and writes the enhanced features.

    \b
    Example: chimesep enhance activations.npz --features test.npz -m models -o enhanced.npz
    """
    items = load_factorised_utterances(activations, features, bases)
    directory = stage.open_audio_directory(audio) if audio else None
    audio_paths = []
    if directory:
        audio_paths = [get_utterance_audio_path(directory.root, item.utterance) for item in items]
        directory.check_paths_replaceable(audio_paths)
    model = Bases.from_artefact(bases)
    stft = model.mel.stft

    def enhance_utterance(item: FactorisedUtterance) -> Arrays:
        signal, spectra = item.apply_mask(model)
        if directory:
            path = get_utterance_audio_path(directory.root, item.utterance)
            check_not_input(path, [item.utterance.clip.path])
            write_audio(path, stft.invert(spectra, len(signal)), stft.rate, directory=directory)
        return {"mel": model.mel.compute_magnitudes(spectra).astype(FEATURE_DTYPE)}

    arrays = pack_records(stage.map_items(enhance_utterance, items, "enhancing"))
    info = {}
    if not all(item.utterance.group_name for item in items):
        arrays |= pack_records([{"shares": item.activations.speaker_shares} for item in items])
        info["groups"] = model.speakers
    stage.save({"utterances": activations["utterances"], **arrays}, info=info, files=audio_paths)


def load_group_shares(enhanced: Artefact) -> list[dict[str, float]]:
    """Return each group's fraction of the speech activation, for each enhanced utterance."""
    if "shares" not in enhanced.names:
        raise InputError(f"{enhanced.path} has no activations: give the output of enhance")
    groups = enhanced.info["groups"]
    return [dict(zip(groups, row.tolist(), strict=True)) for row in enhanced.read_ragged("shares")]


def load_factorised_utterances(
    activations: Artefact, features: Artefact, bases: Artefact
) -> list[FactorisedUtterance]:
    """Return the utterances of `activations`, which must come from `features` and `bases`."""
    if activations.info["features"] != features.digest or activations.traits[BASES] != bases.digest:
        raise InputError(
            f"{activations.path} was not made from {features.path} and {bases.path}: give the "
            "features and bases that factorise read, or run factorise again"
        )
    records = dict(zip(load_utterances(features), features.read_records(), strict=True))
    pairs = zip(load_utterances(activations), load_activations(activations), strict=True)
    return [
        FactorisedUtterance(utterance, records[utterance], utterance_activations)
        for utterance, utterance_activations in pairs
    ]


def get_utterance_audio_path(directory: Path, utterance: Utterance) -> Path:
    """Return the path of an utterance's audio, in a directory with a subdirectory for each SNR."""
    subdirectory = directory / format_condition_filename(utterance.condition)
    return subdirectory / f"{escape_filename(utterance.name)}.wav"
