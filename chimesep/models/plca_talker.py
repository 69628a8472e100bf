"""The baseline of the second paper: probabilistic latent component analysis (PLCA)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from chimesep.corpus.manifest import make_rng
from chimesep.dsp.levels import convert_to_signal
from chimesep.dsp.masks import apply_ratio_masks
from chimesep.models.front_end import FrontEnd
from chimesep.models.model import ArtefactContent, Model
from chimesep.models.validation import check_spectrogram, restore_mono_shape
from chimesep.nfhmm import plca
from chimesep.settings import DEFAULTS, Plca
from chimesep.store.artefact import Artefact

PAPER_COMPONENT_COUNT = 100
FRAMES_PER_COMPONENT = 300  # for speed, the training frames are subsampled towards this ratio


@dataclass(frozen=True)
class PlcaTalker(Model):
    """One dictionary of spectral components for all speech of a speaker, with no HMM states.

    >>> front, noise = FrontEnd.at(8000), np.random.randn(8000, 1)
    >>> ann, bob = (PlcaTalker.fit(name, front.counts(noise), front=front) for name in "ab")
    >>> np.shape(ann.separate(noise, bob))
    (2, 8000, 1)
    """

    kind = "plca"
    name: str
    dictionary: np.ndarray  # (components, bins)
    front: FrontEnd

    @classmethod
    def fit(
        cls, name: str, counts: np.ndarray, *, front: FrontEnd, options: Plca = DEFAULTS.plca
    ) -> Self:
        """Train on the (frames, bins) `counts` of all speech of the speaker.

        If `options.components` is "auto", the dictionary has the paper's 100 components.
        `select_component_count` returns options with a tuned number.
        """
        check_spectrogram(counts, front.bin_count, "counts")
        is_auto = options.components == "auto"
        component_count = PAPER_COMPONENT_COUNT if is_auto else int(options.components)
        stride = max(len(counts) // (FRAMES_PER_COMPONENT * component_count), 1)
        counts = counts[::stride]
        initial_dictionary = plca.init_random_dictionary(counts, component_count, make_rng(name))
        _, dictionary = plca.factorise_counts(
            counts, initial_dictionary, iterations=options.iterations
        )
        return cls(name, dictionary, front)

    def separate(
        self, signal: np.ndarray, other: Self, options: Plca = DEFAULTS.plca
    ) -> list[np.ndarray]:
        """Return the signals of this talker and of `other` in the mixture `signal`.

        Both have the shape of `signal`, which is (samples,) or (samples, channels).
        """
        mixture = convert_to_signal(signal)
        counts = self.front.counts(mixture)
        estimates = plca.separate_mixture(
            counts, self.dictionary, other.dictionary, iterations=options.iterations
        )
        return restore_mono_shape(apply_ratio_masks(self.front.stft, mixture, *estimates), signal)

    def to_artefact(self) -> ArtefactContent:
        arrays = {"dictionary": self.dictionary}
        return ArtefactContent(arrays=arrays, traits=self.front.traits, info={"speaker": self.name})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        front = FrontEnd.from_traits(artefact.traits)
        return cls(artefact.info["speaker"], artefact["dictionary"], front)
