"""match-groups: choose the models for mixtures of unseen speakers."""

from dataclasses import dataclass
from typing import Any

lazy import numpy as np

from chimesep.pipeline.ssc.mixture_stage import MIXTURES_INPUT
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Arguments, ModelInput, Output
lazy from chimesep.corpus.mixing import Mixture, load_mixtures, serialise_mixtures
lazy from chimesep.models.talker import Talker
lazy from chimesep.nfhmm.pair_search import SpeakerActivityModel
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.model_directory import open_speaker_models

NOTE = (
    "Every system uses the models of the two groups that group-sparse NMF finds most active in the "
    "mixture. Its outputs are matched to the sources by the best permutation."
)


@dataclass(frozen=True)
class _AllModelsInput(ModelInput):
    """All speaker models in a directory. The stage receives a dict, keyed by their names."""

    def open_artefacts(self, value: Any, arguments: Arguments) -> Any:
        return open_speaker_models(value, [], self.kinds[0])


@declare_stage(
    "match-groups",
    MIXTURES_INPUT,
    _AllModelsInput("nhmms", "nhmm", help="A directory of N-HMMs, or the models directory."),
    output=Output("mixtures"),
)
def match_groups(stage: Stage, mixtures: Artefact, nhmms: dict[str, Artefact]) -> None:
    """Choose two models for each mixture of unseen speakers.

    They are the two most active groups in a group-sparse factorisation of the mixture. Nothing
    else about its speakers is used. Give the output to the stages that separate and score.

    \b
    Example: chimesep match-groups mixtures.npz -m models -o matched.npz
    """
    talkers = list(map(Talker.from_artefact, nhmms.values()))
    front = talkers[0].front
    compute_activity = SpeakerActivityModel([talker.nhmm.dictionaries for talker in talkers])

    def match_mixture(mixture: Mixture) -> Mixture:
        activity = compute_activity(front.counts(mixture.read_signal(front.stft.rate)))
        first, second = (talkers[index].name for index in np.resize(np.argsort(-activity), 2))
        return mixture._replace(
            first=mixture.first._replace(group=first), second=mixture.second._replace(group=second)
        )

    matched = stage.context.parallel_map(match_mixture, load_mixtures(mixtures), "matching groups")
    info = mixtures.info | {"notes": [*mixtures.info["notes"], NOTE]}
    stage.save(serialise_mixtures(list(matched)), info=info)
