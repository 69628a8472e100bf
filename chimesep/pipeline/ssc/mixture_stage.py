"""The inputs and the output that the stages on two-talker mixtures share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import numpy as np

from chimesep.messages import InputError
from chimesep.runner.parameters import Arguments, Input, ModelInput
lazy from chimesep.corpus.manifest import NO_GROUP, group_indices_by_group
lazy from chimesep.corpus.mixing import Mixture, list_source_utterances, load_mixtures
lazy from chimesep.models.traits import RATE
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import write_audio
lazy from chimesep.store.model_directory import open_speaker_models

MIXTURES_INPUT = Input("mixtures", "mixtures", reads_audio=True)


@dataclass(frozen=True)
class SpeakerModelsInput(ModelInput):
    """The models of the speakers in `mixtures`. The stage receives a dict, keyed by speaker."""

    def open_artefacts(self, value: Any, arguments: Arguments) -> Any:
        utterances = list_source_utterances(load_mixtures(arguments["mixtures"]))
        groups = group_indices_by_group(utterances)
        if NO_GROUP in groups:
            raise InputError(
                f"{arguments['mixtures'].path} has unseen speakers: choose their models with "
                "`chimesep match-groups`"
            )
        return open_speaker_models(value, list(groups), self.kinds[0])


class MixtureResultWriter:
    """Saves one record for each mixture, and with --audio also each record's two `signals`.

    Construct it before the work: it checks that the audio files can be replaced.
    """

    def __init__(self, stage: Stage, mixtures: Artefact, audio: Path | None = None) -> None:
        self._stage = stage
        self._mixtures_digest = mixtures.digest
        self._directory = stage.open_audio_directory(audio) if audio else None
        self._audio_paths: list[Path] = []
        if self._directory:
            for mixture in load_mixtures(mixtures):
                self._audio_paths += get_separated_audio_paths(self._directory.root, mixture)
            self._directory.check_paths_replaceable(self._audio_paths)

    def save_records(self, records: list[Arrays], notes: Sequence[str] = (), **info: Any) -> None:
        """Write the audio files and the artefact, with `info` in its header.

        `notes` are printed below the table.
        """
        if self._directory:
            rate = self._stage.traits[RATE]
            signals = (signal for record in records for signal in np.hsplit(record["signals"], 2))
            for path, signal in zip(self._audio_paths, signals, strict=True):
                write_audio(path, signal, rate, directory=self._directory)
        info |= {"mixtures": self._mixtures_digest, "notes": notes}
        self._stage.save(pack_records(records), info=info, files=self._audio_paths)


def get_separated_audio_paths(directory: Path, mixture: Mixture) -> list[Path]:
    """Return the paths of a mixture's two separated signals."""
    return [directory / mixture.condition / f"{mixture.stem}.{talker}.wav" for talker in (1, 2)]


def check_mixtures(result: Artefact, mixtures: Artefact) -> None:
    """Raise InputError unless `result` was computed from `mixtures`."""
    if result.info["mixtures"] != mixtures.digest:
        raise InputError(
            f"{result.path} was computed from other mixtures than {mixtures.path}: compute it again"
        )
