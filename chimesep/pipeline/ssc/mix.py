"""mix: draw the two-talker test mixtures. Later stages compute their audio from the sources."""

import click

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, Output
lazy from chimesep.corpus.manifest import Utterance
lazy from chimesep.corpus.mixing import (
    MIXTURE_CONDITIONS,
    Mixture,
    draw_mixtures,
    serialise_mixtures,
)
lazy from chimesep.models.traits import load_artefact_grammar
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact


@declare_stage(
    "mix",
    Input("manifest", "manifest"),
    click.Option(["--keywords"], is_flag=True, help="Draw the mixtures for nfhmm-keywords."),
    output=Output("mixtures"),
    settings=["mix"],
    deferred=True,
)
def draw_test_mixtures(stage: Stage, manifest: Artefact, keywords: bool) -> None:
    """Draw two-talker test mixtures.

    With --keywords, the target says the cue word and the masker does not. Each such pair is mixed
    at every target-to-masker ratio in keywords.ratios.

    \b
    Example: chimesep mix corpus/test.npz -o mixtures.npz
    """
    stage.add_dependencies(settings=["keywords"] if keywords else [])
    if stage.is_current():
        return
    get_test_set_info(manifest)  # raises InputError for training data
    grammar = load_artefact_grammar(manifest)
    cue = stage.settings.keywords.cue
    if keywords and not (grammar.is_cue_word(cue) and grammar.keyword_count):
        raise InputError(
            f"the grammar needs keyword slots, and one plain slot with a choice of {cue!r}: "
            "set keywords.cue to such a word"
        )

    def is_valid_pair(first: Utterance, second: Utterance) -> bool:
        if not keywords:
            return first.words != second.words
        target_keywords = set(grammar.select_scored_words(first.words))
        masker_keywords = set(grammar.select_scored_words(second.words))
        has_unique_cue = cue in first.words and cue not in second.words
        return has_unique_cue and target_keywords.isdisjoint(masker_keywords)

    options = stage.settings.mix
    ratios = stage.settings.keywords.ratios if keywords else [0]
    utterances = load_utterances(manifest)
    notes = list(manifest.info["notes"])
    mixtures: list[Mixture] = []
    for condition, (_, reason) in MIXTURE_CONDITIONS.items():
        pairs = draw_mixtures(
            utterances,
            condition,
            count=options.mixtures,
            seed=options.seed,
            is_valid_pair=is_valid_pair,
        )
        mixtures += [pair._replace(ratio=ratio) for ratio in ratios for pair in pairs]
        if reason and not pairs:
            notes.append(f"The condition {condition} is left out: {reason}.")
    if not mixtures:
        raise InputError(f"{manifest.path} has no two suitable sentences to mix: add speech")
    info = manifest.info | {"notes": notes}
    if keywords:
        info["cue"] = cue
    stage.save(serialise_mixtures(mixtures), info=info)
