"""Short-time objective intelligibility, STOI (Taal, Hendriks, Heusdens and Jensen, 2011).

This implementation exists for speed. The tests compare it with pystoi.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from chimesep.dsp.levels import compute_rms
from chimesep.store.audio import resample

SAMPLE_RATE = 10_000
FRAME_LENGTH = 256
HOP_LENGTH = 128
FFT_SIZE = 512
FRAMES_PER_SEGMENT = 30  # over which two envelopes are correlated
SPEECH_RANGE_DB = 40  # a frame this far below the reference's loudest frame is silent
CLIPPING_FACTOR = 1 + 10 ** (15 / 20)  # equation 3: the signal-to-distortion ratio is >= -15 dB
EPSILON = 1e-12

_WINDOW = np.hanning(FRAME_LENGTH + 2)[1:-1].astype(np.float32)
# The edges of fifteen one-third octave bands. The first band is centred on 150 Hz.
_BAND_EDGES_HZ = 150 * 2 ** ((np.arange(16) - 0.5) / 3)
_BAND_EDGE_BINS = np.rint(_BAND_EDGES_HZ * FFT_SIZE / SAMPLE_RATE).astype(int)


def compute_stoi(reference: np.ndarray, estimates: np.ndarray, rate: int) -> np.ndarray:
    """Return the STOI, from about 0 to 1, of each of the (estimates, samples) at `rate` Hz.

    The values are NaN if the (samples,) reference has less than 0.4 s of speech.
    """
    signals = np.array([x / (compute_rms(x) or 1) for x in (reference, *estimates)], np.float32)
    signals = resample(signals.T, rate, SAMPLE_RATE).T
    if signals.shape[1] <= FRAME_LENGTH:
        return np.full(len(estimates), np.nan)
    envelopes = _compute_band_envelopes(_remove_silent_frames(signals))
    if envelopes.shape[2] < FRAMES_PER_SEGMENT:
        return np.full(len(estimates), np.nan)

    # Each signal becomes (bands, segments, frames).
    clean, *degraded_signals = sliding_window_view(envelopes, FRAMES_PER_SEGMENT, axis=2)
    clean_energies = _sum_products(clean, clean)
    clipping_limit = CLIPPING_FACTOR * clean
    clean_centred = _subtract_mean(clean)
    centred_energies = _sum_products(clean_centred, clean_centred)

    def compute_mean_correlation(degraded: np.ndarray) -> float:
        gains = np.sqrt(clean_energies / (_sum_products(degraded, degraded) + EPSILON))
        centred = _subtract_mean(np.minimum(gains[..., None] * degraded, clipping_limit))
        norms = np.sqrt(centred_energies * _sum_products(centred, centred))
        return np.mean(_sum_products(clean_centred, centred) / (norms + EPSILON))

    return np.array(list(map(compute_mean_correlation, degraded_signals)))


def _subtract_mean(segments: np.ndarray) -> np.ndarray:
    return segments - segments @ np.full((FRAMES_PER_SEGMENT, 1), 1 / FRAMES_PER_SEGMENT)


def _split_frames(signals: np.ndarray) -> np.ndarray:
    return sliding_window_view(signals, FRAME_LENGTH, axis=1)[:, :-1:HOP_LENGTH] * _WINDOW


def _remove_silent_frames(signals: np.ndarray) -> np.ndarray:
    """Overlap-add the frames in which the reference, signals[0], is not silent."""
    frames = _split_frames(signals)
    energies = _sum_products(frames[0], frames[0])
    speech_frames = frames[:, energies >= energies.max() * 10 ** (-SPEECH_RANGE_DB / 10)]
    output = np.zeros((len(signals), speech_frames.shape[1] + 1, HOP_LENGTH), np.float32)
    output[:, :-1] += speech_frames[..., :HOP_LENGTH]
    output[:, 1:] += speech_frames[..., HOP_LENGTH:]
    return output.reshape(len(signals), -1)


def _compute_band_envelopes(signals: np.ndarray) -> np.ndarray:
    """Return the (signals, bands, frames) one-third octave magnitudes of equation 1."""
    power = np.abs(fft.rfft(_split_frames(signals), FFT_SIZE)[..., : _BAND_EDGE_BINS[-1]]) ** 2
    band_power = np.add.reduceat(power, _BAND_EDGE_BINS[:-1], axis=2)
    return np.sqrt(band_power).swapaxes(1, 2).astype(float, "C")


def _sum_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)
