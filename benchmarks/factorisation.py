"""Benchmark the default solver against equation 9 and torchnmf, at the paper's problem size."""

from pathlib import Path

import numpy as np
import torch
from torchnmf.nmf import NMFD

from benchmarks.common import (
    NmfInput,
    build_paper_size_problem,
    compute_costs,
    format_cost_difference,
    measure_mean_seconds,
    print_timing,
)
from chimesep import Factoriser

UTTERANCE_COUNT = 2
ITERATIONS = 300


def main(cache: Path) -> None:
    atoms, speakers, utterances = build_paper_size_problem(cache, UTTERANCE_COUNT)
    default_solver = Factoriser(atoms, groups=speakers)
    multiplicative_solver = Factoriser(
        atoms, groups=speakers, solver="multiplicative", iterations=ITERATIONS
    )
    torch.set_num_threads(1)

    def run_torchnmf(utterance: NmfInput) -> np.ndarray:
        """Run equation 9 with one L1 weight. torchnmf has no group penalty, so it does less."""
        torch.set_flush_denormal(True)
        spectrogram, noise = utterance
        dictionary = np.concatenate([atoms, noise])
        initial = torch.ones(1, len(dictionary), len(spectrogram) - dictionary.shape[1] + 1)
        model = NMFD(
            W=torch.tensor(dictionary.transpose(2, 0, 1).copy()), H=initial, trainable_W=False
        )
        weight = 0.1 * float(dictionary.sum(axis=(1, 2)).mean())
        observed = torch.tensor(spectrogram.T.copy())[None]
        model.fit(observed, beta=1, tol=-np.inf, max_iter=ITERATIONS, alpha=weight, l1_ratio=1)
        return model.H.detach().numpy()[0].T

    default_solver(*utterances[0])  # Compile the kernels.
    results, default_seconds = measure_mean_seconds(
        lambda utterance: default_solver(*utterance), 20 * utterances
    )
    default_costs = compute_costs(default_solver, utterances, results[:UTTERANCE_COUNT])
    print_timing("default solver, per utterance", default_seconds)
    results, multiplicative_seconds = measure_mean_seconds(
        lambda utterance: multiplicative_solver(*utterance), utterances
    )
    note = format_cost_difference(default_costs, compute_costs(default_solver, utterances, results))
    print_timing("equation 9", multiplicative_seconds, default_seconds, note)
    results, seconds = measure_mean_seconds(run_torchnmf, utterances)
    note = format_cost_difference(default_costs, compute_costs(default_solver, utterances, results))
    print_timing("torchnmf", seconds, default_seconds, note)

    square = np.ones((2000, 2000), np.float32)
    _, seconds = measure_mean_seconds(lambda matrix: (matrix @ matrix).sum(), 6 * [square])
    activation_count = np.mean([result.size for result in results])
    flops = 4 * ITERATIONS * activation_count * atoms[0].size / multiplicative_seconds
    print(f"equation 9: {flops / 1e9:.0f} GFLOP/s; matrix product: {16 / seconds:.0f} GFLOP/s")
