"""train-speaker-network and fuse-sid: a neural speaker classifier, and its fusion with SDA."""

from chimesep.messages import InputError
from chimesep.pipeline.inputs import (
    BACKGROUND_INPUT,
    compute_noise_spectrogram,
    compute_spectrograms,
    get_utterance_groups,
    load_speech_utterances,
    load_utterances,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, ModelInput, Output
lazy from chimesep.corpus.manifest import Utterance
lazy from chimesep.corpus.splits import limit_utterances_per_speaker
lazy from chimesep.models.traits import RATE
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import read_audio
lazy from chimesep.tuned.speaker_network import (
    SpeakerNetwork,
    fuse_speaker_scores,
    make_speaker_mel_bank,
)

MAX_UTTERANCES_PER_SPEAKER = 100  # enough to model a voice


@declare_stage(
    "train-speaker-network",
    Input("manifest", "manifest", reads_audio=True),
    BACKGROUND_INPUT,
    output=Output("speaker-network"),
    settings=["network"],
)
def train_speaker_network(stage: Stage, manifest: Artefact, background: Artefact) -> None:
    """Train the neural speaker classifier that fuse-sid uses.

    MANIFEST must list clean speech. The background noise is mixed in during training.

    \b
    Example:
      chimesep train-speaker-network corpus/train.npz --background corpus/background.npz \\
        -o models/speaker-network.npz
    """
    utterances = limit_utterances_per_speaker(
        load_speech_utterances(manifest), MAX_UTTERANCES_PER_SPEAKER, "speaker network"
    )
    rate = manifest.traits[RATE]
    mel = make_speaker_mel_bank(rate)
    local_map = stage.make_local_map("training networks")
    network = SpeakerNetwork.fit(
        compute_spectrograms(utterances, mel, local_map),
        get_utterance_groups(utterances),
        noise=compute_noise_spectrogram(background, mel, local_map),
        rate=rate,
        options=stage.settings.network,
        map=local_map,
        checkpoint=stage.run_with_checkpoint,
    )
    stage.save(**network.to_artefact())


@declare_stage(
    "fuse-sid",
    Input("scores", "speaker-scores", reads_audio=True),
    ModelInput("model", "speaker-network", help="The speaker network, or the models directory."),
    output=Output("speaker-scores"),
    settings=["fusion.sda_weight"],
)
def identify_with_fusion(stage: Stage, scores: Artefact, model: Artefact) -> None:
    """Identify speakers by a weighted sum of the speaker network's and sid's scores.

    SCORES is the output of sid. The network reads the audio of each utterance.

    \b
    Example: chimesep fuse-sid scores.npz -m models -o fused.npz
    """
    network = SpeakerNetwork.from_artefact(model)
    if network.speakers != scores["speakers"].tolist():
        raise InputError(f"{scores.path} and {model.path} differ in their speakers")

    def score_utterance(utterance: Utterance) -> Arrays:
        signal = read_audio(utterance.clip, network.rate)
        return {"scores": network.compute_scores(signal)[None]}

    records = stage.map_items(score_utterance, load_utterances(scores), "identifying")
    network_scores = pack_records(records)["scores"]
    fused_scores = fuse_speaker_scores(network_scores, scores["scores"], stage.settings.fusion)
    stage.save(scores.read_arrays() | {"scores": fused_scores})
