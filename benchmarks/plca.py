"""Benchmark PLCA against scikit-learn's KL-NMF, from the same initial values to the same cost."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

from benchmarks.common import measure_mean_seconds, print_timing
from chimesep.models.front_end import FrontEnd
from chimesep.nfhmm import plca
from chimesep.nmf.problem import compute_kl_divergence
from chimesep.pipeline.inputs import load_utterances
from chimesep.store.artefact import Artefact
from chimesep.store.audio import read_audio

COMPONENTS = 100
ITERATIONS = 60


def main(cache: Path) -> None:
    model = Artefact(next((cache / "models/nhmm").glob("*.npz")))
    front_end = FrontEnd.from_traits(model.traits)
    utterances = load_utterances(Artefact(cache / "ssc/corpus/train.npz"))
    clips = [
        utterance.clip for utterance in utterances if utterance.speaker == model.info["speaker"]
    ]
    counts = np.concatenate(
        [front_end.counts(read_audio(clip, front_end.stft.rate)) for clip in clips]
    )
    totals = counts.sum(axis=1, keepdims=True)
    initial_dictionary = plca.init_random_dictionary(counts, COMPONENTS, np.random.default_rng(0))
    initial_weights = plca.init_uniform_weights(len(counts), COMPONENTS)

    def run_scikit_learn(iterations: int) -> np.ndarray:
        nmf = NMF(COMPONENTS, init="custom", solver="mu", beta_loss=1, tol=0, max_iter=iterations)
        weights = nmf.fit_transform(counts, W=totals * initial_weights, H=initial_dictionary.copy())
        return weights @ nmf.components_

    def run_plca(iterations: int) -> np.ndarray:
        weights, dictionary = plca.factorise_counts(
            counts, initial_dictionary, iterations=iterations
        )
        return totals * weights @ dictionary

    warnings.simplefilter("ignore", ConvergenceWarning)
    (estimate,), reference_seconds = measure_mean_seconds(run_scikit_learn, [ITERATIONS])
    reference_cost = compute_kl_divergence(counts, estimate + plca.MIN_PROBABILITY)
    for iterations in range(44, 2 * ITERATIONS):
        (estimate,), seconds = measure_mean_seconds(run_plca, [iterations])
        if (
            cost := compute_kl_divergence(counts, estimate + plca.MIN_PROBABILITY)
        ) <= reference_cost:
            break
    print_timing(
        f"PLCA, {len(counts)} frames, {iterations} iterations", seconds, note=f"cost {cost:.0f}"
    )
    print_timing(
        f"scikit-learn, {ITERATIONS} iterations",
        reference_seconds,
        seconds,
        f"cost {reference_cost:.0f}",
    )
