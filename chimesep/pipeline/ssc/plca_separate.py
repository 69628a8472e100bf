"""plca-separate: the baseline, probabilistic latent component analysis (PLCA)."""

from pathlib import Path

lazy import numpy as np

from chimesep.pipeline.ssc.mixture_stage import (
    MIXTURES_INPUT,
    MixtureResultWriter,
    SpeakerModelsInput,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import AUDIO_OPTION, Output
lazy from chimesep.corpus.mixing import Mixture, load_mixtures
lazy from chimesep.models.plca_talker import PlcaTalker
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact


@declare_stage(
    "plca-separate",
    MIXTURES_INPUT,
    SpeakerModelsInput(
        "dictionaries", "plca", help="A directory of PLCA dictionaries, or the models directory."
    ),
    AUDIO_OPTION,
    output=Output("separation"),
    settings=["plca.iterations"],
)
def separate_with_plca(
    stage: Stage, mixtures: Artefact, dictionaries: dict[str, Artefact], audio: Path | None
) -> None:
    """Separate two talkers with the PLCA baseline, given the true speakers.

    \b
    Example: chimesep plca-separate mixtures.npz -m models -o separated.npz
    """
    writer = MixtureResultWriter(stage, mixtures, audio)
    talkers = {speaker: PlcaTalker.from_artefact(model) for speaker, model in dictionaries.items()}
    options = stage.settings.plca

    def separate_mixture(mixture: Mixture) -> Arrays:
        first, second = (talkers[speaker] for speaker in mixture.groups)
        signal = mixture.read_signal(first.front.stft.rate)
        return {"signals": np.hstack(first.separate(signal, second, options))}

    records = stage.map_items(separate_mixture, load_mixtures(mixtures), "separating with PLCA")
    component_counts = sorted({len(talker.dictionary) for talker in talkers.values()})
    note = f"PLCA has {' or '.join(map(str, component_counts))} components per speaker."
    writer.save_records(records, [note])
