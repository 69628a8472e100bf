"""pick-exemplars and refine: improve a separation with its nearest training frames."""

from pathlib import Path

lazy import numpy as np

from chimesep.messages import InputError
from chimesep.pipeline.ssc.mixture_stage import (
    MIXTURES_INPUT,
    MixtureResultWriter,
    SpeakerModelsInput,
    check_mixtures,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import AUDIO_OPTION, Input, Output
lazy from chimesep.corpus.manifest import Utterance
lazy from chimesep.corpus.mixing import Mixture, load_mixtures
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.ssc.speakers import find_pending_speakers, train_pending_speakers
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact
lazy from chimesep.store.audio import read_audio
lazy from chimesep.tuned.exemplars import Exemplars


@declare_stage(
    "pick-exemplars",
    Input("manifest", "manifest"),
    output=Output("exemplars", help="The directory for the exemplars, one file for each speaker."),
    settings=["exemplars"],
    deferred=True,
)
def select_exemplars(stage: Stage, manifest: Artefact) -> None:
    """Store each speaker's training frames, for the nearest-neighbour search of refine.

    \b
    Example: chimesep pick-exemplars corpus/train.npz -o models/exemplars
    """
    options = stage.settings.exemplars
    rate = manifest.traits[RATE]

    def fit_exemplars(utterances: list[Utterance]) -> Exemplars:
        signals = (read_audio(utterance.clip, rate) for utterance in utterances)
        return Exemplars.fit(utterances[0].group_name, signals, rate, options)

    train_pending_speakers(find_pending_speakers(stage, manifest), fit_exemplars)


@declare_stage(
    "refine",
    MIXTURES_INPUT,
    Input("separation", "separation"),
    SpeakerModelsInput(
        "exemplars", "exemplars", help="A directory of exemplars, or the models directory."
    ),
    AUDIO_OPTION,
    output=Output("separation"),
    settings=["refine"],
)
def refine_separation(
    stage: Stage,
    mixtures: Artefact,
    separation: Artefact,
    exemplars: dict[str, Artefact],
    audio: Path | None,
) -> None:
    """Improve a separation with the talkers' exemplars.

    SEPARATION must have been computed with the true speakers, that is, without --blind.

    \b
    Example: chimesep refine mixtures.npz separated.npz -m models -o refined.npz
    """
    check_mixtures(separation, mixtures)
    if "found" in separation.names:
        raise InputError(
            f"{separation.path} was computed without the true speakers: make it without --blind"
        )
    writer = MixtureResultWriter(stage, mixtures, audio)
    talkers = {speaker: Exemplars.from_artefact(model) for speaker, model in exemplars.items()}
    options = stage.settings.refine

    def refine_mixture(item: tuple[Mixture, np.ndarray]) -> Arrays:
        mixture, signals = item
        first, second = (talkers[speaker] for speaker in mixture.groups)
        return {
            "signals": np.hstack(first.refine_estimates(np.hsplit(signals, 2), second, options))
        }

    items = list(zip(load_mixtures(mixtures), separation.read_ragged("signals"), strict=True))
    writer.save_records(stage.map_items(refine_mixture, items, "refining"))
