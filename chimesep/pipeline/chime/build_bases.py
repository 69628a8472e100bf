"""build-bases: one speech atom for each HMM state of each speaker."""

from dataclasses import replace

from chimesep.messages import raise_problems
from chimesep.pipeline.inputs import (
    ALIGNMENT_INPUT,
    get_utterance_groups,
    load_state_labels,
    load_utterances,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, Output
lazy from chimesep.corpus.checks import find_size_problems
lazy from chimesep.corpus.manifest import group_indices_by_group
lazy from chimesep.corpus.splits import select_basis_utterances
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.traits import load_artefact_grammar, load_mel_bank
lazy from chimesep.nmf.bases import compute_band_gains
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact


@declare_stage(
    "build-bases",
    Input("features", "features"),
    ALIGNMENT_INPUT,
    output=Output("bases"),
    settings=["bases", "features.span"],
)
def build_bases(stage: Stage, features: Artefact, alignment: Artefact) -> None:
    """Build each speaker's speech atoms, one for each HMM state.

    The atoms are built from the fraction bases.share of the utterances. The other utterances are
    held out, for train-sid and train-mapping. A state that a speaker lacks gets a pooled atom.

    \b
    Example: chimesep build-bases train.npz --alignment alignment.npz -o models/bases.npz
    """
    utterances = load_utterances(features)
    all_spectrograms = dict(zip(utterances, features.read_ragged("mel"), strict=True))
    group_count = len(group_indices_by_group(utterances))
    grammar = load_artefact_grammar(features)
    raise_problems(list(find_size_problems(group_count, grammar, separation=False)), features.path)
    selected = select_basis_utterances(utterances, stage.settings.bases.share)
    spectrograms = [all_spectrograms[utterance] for utterance in selected]
    bases = Bases.fit(
        spectrograms,
        load_state_labels(selected, spectrograms, alignment),
        get_utterance_groups(selected),
        mel=load_mel_bank(features),
        span=stage.settings.features.span,
        gains=compute_band_gains(list(all_spectrograms.values())),
        map=stage.make_local_map("building atoms"),
    )
    bases = replace(bases, trained_on=tuple(utterance.name for utterance in selected))
    stage.save(**bases.to_artefact())
