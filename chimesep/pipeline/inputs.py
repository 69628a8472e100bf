"""Input declarations and loaders that several stages share."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
lazy import numpy as np

from chimesep.messages import InputError
from chimesep.runner.parameters import Arguments, Input
lazy from chimesep.corpus.manifest import NO_GROUP, Utterance, deserialise_utterances
lazy from chimesep.dsp.mel import MelBank
lazy from chimesep.models.model import MapFunction
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import read_audio, read_audio_format

FEATURE_DTYPE = "float16"  # precise enough, because every spectrogram is scaled to a mean of 1

ALIGNMENT_INPUT = Input(
    "alignment", "alignment", flag="--alignment", help="The training speech's forced alignment."
)
BACKGROUND_INPUT = Input(
    "background",
    "manifest",
    flag="--background",
    help="A manifest of noise recordings.",
    reads_audio=True,
)


@dataclass(frozen=True)
class EstimatesInput(Input):
    """The argument ESTIMATES: an artefact, a directory of audio, or one of the `keywords`.

    The stage function receives the argument's text as `estimates`. Under `name` it receives the
    opened artefact, or None if the argument is not an artefact.
    """

    keywords: tuple[str, ...] = ()

    @property
    def parameter_name(self) -> str:
        return "estimates"

    def make_parameter(self) -> click.Parameter:
        path_type = click.Path(exists=not self.keywords)
        return click.Argument(["estimates"], type=path_type, required=self.required)

    def open_artefacts(self, value: Any, arguments: Arguments) -> Any:
        if not value or value in self.keywords or Path(value).is_dir():
            return None
        return Artefact(Path(value), *self.kinds)


def load_utterances(artefact: Artefact) -> list[Utterance]:
    """Return the utterances that an artefact lists, in the order of its records."""
    return deserialise_utterances(artefact["utterances"])


def load_speech_utterances(manifest: Artefact) -> list[Utterance]:
    """Return a manifest's utterances. Raise InputError if the manifest lists only noise."""
    utterances = load_utterances(manifest)
    if not any(utterance.words for utterance in utterances):
        raise InputError(f"{manifest.path} lists no speech: give train.npz, devel.npz or test.npz")
    return utterances


def get_test_set_info(truth: Artefact) -> dict[str, str]:
    """Return the corpus name and the split of a test set, under the keys that results use."""
    if "name" not in truth.info:
        raise InputError(f"{truth.path} is training data: give test.npz or devel.npz")
    return {"data": truth.info["name"], "split": truth.info["set"]}


def compute_spectrograms(
    utterances: list[Utterance], mel: MelBank, map: MapFunction
) -> list[np.ndarray]:
    """Read each utterance's audio, and return its (frames, bands) mel spectrogram."""

    def compute_spectrogram(utterance: Utterance) -> np.ndarray:
        return mel(read_audio(utterance.clip, mel.stft.rate)).astype(FEATURE_DTYPE)

    return list(map(compute_spectrogram, utterances))


def compute_noise_spectrogram(background: Artefact, mel: MelBank, map: MapFunction) -> np.ndarray:
    """Return the concatenated (frames, bands) mel spectrograms of a manifest of noise."""
    recordings = load_utterances(background)
    if not recordings or recordings[0].words:
        raise InputError(
            f"{background.path} lists no noise: give the output of simulate for background.npz"
        )
    return np.concatenate(compute_spectrograms(recordings, mel, map))


def read_duration(utterance: Utterance) -> float:
    """Return an utterance's duration in seconds, without reading its samples."""
    clip = utterance.clip
    return (clip.stop or read_audio_format(clip.path).seconds) - clip.start


def get_utterance_groups(
    utterances: Iterable[Utterance], model: Artefact | None = None
) -> list[str]:
    """Return each utterance's `group_name`. Raise InputError if `model` lacks one of the groups."""
    groups = [utterance.group_name for utterance in utterances]
    if model and (unknown_groups := set(groups) - {NO_GROUP, *model["speakers"].tolist()}):
        raise InputError(
            f"{model.path} has no speaker {min(unknown_groups)}: "
            "add that speaker to the training data"
        )
    return groups


def check_known_speakers(
    utterances: Iterable[Utterance], artefact: Artefact, operation: str
) -> None:
    """Raise InputError if a speaker lacks the individual model that `operation` needs."""
    if speaker := next((u.speaker for u in utterances if u.group is not None), None):
        raise InputError(
            f"{operation} needs a model of each speaker, but in {artefact.path} speaker {speaker} "
            "is unseen or in a cluster: use a corpus with enough training speech of each speaker"
        )


def load_state_labels(
    utterances: list[Utterance],
    spectrograms: Iterable[Sized],
    alignment: Artefact,
    *,
    min_frames: int = 0,
) -> list[np.ndarray]:
    """Return the aligned HMM state of each frame, as one (frames,) array for each utterance.

    Raise InputError unless each spectrogram is as long as its labels. The spectrogram of an
    utterance that is shorter than `min_frames` must be padded to that length.
    """
    labels = dict(zip(load_utterances(alignment), alignment.read_ragged("states"), strict=True))
    for utterance, spectrogram in zip(utterances, spectrograms, strict=True):
        if utterance not in labels or max(len(labels[utterance]), min_frames) != len(spectrogram):
            raise InputError(f"{alignment.path} does not fit {utterance.clip}: run align again")
    return [labels[utterance] for utterance in utterances]
