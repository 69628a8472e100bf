"""train-network and fuse-decode: a neural acoustic model, and its fusion with the GMMs."""

lazy import numpy as np

from chimesep.messages import InputError
from chimesep.pipeline.inputs import (
    ALIGNMENT_INPUT,
    BACKGROUND_INPUT,
    compute_noise_spectrogram,
    compute_spectrograms,
    get_utterance_groups,
    load_state_labels,
    load_utterances,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.corpus.manifest import Utterance
lazy from chimesep.models.decoding import StateScores
lazy from chimesep.models.recogniser import Recogniser
lazy from chimesep.models.traits import load_artefact_grammar, load_mel_bank
lazy from chimesep.pipeline.chime.enhance import load_group_shares
lazy from chimesep.pipeline.chime.penalty import select_word_penalty
lazy from chimesep.pipeline.data.features import read_noisy_signal
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.tuned.acoustic_model import (
    WORD_PENALTY,
    NeuralAcousticModel,
    make_network_mel_bank,
)

# An utterance, its record in the noisy features, its enhanced spectrogram, and its group.
type DecodingItem = tuple[Utterance, Arrays, np.ndarray, str]


@declare_stage(
    "train-network",
    Input("features", "features", reads_audio=True),
    ALIGNMENT_INPUT,
    BACKGROUND_INPUT,
    output=Output("network"),
    settings=["network"],
)
def train_acoustic_model(
    stage: Stage, features: Artefact, alignment: Artefact, background: Artefact
) -> None:
    """Train the neural acoustic model that fuse-decode uses.

    FEATURES must be of clean speech. The background noise is mixed in during training.

    \b
    Example:
      chimesep train-network train.npz --alignment alignment.npz \\
        --background corpus/background.npz -o models/network.npz
    """
    utterances = load_utterances(features)
    mel = load_mel_bank(features)
    network_mel = make_network_mel_bank(mel)
    local_map = stage.make_local_map("training networks")
    noise = compute_noise_spectrogram(background, network_mel, local_map)
    spectrograms = compute_spectrograms(utterances, network_mel, local_map)
    model = NeuralAcousticModel.fit(
        spectrograms,
        load_state_labels(utterances, spectrograms, alignment),
        get_utterance_groups(utterances),
        noise=noise,
        grammar=load_artefact_grammar(features),
        mel=mel,
        options=stage.settings.network,
        map=local_map,
        checkpoint=stage.run_with_checkpoint,
    )
    stage.save(**model.to_artefact())


@declare_stage(
    "fuse-decode",
    Input("enhanced", "features", reads_audio=True),
    Input("features", "features", flag="--features", help="The features before enhancement."),
    ModelInput("gmm", "gmm", filename="gmm-mc", help="The models directory."),
    ModelInput("network", "network"),
    Input(
        "tuning",
        "features",
        flag="--tuning",
        required=False,
        count=2,
        reads_audio=True,
        help="The enhanced and the noisy features on which the word penalty is selected.",
    ),
    output=Output("words"),
    settings=["fusion.gmm_weight", "fusion.word_penalty"],
)
def decode_with_fusion(
    stage: Stage,
    enhanced: Artefact,
    *,
    features: Artefact,
    gmm: Artefact,
    network: Artefact,
    tuning: list[Artefact],
) -> None:
    """Recognise words by one Viterbi search over the fused network and GMM scores.

    \b
    Example: chimesep fuse-decode enhanced.npz --features test.npz -m models -o words.npz
    """
    options = stage.settings.fusion
    acoustic_model = NeuralAcousticModel.from_artefact(network)
    recogniser = Recogniser.from_artefact(gmm)

    def load_decoder_inputs(enhanced: Artefact, noisy: Artefact) -> list[DecodingItem]:
        utterances = load_utterances(enhanced)
        if utterances != load_utterances(noisy):
            raise InputError(
                f"{enhanced.path} was not made from {noisy.path}: give the features that enhance "
                "read"
            )
        groups = get_utterance_groups(utterances, gmm)
        if not all(groups):  # an unseen speaker gets the most active group
            pairs = zip(groups, load_group_shares(enhanced), strict=True)
            groups = [group or max(shares, key=shares.__getitem__) for group, shares in pairs]
        spectrograms = enhanced.read_ragged("mel")
        return list(zip(utterances, noisy.read_records(), spectrograms, groups, strict=True))

    def compute_scores(
        utterance: Utterance, noisy: Arrays, enhanced: np.ndarray, group: str
    ) -> StateScores:
        signal, _ = read_noisy_signal(utterance, noisy, recogniser.mel)
        return acoustic_model.fuse_scores(
            signal, noisy["mel"], enhanced, group, recogniser, options
        )

    penalty = select_word_penalty(
        options.word_penalty,
        WORD_PENALTY,
        compute_scores,
        tuning,
        load_decoder_inputs,
        stage.context,
    )

    def decode_utterance(item: DecodingItem) -> Arrays:
        return {"words": compute_scores(*item).decode_words(penalty)}

    arrays = pack_records(
        stage.map_items(decode_utterance, load_decoder_inputs(enhanced, features), "decoding")
    )
    stage.save({"utterances": enhanced["utterances"], **arrays}, info={"word_penalty": penalty})
