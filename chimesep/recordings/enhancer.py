"""Synthesis of an enhanced chunk at the recording's sample rate."""

import numpy as np

from chimesep.neural.mask_network import STFT
from chimesep.recordings.chunks import Chunk
from chimesep.recordings.high_band import filter_residual
from chimesep.store.audio import resample


def synthesise_core(chunk: Chunk, enhanced: np.ndarray, strength: float) -> np.ndarray:
    """Return the (samples, channels) core, at the recording's rate and full bandwidth.

    `enhanced` is the speech estimate for `chunk.spectra`. Its gain is raised to the power
    `strength`. The DC offset and digital silence are unchanged.
    """
    sample_count = len(chunk.signal)
    gains = np.minimum(np.abs(enhanced) / (np.abs(chunk.spectra) + 1e-30), 1)
    if strength != 1:
        phase_correction = enhanced - gains * chunk.spectra
        correction_weight = min(strength, 1) * gains ** max(strength - 1, 0)
        enhanced = gains**strength * chunk.spectra + correction_weight * phase_correction
    speech = chunk.restore_signal(STFT.invert(enhanced, sample_count), STFT.rate)
    if chunk.rate != STFT.rate:
        restored = resample(chunk.signal, STFT.rate, chunk.rate)[: len(chunk.centred)]
        for channel, residual in enumerate((chunk.centred - restored).T):
            magnitudes = np.abs(chunk.spectra[:, channel])
            filtered = filter_residual(
                residual, chunk.rate, magnitudes, gains[:, channel], strength
            )
            speech[:, channel] += filtered[chunk.core]
    offsets = chunk.original[chunk.core] - chunk.centred[chunk.core]
    return np.where(chunk.is_silent[chunk.core], 0, speech) + offsets
