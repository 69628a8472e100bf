"""factorise: each utterance's activations, by one of the paper's three systems (equation 8)."""

import click

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.system import System, get_relevant_options
lazy from chimesep.pipeline.chime.activations import serialise_activations
lazy from chimesep.pipeline.inputs import (
    check_known_speakers,
    get_utterance_groups,
    load_utterances,
)
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.config import check_solver_settings


@declare_stage(
    "factorise",
    Input("features", "features"),
    ModelInput("bases", "bases", help="The bases, or the models directory."),
    click.Option(
        ["--system"],
        type=click.Choice(["ms-l1", "ms-group", "ss"]),
        default="ms-group",
        show_default=True,
        help="ms-l1 uses all speakers' atoms, and ms-group adds group sparsity. ss uses only the "
        "true speaker's atoms.",
    ),
    click.Option(
        ["--held-out"], is_flag=True, help="Skip the utterances that the bases were built from."
    ),
    output=Output("activations"),
    deferred=True,
)
def factorise_utterances(
    stage: Stage, features: Artefact, bases: Artefact, system: str, held_out: bool
) -> None:
    """Compute sparse activations of speech and noise atoms, by convolutive NMF.

    It reads the settings of the section factorise that apply to the system and the solver.

    \b
    Example: chimesep factorise test.npz -m models/bases.npz -o activations.npz
    """
    if not stage.context.is_make_run:  # make has checked, and a sweep may vary the solver
        check_solver_settings(stage.settings)
    options = stage.settings.factorise
    setting_keys = [f"factorise.{key}" for key in get_relevant_options(system, options)]
    stage.add_dependencies(settings=setting_keys)
    if stage.is_current():
        return
    has_noise_context = "context" in features.names  # enhance does not pass it on
    if not has_noise_context:
        raise InputError(f"{features.path} is already enhanced: give the output of features")

    utterances = load_utterances(features)
    dictionary = Bases.from_artefact(bases)
    skipped_names = set(dictionary.trained_on if held_out else ())
    indices = [
        index for index, utterance in enumerate(utterances) if utterance.name not in skipped_names
    ]
    if not indices:
        raise InputError(f"the bases were built from all of {features.path}: lower bases.share")
    if system == "ss":
        check_known_speakers(utterances, features, "the system ss")
    speakers = get_utterance_groups(utterances, bases if system == "ss" else None)
    records = features.read_records()
    model = System(dictionary, system, options)

    def factorise_utterance(item: tuple[Arrays, str]) -> Arrays:
        record, speaker = item
        noise_atoms = dictionary.noise_atoms(record["context"], record["context_starts"])
        return serialise_activations(model.factorise(record["mel"], noise_atoms, speaker))

    items = [(records[index], speakers[index]) for index in indices]
    arrays = pack_records(stage.map_items(factorise_utterance, items, f"factorising, {system}"))
    stage.save(
        {"utterances": features["utterances"][indices], "speakers": bases["speakers"], **arrays},
        traits=model.metadata.traits,
        info={"features": features.digest, "speech_atoms": len(dictionary.atoms)},
    )
