"""train-beamformer: estimate the talker's steering vector from the training speech."""

from chimesep.messages import prefix_errors
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, Output
lazy from chimesep.corpus.splits import shuffle_utterances
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.inputs import load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import read_audio
lazy from chimesep.tuned.steering_vector import SteeringVector

MAX_UTTERANCES = 300  # enough for one steering vector


@declare_stage(
    "train-beamformer",
    Input("manifest", "manifest", reads_audio=True),
    output=Output("beamformer"),
)
def train_beamformer(stage: Stage, manifest: Artefact) -> None:
    """Estimate the beamformer's steering vector from clean speech.

    The talker in MANIFEST must be at the same position as in the test speech.

    \b
    Example: chimesep train-beamformer corpus/train.npz -o models/beamformer.npz
    """
    utterances = shuffle_utterances(load_utterances(manifest), "beam")[:MAX_UTTERANCES]
    rate = manifest.traits[RATE]
    signals = (read_audio(utterance.clip, rate) for utterance in utterances)
    with prefix_errors(manifest.path):
        steering_vector = SteeringVector.fit(signals, rate)
    stage.save(**steering_vector.to_artefact())
