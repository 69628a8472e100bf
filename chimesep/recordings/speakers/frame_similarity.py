"""Speaker similarity from spectral frames, which keep the harmonics that cepstra discard."""

from typing import NamedTuple, Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from chimesep.dsp.pooling import pool_upper_bins
from chimesep.models.ergodic_talker import FRONT_END
from chimesep.nfhmm.plca import normalise_distributions

# A bin is 16 Hz wide.
FIRST_BIN = 4
PITCH_BIN_COUNT = 60
ENVELOPE_BIN_COUNT = 15
MIN_RELATIVE_LEVEL = 0.3  # of a reference frame, relative to the speaker's mean level
MAX_REFERENCE_FRAMES = 4000
KERNEL_CONCENTRATION = 20  # of the von Mises-Fisher kernel that compares harmonics
# These convert the two similarities to log odds per second.
SHAPE_WEIGHT = 8
PITCH_WEIGHT = 20


class SpectralFrames(NamedTuple):
    """Features of every second frame. Rows of `shapes` and `harmonics` have unit L2 norm."""

    shapes: np.ndarray  # (frames, bins): the square root of the normalised spectrum
    harmonics: np.ndarray  # (frames, PITCH_BIN_COUNT): log spectrum below 1 kHz minus its envelope
    levels: np.ndarray  # (frames,)

    @classmethod
    def from_signal(cls, signal: np.ndarray) -> Self:
        """Compute the features of a (samples, channels) signal at 16 kHz."""
        counts = pool_upper_bins(FRONT_END.counts(signal)[::2])[:, FIRST_BIN:] + np.float32(1e-9)
        low_band = normalise_distributions(counts[:, :PITCH_BIN_COUNT])
        log_spectra = np.log(PITCH_BIN_COUNT * low_band + 0.02)
        fine_structure = log_spectra - uniform_filter1d(log_spectra, ENVELOPE_BIN_COUNT, axis=1)
        harmonics = fine_structure / (np.linalg.norm(fine_structure, axis=1, keepdims=True) + 1e-9)
        return cls(np.sqrt(normalise_distributions(counts)), harmonics, counts.sum(axis=1))

    def select_reference_frames(self) -> Self:
        """Return at most MAX_REFERENCE_FRAMES evenly spaced frames, without the quiet frames."""
        loud_frames = np.flatnonzero(self.levels > MIN_RELATIVE_LEVEL * self.levels.mean())
        stride = -(-len(loud_frames) // MAX_REFERENCE_FRAMES)
        return type(self)(*(field[loud_frames[::stride]] for field in self))

    def compute_similarity(self, reference: Self) -> float:
        """Return log odds per second, up to a constant that is the same for all references.

        Shapes are scored by their nearest neighbour, and harmonics by a kernel density estimate.
        """
        shape_scores = -np.log(1.001 - (self.shapes @ reference.shapes.T).max(axis=1))
        kernels = np.exp(KERNEL_CONCENTRATION * (self.harmonics @ reference.harmonics.T - 1))
        pitch_scores = np.log(kernels.mean(axis=1)) / KERNEL_CONCENTRATION
        scores = SHAPE_WEIGHT * shape_scores + PITCH_WEIGHT * pitch_scores
        return float(np.average(scores, weights=np.sqrt(self.levels)))
