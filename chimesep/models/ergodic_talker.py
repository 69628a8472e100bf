"""An ergodic N-HMM of one speaker, which is trained on untranscribed speech."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from chimesep.corpus.manifest import make_rng
from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.dsp.stft import Stft
from chimesep.models.front_end import FrontEnd
from chimesep.models.model import ArtefactContent, Model
from chimesep.models.validation import iterate_signals
from chimesep.nfhmm.ergodic import ErgodicNhmm, train_ergodic_nhmm
from chimesep.nfhmm.plca import normalise_distributions
from chimesep.store.artefact import Artefact

FRONT_END = FrontEnd(Stft(16000, 64, 16), count=30.0)  # the bundled models use the same one
UNKNOWN_SPEAKER = "(unknown)"  # the label of a speaker who has no model
STATES_PER_SQRT_MINUTE = 50
MAX_STATES = 120
COMPONENTS_PER_STATE = 8
EM_ITERATIONS = 14


@dataclass(frozen=True)
class ErgodicTalker(Model):
    """An N-HMM in which any state may follow any other, so it needs no vocabulary or grammar.

    >>> speech = np.random.default_rng(0).normal(size=(80000, 1))
    >>> ErgodicTalker.fit("ann", [speech]).nhmm.dictionaries.shape
    (14, 8, 513)
    """

    kind = "ergodic-nhmm"
    name: str
    nhmm: ErgodicNhmm
    front: FrontEnd

    @classmethod
    def fit(cls, name: str, signals: Sequence[np.ndarray]) -> Self:
        """Train on clean speech at 16 kHz. Each signal has shape (samples,) or (samples, channels).

        The number of states is clip(50 sqrt(minutes of speech), 2, 120).
        """
        counts = np.concatenate([FRONT_END.counts(signal) for signal in iterate_signals(signals)])
        minutes = len(counts) * FRONT_END.stft.hop_seconds / 60
        nhmm = train_ergodic_nhmm(
            counts,
            state_count=int(np.clip(STATES_PER_SQRT_MINUTE * np.sqrt(minutes), 2, MAX_STATES)),
            component_count=COMPONENTS_PER_STATE,
            iterations=EM_ITERATIONS,
            rng=make_rng(name),
        )
        return cls(name, nhmm, FRONT_END)

    def convert_front_end(self, front: FrontEnd) -> Self:
        """Return this model with its dictionaries linearly interpolated to the bins of `front`.

        A `Separator` needs this conversion to combine the model with the talkers of a corpus.
        """
        if front == self.front:
            return self
        filters = make_triangular_filters(front.stft.frequencies, self.front.stft.frequencies)
        dictionaries = normalise_distributions(self.nhmm.dictionaries @ filters.astype(np.float32))
        return type(self)(self.name, self.nhmm._replace(dictionaries=dictionaries), front)

    def to_artefact(self) -> ArtefactContent:
        # The smallest probabilities would underflow in float16, but their square roots do not.
        roots = np.sqrt(self.nhmm.dictionaries).astype(np.float16)
        arrays = {"dictionary_roots": roots, "transitions": self.nhmm.transitions}
        return ArtefactContent(arrays=arrays, traits=self.front.traits, info={"speaker": self.name})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        dictionaries = normalise_distributions(artefact["dictionary_roots"].astype(np.float32) ** 2)
        nhmm = ErgodicNhmm(dictionaries, artefact["transitions"])
        return cls(artefact.info["speaker"], nhmm, FrontEnd.from_traits(artefact.traits))
