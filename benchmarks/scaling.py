"""Benchmark start-up time, and scaling with worker count, utterance count and utterance length."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import build_paper_size_problem, print_timing
from chimesep import Factoriser, Talker
from chimesep.corpus.mixing import load_mixtures
from chimesep.nfhmm.separation import separate_mixture
from chimesep.store.artefact import Artefact, pack_records, write_artefact
from chimesep.store.model_directory import open_speaker_models


def main(cache: Path) -> None:
    atoms, speakers, utterances = build_paper_size_problem(cache, 10)
    with tempfile.TemporaryDirectory() as directory:
        _benchmark_commands(cache, Path(directory), atoms)

    factorise = Factoriser(atoms, groups=speakers)
    spectrogram, noise = utterances[0]
    _benchmark_input_length(
        "factorising",
        lambda length_factor: factorise(np.tile(spectrogram, (length_factor, 1)), noise),
    )

    mixture = load_mixtures(Artefact(cache / "ssc/test/mixtures.npz"))[0]
    models = [*open_speaker_models(cache / "models", mixture.speakers, "nhmm").values()]
    front_end = Talker.from_artefact(models[0]).front
    first, second = (Talker.from_artefact(model).make_source() for model in models)
    counts = front_end.counts(mixture.read_sources(front_end.stft.rate))
    _benchmark_input_length(
        "separating",
        lambda length_factor: separate_mixture(
            np.repeat(counts, length_factor, axis=0), first, second
        ),
    )


def _benchmark_commands(cache: Path, directory: Path, atoms: np.ndarray) -> None:
    bases = Artefact(cache / "models/bases.npz")
    features = Artefact(cache / "chime/test/features.npz")
    arrays = bases.read_arrays() | {"atoms": atoms, "speakers": np.arange(34).astype(str)}
    write_artefact(directory / "bases.npz", "bases", arrays, traits=bases.traits)
    rows = features["utterances"]
    records = features.read_records()
    for count in 120, 1200:
        indices = np.arange(count) * 3 % len(rows)
        arrays = {"utterances": rows[indices], **pack_records([records[row] for row in indices])}
        write_artefact(directory / f"{count}.npz", "features", arrays, traits=features.traits)

    def run_command(*arguments: object) -> tuple[float, str]:
        """Return the wall time in seconds, and the peak memory that the process reports."""
        script = (
            "import atexit, glob; from chimesep.cli import main\n"
            "status = glob.glob('/proc/self/status')\n"
            "atexit.register(lambda: [print(open(path).read()) for path in status])\n"
            "main()"
        )
        command = [sys.executable, "-c", script, *map(str, arguments)]
        start_time = time.perf_counter()
        stdout = subprocess.run(
            command, cwd=directory, check=True, capture_output=True, text=True
        ).stdout
        peak = stdout.partition("VmHWM:")[2].split()[:1]  # Linux only
        return time.perf_counter() - start_time, "".join(f"{int(kb) // 1000} MB" for kb in peak)

    def run_factorise(count: int, jobs: int) -> tuple[float, str]:
        return run_command(
            "factorise", f"{count}.npz", "-m", ".", f"--jobs={jobs}", f"-o{count}-{jobs}"
        )

    print_timing("chimesep --help", min(run_command("--help")[0] for _ in range(3)))
    small_seconds, memory = run_factorise(120, 2)
    print_timing("factorise, 120 utterances, two workers", small_seconds, note=memory)
    large_seconds, memory = run_factorise(1200, 2)
    print_timing("factorise, 1,200 utterances, two workers", large_seconds, small_seconds, memory)
    print_timing(
        "factorise, 1,200 utterances, one worker", run_factorise(1200, 1)[0], large_seconds
    )
    print_timing("factorise, cached output", min(run_factorise(1200, 2)[0] for _ in range(3)))


def _benchmark_input_length(name: str, function: Callable[[int], object]) -> None:
    baseline_seconds = None
    for length_factor in 1, 10:
        call = partial(function, length_factor)
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start_time = time.perf_counter()
        call()
        seconds = time.perf_counter() - start_time
        print_timing(
            f"{name}, input length x{length_factor}",
            seconds,
            baseline_seconds,
            f"{peak / 1e6:.0f} MB",
        )
        baseline_seconds = seconds
