"""Pretrained models that ship with the package."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from chimesep.models.model import ArtefactContent, Model
from chimesep.store.artefact import Arrays, Artefact
lazy from chimesep.models.ergodic_talker import ErgodicTalker

BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")


@cache
def load_universal_talker() -> ErgodicTalker:
    """Return the speaker-independent N-HMM, which models any speaker who is not enrolled."""
    return ErgodicTalker.load(BUNDLED_DIRECTORY / "stranger.npz")


class BundledModel(Model):
    """A model class that has one pretrained instance, stored as `bundled/<kind>.npz`."""

    @classmethod
    @cache
    def bundled(cls) -> Self:
        """Return the pretrained instance. The file is read only once."""
        return cls.load(BUNDLED_DIRECTORY / f"{cls.kind}.npz")


@dataclass(frozen=True)
class BundledNetwork(BundledModel):
    """The weights of a convolutional network, stored as float16 and evaluated as float32."""

    weights: Arrays

    def to_artefact(self) -> ArtefactContent:
        arrays = {name: array.astype(np.float16) for name, array in self.weights.items()}
        return ArtefactContent(arrays=arrays, traits={}, info={})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        return cls(
            {name: array.astype(np.float32) for name, array in artefact.read_arrays().items()}
        )
