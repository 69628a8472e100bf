"""Benchmark the default solver against equation 9, for other problem sizes and input levels."""

from pathlib import Path

import numpy as np

from benchmarks.common import (
    NmfInput,
    build_paper_size_problem,
    compute_costs,
    format_cost_difference,
    measure_mean_seconds,
    print_timing,
)
from chimesep import Factoriser


def main(cache: Path) -> None:
    atoms, speakers, utterances = build_paper_size_problem(cache, 16)
    selected = utterances[4:10]
    all_noise_atoms = np.concatenate([noise for _, noise in utterances[6:]])

    def compare_solvers(
        name: str, speaker_count: int, problems: list[NmfInput], group_weight: float
    ) -> None:
        is_used = speakers < speaker_count
        default_solver, multiplicative_solver = (
            Factoriser(
                atoms[is_used], groups=speakers[is_used], group_weight=group_weight, solver=solver
            )
            for solver in ("active-set", "multiplicative")
        )
        default_solver(*problems[0])
        default_results, default_seconds = measure_mean_seconds(
            lambda problem: default_solver(*problem), problems
        )
        multiplicative_results, seconds = measure_mean_seconds(
            lambda problem: multiplicative_solver(*problem), problems
        )
        default_costs = compute_costs(default_solver, problems, default_results)
        note = format_cost_difference(
            default_costs, compute_costs(default_solver, problems, multiplicative_results)
        )
        print_timing(f"equation 9, {name}", seconds, default_seconds, note)

    compare_solvers("34 speakers, no group weight", 34, selected[:2], 0)
    compare_solvers(
        "34 speakers, 2,500 noise atoms", 34, [(y, all_noise_atoms) for y, _ in selected[:2]], 0.1
    )
    compare_solvers("1 speaker", 1, selected, 0)
    compare_solvers("1 speaker, no noise atoms", 1, [(y, noise[:0]) for y, noise in selected], 0)
    compare_solvers(
        "1 speaker, 120 dB quieter", 1, [(1e-6 * y, noise) for y, noise in selected], 0.1
    )
    compare_solvers("1 speaker, 120 dB louder", 1, [(1e6 * y, noise) for y, noise in selected], 0.1)
