"""Timing helpers, and an NMF problem of the first paper's size built from the demo's speech."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from chimesep.models.bases import Bases
from chimesep.nmf.bases import normalise_atoms
from chimesep.runner.workers import RunContext
from chimesep.store.artefact import Artefact
from chimesep.store.config import load_settings

SPEAKER_COUNT = 34
CONTEXT = RunContext(load_settings(), jobs=2)

type NmfInput = tuple[np.ndarray, np.ndarray]  # a spectrogram and its noise atoms


def measure_mean_seconds(
    function: Callable[[Any], Any], items: Sequence[Any]
) -> tuple[list[Any], float]:
    """Return the results, and the mean seconds per item with two workers running in parallel."""

    def time_call(item: Any) -> tuple[Any, float]:
        start_time = time.perf_counter()
        return function(item), time.perf_counter() - start_time

    results, seconds = zip(*CONTEXT.parallel_map(time_call, items, "timing"), strict=True)
    return list(results), float(np.mean(seconds))


def print_timing(
    name: str, seconds: float, baseline_seconds: float | None = None, note: str = ""
) -> None:
    ratio = f"{seconds / baseline_seconds:7.1f} x" if baseline_seconds else ""
    print(f"{name:<46}{seconds:9.3f} s {ratio:>10}  {note}", flush=True)


def build_paper_size_problem(
    cache: Path, count: int
) -> tuple[np.ndarray, np.ndarray, list[NmfInput]]:
    """Return 8,500 atoms, their speaker indices, and `count` noisy utterances.

    The demo's four speakers come first. The other 30 are made by random frequency warping and
    random spectral gains.
    """
    bases = Bases.load(cache / "models/bases.npz")
    rng = np.random.default_rng(0)
    dictionaries = np.split(bases.atoms, len(bases.speakers))
    bands = np.arange(bases.atoms.shape[2])
    while len(dictionaries) < SPEAKER_COUNT:
        band_shift, log_gain = (np.interp(bands, bands[::8], rng.normal(size=5)) for _ in range(2))
        warp = np.maximum(1 - np.abs(bands[:, None] - np.clip(bands + band_shift, 0, bands[-1])), 0)
        dictionary = (
            dictionaries[len(dictionaries) % len(bases.speakers)] @ warp * np.exp(0.3 * log_gain)
        )
        dictionaries.append(normalise_atoms(dictionary.astype(np.float32)))
    records = Artefact(cache / "chime/test/features.npz").read_records()
    selected_records = [records[row] for row in rng.permutation(len(records))[:count]]
    utterances = [
        (
            record["mel"] * bases.band_gains,
            bases.noise_atoms(record["context"], record["context_starts"]),
        )
        for record in selected_records
    ]
    speakers = np.repeat(np.arange(SPEAKER_COUNT), bases.state_count)
    return np.concatenate(dictionaries), speakers, utterances


def compute_costs(
    factoriser: Any, utterances: Sequence[NmfInput], results: Sequence[Any]
) -> np.ndarray:
    pairs = zip(utterances, results, strict=True)
    return np.array([factoriser.cost(y, activations, noise) for (y, noise), activations in pairs])


def format_cost_difference(default_costs: np.ndarray, reference_costs: np.ndarray) -> str:
    relative = default_costs / reference_costs - 1
    return f"default solver's cost {relative.min():+.2%} to {relative.max():+.2%}"
