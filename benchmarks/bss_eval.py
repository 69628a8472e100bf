"""Benchmark BSS-Eval against mir_eval, on the demo's separated mixtures."""

import warnings
from pathlib import Path

import numpy as np
from mir_eval.separation import bss_eval_sources

from benchmarks.common import measure_mean_seconds, print_timing
from chimesep.corpus.mixing import load_mixtures
from chimesep.models.traits import RATE
from chimesep.scoring.bss_eval import compute_bss_eval
from chimesep.store.artefact import Artefact


def main(cache: Path) -> None:
    mixtures = Artefact(cache / "ssc/test/mixtures.npz")
    sources = [mixture.read_sources(mixtures.traits[RATE]) for mixture in load_mixtures(mixtures)]
    estimates = Artefact(cache / "ssc/test/separated-nfhmm.npz").read_ragged("signals")
    pairs = list(zip(sources, estimates, strict=True))

    def run_mir_eval(pair: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        ratios = bss_eval_sources(*(signals.T.astype(float) for signals in pair), False)[:3]
        return np.mean(ratios, axis=1)

    warnings.simplefilter("ignore", FutureWarning)
    compute_bss_eval(*pairs[0], permute=False)  # Compile the kernels.
    ratios, seconds = measure_mean_seconds(
        lambda pair: compute_bss_eval(*pair, permute=False), pairs
    )
    reference_ratios, reference_seconds = measure_mean_seconds(run_mir_eval, pairs)
    print_timing("BSS-Eval, per mixture", seconds)
    difference = np.abs(np.subtract(ratios, reference_ratios)).max()
    print_timing("mir_eval", reference_seconds, seconds, f"maximum difference {difference:.0e} dB")
