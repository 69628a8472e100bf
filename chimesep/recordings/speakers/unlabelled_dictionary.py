"""Speech atoms without state labels, usable with any vocabulary and any mel front end."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.dsp.mel import MelBank
from chimesep.dsp.stft import Stft
from chimesep.nmf.bases import build_clustered_atoms, compute_band_gains

# The first paper's front end and atom length in frames. Stored atoms depend on both.
MEL = MelBank(Stft(16000, 25, 10), 40)
SPAN = 25


class UnlabelledDictionary(NamedTuple):
    """Quantised atoms of shape (atoms, SPAN, bands), on the bands of MEL, without band gains."""

    codes: np.ndarray  # uint8: round(255 * cbrt(value / the atom's maximum))

    @classmethod
    def fit(cls, signals: Sequence[np.ndarray], max_atoms: int, rng: np.random.Generator) -> Self:
        """Cluster windows of clean speech, each signal (samples,) at 16 kHz."""
        spectrograms = [MEL(signal[:, None]) for signal in signals]
        gains = compute_band_gains(spectrograms)
        gains = np.minimum(gains, 10 * np.median(gains))  # do not amplify an empty band
        frames = np.concatenate(spectrograms) * gains
        atoms = build_clustered_atoms(frames, count=max_atoms, span=SPAN, rng=rng) / gains
        peaks = atoms.max(axis=(1, 2), keepdims=True)
        return cls(np.round(255 * np.cbrt(atoms / peaks)).astype(np.uint8))

    def convert_atoms(self, mel: MelBank, span: int) -> np.ndarray:
        """Return (atoms, span, bands) for `mel`, by nearest frame and linear band interpolation."""
        offsets = (np.arange(span) - span // 2) * mel.stft.hop_seconds / MEL.stft.hop_seconds
        codes = self.codes.take(np.round(offsets).astype(int) + SPAN // 2, axis=1, mode="clip")
        centres = _compute_centre_frequencies(mel)
        weights = make_triangular_filters(centres, _compute_centre_frequencies(MEL))
        # Zero the bands above the stored Nyquist frequency, and correct for the filters' areas.
        weights *= (centres < MEL.stft.rate / 2) * mel.matrix.sum(1) / MEL.matrix.sum(1)[:, None]
        return (codes / np.float32(255)) ** 3 @ weights.astype(np.float32)


def _compute_centre_frequencies(mel: MelBank) -> np.ndarray:
    return mel.matrix @ mel.stft.frequencies / (mel.matrix.sum(1) + 1e-9)
