"""train-mapping and sc-decode: recognition from activations, by sparse classification."""

from dataclasses import replace
from functools import partial

lazy from msgspec import structs

from chimesep.pipeline.inputs import (
    ALIGNMENT_INPUT,
    get_utterance_groups,
    load_state_labels,
    load_utterances,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.models.classifier import Classifier
lazy from chimesep.models.system import Activations
lazy from chimesep.models.traits import SPAN, load_artefact_grammar
lazy from chimesep.pipeline.chime.activations import get_system_name, load_activations
lazy from chimesep.pipeline.chime.penalty import select_word_penalty
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records


@declare_stage(
    "train-mapping",
    Input("activations", "activations"),
    ALIGNMENT_INPUT,
    Input(
        "tuning",
        "activations",
        flag="--tuning",
        required=False,
        help="Activations of the mix-tuning manifest, on which the word penalty is selected.",
    ),
    output=Output("mapping"),
    settings=["mapping", "clusters.shrinkage", "classify.floor", "classify.language_weight"],
)
def train_mapping(
    stage: Stage, activations: Artefact, alignment: Artefact, tuning: Artefact | None
) -> None:
    """Train the linear mapping from activations to HMM state likelihoods.

    ACTIVATIONS is the output of factorise --held-out. The model also stores the word penalty.

    \b
    Example:
      chimesep train-mapping held-out.npz --alignment alignment.npz \\
        -o models/mapping-ms-group.npz
    """
    utterances = load_utterances(activations)
    items = load_activations(activations)
    span = activations.traits[SPAN]
    frame_ranges = (range(item.speech.shape[0] + span - 1) for item in items)
    options = stage.settings.mapping
    if utterances[0].group:
        options = structs.replace(options, shrinkage=stage.settings.clusters.shrinkage)
    classifier = Classifier.fit(
        items,
        load_state_labels(utterances, frame_ranges, alignment, min_frames=span),
        get_utterance_groups(utterances),
        grammar=load_artefact_grammar(activations),
        stay=dict(zip(alignment["speakers"].tolist(), alignment["stay"], strict=True)),
        options=options,
        map=stage.make_local_map("fitting the mapping"),
    )
    penalty = select_word_penalty(
        "auto",
        classifier.word_penalty,
        partial(classifier.compute_state_scores, options=stage.settings.classify),
        [tuning] if tuning else [],
        _load_activations_and_speakers,
        stage.context,
    )
    stage.save(**replace(classifier, word_penalty=penalty).to_artefact())


@declare_stage(
    "sc-decode",
    Input("activations", "activations"),
    ModelInput(
        "mapping",
        "mapping",
        filename=lambda arguments: f"mapping-{get_system_name(arguments['activations'])}",
        help="A mapping from train-mapping, or the models directory.",
    ),
    output=Output("words", help="The recognised words."),
    settings=["classify"],
)
def decode_activations(stage: Stage, activations: Artefact, mapping: Artefact) -> None:
    """Recognise words by sparse classification.

    For activations, it applies the mapping, and runs a Viterbi search with the true speaker's
    transition probabilities. From a models directory it reads the mapping of the activations'
    system.

    \b
    Example: chimesep sc-decode activations.npz -m models -o words.npz
    """
    classifier = Classifier.from_artefact(mapping)
    options = stage.settings.classify

    def decode_utterance(item: tuple[Activations, str]) -> Arrays:
        return {"words": classifier.decode(*item, options)}

    records = stage.map_items(
        decode_utterance, _load_activations_and_speakers(activations, mapping), "classifying"
    )
    info = {"word_penalty": classifier.get_word_penalty(options)}
    stage.save({"utterances": activations["utterances"], **pack_records(records)}, info=info)


def _load_activations_and_speakers(
    activations: Artefact, mapping: Artefact | None = None
) -> list[tuple[Activations, str]]:
    """Return each utterance's activations and speaker. `mapping` must have all the speakers."""
    speakers = get_utterance_groups(load_utterances(activations), mapping)
    return list(zip(load_activations(activations), speakers, strict=True))
