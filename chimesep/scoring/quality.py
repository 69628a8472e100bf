"""Objective measures of enhanced speech against the clean speech: SI-SDR, STOI and PESQ."""

import math
from importlib.util import find_spec

import numpy as np
lazy import pesq  # an optional dependency

from chimesep.dsp.levels import compute_rms
from chimesep.scoring.metrics import compute_si_sdr
from chimesep.scoring.stoi import compute_stoi
from chimesep.store.audio import resample

# The library overflows its arrays at 50 utterances. An utterance and its pause last over 0.38 s.
MAX_PESQ_SECONDS = 18


def list_available_metrics() -> list[str]:
    """Return the names of the metrics. PESQ is included only if its package is installed."""
    return ["si-sdr", "stoi", "pesq"] if find_spec("pesq") else ["si-sdr", "stoi"]


def compute_metric(
    name: str, reference: np.ndarray, estimates: np.ndarray, rate: int
) -> np.ndarray:
    """Return the metric of each of the (estimates, samples) at `rate` Hz. It is scale-invariant.

    The values are NaN if the (samples,) reference is too short for the metric.
    """
    if name == "stoi":
        return compute_stoi(reference, estimates, rate)
    if name == "pesq":
        return np.array([compute_pesq(reference, estimate, rate) for estimate in estimates])
    return np.array([compute_si_sdr(reference, estimate) for estimate in estimates])


def compute_pesq(reference: np.ndarray, estimate: np.ndarray, rate: int) -> float:
    """Return PESQ, from 1 to about 4.6.

    It is wide-band (ITU-T P.862.2) if `rate` is at least 16 kHz, and otherwise narrow-band (P.862).
    A signal over MAX_PESQ_SECONDS is split into equal segments. Their scores are weighted by the
    reference's RMS, so that a segment without speech does not count.
    """
    segment_count = math.ceil(len(reference) / (MAX_PESQ_SECONDS * rate))
    segments = [np.array_split(signal, segment_count) for signal in (reference, estimate)]
    scores, weights = [], []
    for reference_segment, estimate_segment in zip(*segments, strict=True):
        if weight := compute_rms(reference_segment):
            score = _compute_segment_pesq(reference_segment, estimate_segment, rate)
            if not math.isnan(score):
                scores.append(score)
                weights.append(weight)
    return float(np.average(scores, weights=weights)) if scores else math.nan


def _compute_segment_pesq(reference: np.ndarray, estimate: np.ndarray, rate: int) -> float:
    pesq_rate, mode = (16000, "wb") if rate >= 16000 else (8000, "nb")
    if not estimate.any():  # PESQ is undefined for silence, so score it as white noise
        estimate = np.random.default_rng(0).normal(0, reference.std(), len(reference))
    signals = (resample(signal, rate, pesq_rate) for signal in (reference, estimate))
    try:
        return pesq.pesq(pesq_rate, *signals, mode)
    except pesq.BufferTooShortError, pesq.NoUtterancesError:
        return math.nan
