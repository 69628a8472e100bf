"""train-sid and sid: speaker identification by sparse discriminant analysis (SDA)."""

import click
lazy import numpy as np
lazy from msgspec.structs import replace

from chimesep.messages import prefix_errors
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.models.identifier import Identifier
lazy from chimesep.pipeline.chime.activations import get_system_name, load_activations
lazy from chimesep.pipeline.inputs import (
    check_known_speakers,
    get_utterance_groups,
    load_utterances,
)
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact


@declare_stage(
    "train-sid",
    Input("activations", "activations"),
    click.Option(
        ["--plain"], is_flag=True, help="Train the paper's classifier, whatever sid.form is."
    ),
    output=Output("sid-model"),
    settings=["sid"],
)
def train_identifier(stage: Stage, activations: Artefact, plain: bool) -> None:
    """Train speaker identification on activations, by sparse discriminant analysis.

    ACTIVATIONS is the output of factorise --held-out.

    \b
    Example: chimesep train-sid held-out.npz -o models/sid-ms-group.npz
    """
    options = replace(stage.settings.sid, form="plain") if plain else stage.settings.sid
    utterance_activations = load_activations(activations)
    utterances = load_utterances(activations)
    check_known_speakers(utterances, activations, "speaker identification")
    speakers = get_utterance_groups(utterances)
    with prefix_errors(activations.path):
        identifier = Identifier.fit(utterance_activations, speakers, options)
    stage.save(**identifier.to_artefact())


@declare_stage(
    "sid",
    Input("activations", "activations"),
    ModelInput(
        "model",
        "sid-model",
        filename=lambda arguments: f"sid-{get_system_name(arguments['activations'])}",
        required=False,
        help="A model from train-sid, or the models directory.",
    ),
    output=Output("speaker-scores", help="The speaker scores."),
)
def identify_speakers(stage: Stage, activations: Artefact, model: Artefact | None) -> None:
    """Identify speakers.

    For activations, it scores every known speaker against each utterance. From a models directory
    it reads the model of the activations' system. Without -m, a speaker's score is the fraction of
    the speech activation that falls on that speaker's atoms.

    \b
    Example: chimesep sid activations.npz -m models -o speakers.npz
    """
    items = load_activations(activations)
    if model:
        identifier = Identifier.from_artefact(model)
        speakers = model["speakers"]
        scores = [identifier.scores(item.totals) for item in items]
    else:
        speakers = activations["speakers"]
        scores = [item.speaker_shares for item in items]
    arrays = {"speakers": speakers, "scores": np.array(scores)}
    stage.save({"utterances": activations["utterances"], **arrays})
