"""train-gmm, align and gmm-decode: the stages of the GMM-HMM recogniser."""

from collections.abc import Sequence
from functools import partial

import click
lazy import numpy as np
lazy from msgspec.structs import replace

from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.corpus.manifest import CLEAN
lazy from chimesep.models.decoding import StateScores, resolve_word_penalty
lazy from chimesep.models.recogniser import WORD_PENALTY, Recogniser, Speaker
lazy from chimesep.models.traits import load_artefact_grammar, load_mel_bank
lazy from chimesep.pipeline.chime.enhance import load_group_shares
lazy from chimesep.pipeline.chime.penalty import select_word_penalty
lazy from chimesep.pipeline.inputs import get_utterance_groups, load_state_labels, load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records


@declare_stage(
    "train-gmm",
    Input("features", "features", count=-1),
    Input(
        "alignment",
        "alignment",
        flag="--alignment",
        required=False,
        help="Train on these fixed state labels, with no flat start.",
    ),
    Input(
        "tuning",
        "manifest",
        flag="--exclude",
        required=False,
        help="Omit the speakers who are unseen in this manifest, from mix-tuning.",
    ),
    output=Output("gmm"),
    settings=[
        "gmm",
        "clusters.variance_floor",
        "clusters.silence_deficit",
        "clusters.rare_examples",
    ],
)
def train_gmms(
    stage: Stage, features: list[Artefact], alignment: Artefact | None, tuning: Artefact | None
) -> None:
    """Train a GMM-HMM recogniser for each speaker or cluster, and one for unseen speakers.

    \b
    Examples:
      chimesep train-gmm train.npz -o models/gmm-clean.npz
      chimesep train-gmm train.npz noisy.npz --alignment alignment.npz -o models/gmm-mc.npz
    """
    excluded = {u.speaker for u in load_utterances(tuning) if not u.group_name} if tuning else set()
    if excluded >= {utterance.speaker for utterance in load_utterances(features[0])}:
        excluded = set()  # no training speaker would remain
    utterances, spectrograms = [], []
    for artefact in features:
        pairs = zip(load_utterances(artefact), artefact.read_ragged("mel"), strict=True)
        for utterance, mel in pairs:
            if utterance.speaker not in excluded:
                utterances.append(utterance)
                spectrograms.append(mel)
    options = stage.settings.gmm
    if utterances[0].group:
        clusters = stage.settings.clusters
        options = replace(
            options,
            variance_floor=options.variance_floor if alignment else clusters.variance_floor,
            silence_deficit=clusters.silence_deficit,
            rare_examples=clusters.rare_examples,
        )
    copy_count = len(utterances) // len(set(utterances))  # noisy copies are no new examples
    options = replace(options, rare_examples=copy_count * options.rare_examples)
    recogniser = Recogniser.fit(
        spectrograms,
        [utterance.words for utterance in utterances],
        get_utterance_groups(utterances),
        grammar=load_artefact_grammar(features[0]),
        mel=load_mel_bank(features[0]),
        states=load_state_labels(utterances, spectrograms, alignment) if alignment else None,
        options=options,
        map=stage.make_local_map("training GMMs"),
        checkpoint=stage.run_with_checkpoint,
    )
    stage.save(**recogniser.to_artefact())


@declare_stage(
    "align",
    Input("features", "features"),
    ModelInput("gmm", "gmm", filename="gmm-clean"),
    output=Output("alignment"),
)
def align_utterances(stage: Stage, features: Artefact, gmm: Artefact) -> None:
    """Find the HMM state of each frame, and the word times, by forced alignment.

    \b
    Example: chimesep align train.npz -m models/gmm-clean.npz -o alignment.npz
    """
    recogniser = Recogniser.from_artefact(gmm)
    utterances = load_utterances(features)
    transcripts = [utterance.words for utterance in utterances]
    speakers = get_utterance_groups(utterances, gmm)
    items = list(zip(features.read_ragged("mel"), transcripts, speakers, strict=True))

    def align_utterance(item: tuple[np.ndarray, tuple[str, ...], str]) -> Arrays:
        return recogniser.align(*item)._asdict()

    arrays = pack_records(stage.map_items(align_utterance, items, "aligning"))
    # Sparse classification takes its self-loop probabilities from the alignment.
    arrays |= {"speakers": gmm["speakers"], "stay": gmm["stay"]}
    stage.save({"utterances": features["utterances"], **arrays})


