"""Training with one artefact for each speaker, so that a directory can hold any set of speakers."""

import os
from collections.abc import Callable, Container
from pathlib import Path

from chimesep.messages import InputError, log
lazy from chimesep.corpus.manifest import Utterance, collect_audio_paths, group_indices_by_group
lazy from chimesep.models.model import Model
lazy from chimesep.pipeline.inputs import load_speech_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.model_directory import get_speaker_path, list_speaker_paths
lazy from chimesep.store.output import OutputDirectory

RETIRED_DIRECTORY = "retired"

type PendingSpeakers = list[tuple[Stage, list[Utterance]]]


def find_pending_speakers(stage: Stage, speech: Artefact, kind: str = "") -> PendingSpeakers:
    """Return the stage and the utterances of each speaker or cluster whose model is out of date.

    `stage.output` is the directory of the models, and `kind` overrides the stage's kind. Models of
    speakers who are no longer in `speech` are moved to a subdirectory.
    """
    utterances = load_speech_utterances(speech)
    speaker_indices = group_indices_by_group(utterances)
    origin = os.path.relpath(speech.path, stage.output)
    _retire_removed_speakers(stage.output, speaker_indices, origin)
    pending = []
    for speaker, indices in speaker_indices.items():
        speaker_utterances = [utterances[index] for index in indices]
        speaker_stage = stage.derive_stage(get_speaker_path(stage.output, speaker), kind)
        speaker_stage.add_dependencies(files=collect_audio_paths(speaker_utterances), origin=origin)
        if not speaker_stage.is_current():
            pending.append((speaker_stage, speaker_utterances))
    return pending


def train_pending_speakers(
    pending: PendingSpeakers, train_model: Callable[[list[Utterance]], Model]
) -> None:
    """Train the pending speakers' models in parallel, and save each as soon as it is ready."""
    if not pending:
        return
    stages = [stage for stage, _ in pending]
    utterance_lists = [utterances for _, utterances in pending]
    label = f"speakers, {stages[0].kind}"
    models = stages[0].context.parallel_map(train_model, utterance_lists, label)
    for stage, model in zip(stages, models, strict=True):
        stage.save(**model.to_artefact())


def _retire_removed_speakers(directory: Path, speakers: Container[str], origin: str) -> None:
    """Move away the models that were trained on `origin` and whose speaker is not in `speakers`.

    Models that were trained on another artefact stay.
    """
    retired_directory = directory / RETIRED_DIRECTORY
    for path in list_speaker_paths(directory):
        try:
            model = Artefact(path)
            model_origin, speaker = model.header["settings"]["origin"], model.info["speaker"]
        except InputError, KeyError:
            continue
        if model_origin == origin and speaker not in speakers:
            destination = retired_directory / path.name
            OutputDirectory(retired_directory).check_paths_replaceable([destination])
            retired_directory.mkdir(exist_ok=True)
            path.replace(destination)
            log.info("%s is no longer in the corpus: moved to %s", path.stem, retired_directory)
