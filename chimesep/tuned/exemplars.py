"""A speaker's training frames, stored as exemplars for refining a separation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from chimesep import settings
from chimesep.dsp.masks import apply_consistent_wiener_filter
from chimesep.dsp.stft import Stft
from chimesep.messages import InputError
from chimesep.models.model import ArtefactContent, Model
from chimesep.models.traits import EXEMPLARS, RATE, get_framing_traits, make_stft
from chimesep.models.validation import iterate_signals, restore_mono_shape
from chimesep.nfhmm.plca import scale_to_counts
from chimesep.settings import DEFAULTS
from chimesep.store.artefact import Artefact
from chimesep.tuned import refinement

HOPS_PER_FRAME = 6


@dataclass(frozen=True)
class Exemplars(Model):
    """All magnitude spectra of one speaker, with their projections for nearest-neighbour search.

    Signals have shape (samples,) or (samples, channels).
    """

    kind = "exemplars"
    name: str
    frames: np.ndarray  # (frames, bins up to top_hz), in temporal order
    axes: np.ndarray  # (bins, rank): the principal axes of the frames
    projections: np.ndarray  # (frames, rank)
    stft: Stft
    top_hz: float

    @classmethod
    def fit(
        cls,
        name: str,
        signals: Iterable[np.ndarray],
        rate: int,
        options: settings.Exemplars = DEFAULTS.exemplars,
    ) -> Self:
        """Collect the frames of clean speech `signals`, whose sample rate is `rate` Hz."""
        stft = Stft(rate, options.frame_ms, options.frame_ms / HOPS_PER_FRAME)
        bin_count = int(np.sum(stft.frequencies <= options.top_hz))
        counts = [
            scale_to_counts(stft.compute_mean_magnitudes(signal)[:, :bin_count], bin_count)
            for signal in iterate_signals(signals)
        ]
        frames = np.concatenate(counts, dtype=np.float16)
        axes = refinement.compute_principal_axes(frames)
        projections = refinement.project_frames(frames, axes)
        return cls(name, frames, axes, projections, stft, options.top_hz)

    def refine_estimates(
        self, signals: Sequence[np.ndarray], other: Self, options: settings.Refine = DEFAULTS.refine
    ) -> list[np.ndarray]:
        """Improve the separated `signals` of this speaker and `other`. Their sum is preserved."""
        estimates = list(iterate_signals(signals))
        shapes = [estimate.shape for estimate in estimates]
        if len(shapes) != 2 or shapes[0] != shapes[1]:
            raise InputError(f"signals must be two arrays of equal shape, got the shapes {shapes}")
        mixture = estimates[0] + estimates[1]
        magnitudes = np.stack(
            [self.stft.compute_mean_magnitudes(signal) for signal in (mixture, *estimates)]
        )
        magnitudes /= magnitudes.mean() or 1
        low_band = magnitudes[..., : self.frames.shape[1]]  # Above top_hz, nothing is refined.
        low_band[1:] = refinement.refine_estimates(
            low_band[0], low_band[1:], [self._index, other._index], options
        )
        refined = apply_consistent_wiener_filter(self.stft, mixture, *magnitudes[1:])
        return restore_mono_shape(refined, signals[0])

    @cached_property
    def _index(self) -> refinement.ExemplarIndex:
        return refinement.ExemplarIndex(self.frames, self.axes, self.projections)

    def to_artefact(self) -> ArtefactContent:
        return ArtefactContent(
            arrays={"frames": self.frames, "axes": self.axes, "sketches": self.projections},
            traits={
                RATE: self.stft.rate,
                EXEMPLARS: {**get_framing_traits(self.stft), "top_hz": self.top_hz},
            },
            info={"speaker": self.name},
        )

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        return cls(
            name=artefact.info["speaker"],
            frames=artefact["frames"],
            axes=artefact["axes"],
            projections=artefact["sketches"],
            stft=make_stft(artefact.traits, EXEMPLARS),
            top_hz=artefact.traits[EXEMPLARS]["top_hz"],
        )