@declare_stage(
    "gmm-decode",
    Input("features", "features"),
    ModelInput("gmm", "gmm", filename="gmm-mc", help="The GMMs, or the models directory."),
    Input(
        "tuning",
        "features",
        flag="--tuning",
        required=False,
        help="Features of the mix-tuning manifest, on which the word penalty is selected.",
    ),
    click.Option(
        ["--adapt"],
        type=click.Choice(["activations", "likelihood", "none"]),
        help="What weights the groups' models for an unseen speaker. The default is activations "
        "for the output of enhance, and otherwise none: the speaker-independent model.",
    ),
    Input(
        "tuning_gmm",
        "gmm",
        flag="--tuning-model",
        required=False,
        help="The GMMs that decode the tuning features, from train-gmm --exclude.",
    ),
    output=Output("words"),
    settings=["decode"],
)
def decode_with_gmms(
    stage: Stage,
    features: Artefact,
    gmm: Artefact,
    *,
    tuning: Artefact | None,
    adapt: str | None,
    tuning_gmm: Artefact | None,
) -> None:
    """Recognise words with the true speaker's GMM-HMM, or as --adapt says for an unseen speaker.

    FEATURES may be noisy or enhanced. Process the tuning features in the same way. They are
    noisy, so clean speech gets a fixed word penalty instead.

    \b
    Example: chimesep gmm-decode test.npz -m models/gmm-mc.npz -o words.npz
    """
    recogniser = Recogniser.from_artefact(gmm)
    options = stage.settings.decode

    def load_decoder_inputs(artefact: Artefact) -> list[tuple[np.ndarray, str]]:
        groups = get_utterance_groups(load_utterances(artefact), gmm)
        return list(zip(artefact.read_ragged("mel"), groups, strict=True))

    def compute_scores(model: Recogniser, spectrogram: np.ndarray, speaker: Speaker) -> StateScores:
        return model.scores(spectrogram, speaker)._replace(language_weight=options.language_weight)

    # Tuning does not adapt, so that rows which differ only in --adapt have the same penalty.
    penalty = select_word_penalty(
        options.word_penalty,
        WORD_PENALTY,
        partial(compute_scores, Recogniser.from_artefact(tuning_gmm) if tuning_gmm else recogniser),
        [tuning] if tuning else [],
        load_decoder_inputs,
        stage.context,
    )
    clean_penalty = resolve_word_penalty(options.word_penalty, WORD_PENALTY)

    def decode_utterance(item: tuple[np.ndarray, Speaker, str]) -> Arrays:
        spectrogram, speaker, condition = item
        if not speaker and adapt == "likelihood":
            speaker = recogniser.estimate_speaker_weights(spectrogram)
        scores = compute_scores(recogniser, spectrogram, speaker)
        return {"words": scores.decode_words(clean_penalty if condition == CLEAN else penalty)}

    utterances = load_utterances(features)
    speakers: Sequence[Speaker] = get_utterance_groups(utterances, gmm)
    if not all(speakers) and (adapt == "activations" or (not adapt and "shares" in features.names)):
        pairs = zip(speakers, load_group_shares(features), strict=True)
        speakers = [speaker or shares for speaker, shares in pairs]
    conditions = [utterance.condition for utterance in utterances]
    items = list(zip(features.read_ragged("mel"), speakers, conditions, strict=True))
    arrays = pack_records(stage.map_items(decode_utterance, items, "decoding"))
    stage.save({"utterances": features["utterances"], **arrays}, info={"word_penalty": penalty})
