"""Benchmark each operation on audio files, as a command and as a library call."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chimesep import load
from chimesep.corpus.mixing import load_mixtures
from chimesep.models.traits import RATE
from chimesep.pipeline.inputs import load_utterances
from chimesep.store.artefact import Artefact
from chimesep.store.audio import Clip, read_audio, read_native_audio, write_audio
from chimesep.store.config import get_preset_path, load_settings

FILE_COUNT = 20
LONG_SECONDS = 120


def main(cache: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        models = cache / "models"
        noisy, mixed, speakers = _write_audio_files(cache, directory)
        output_options = ["-o", "out"]
        speaker_options = [*output_options, "--speakers", *speakers]
        cases: dict[str, tuple[list[Path], list[str], str]] = {
            "sid": (noisy, [], "identify"),
            "sc-decode": (noisy, [], "transcribe"),
            "sc-decode, tuned": (noisy, ["--preset", "tuned"], "transcribe"),
            "enhance": (noisy, output_options, "enhance"),
            f"enhance, {LONG_SECONDS} s": ([directory / "long.wav"], output_options, "enhance"),
            "nfhmm-separate": (mixed, speaker_options, "separate"),
            "nfhmm-separate, tuned": (mixed, [*speaker_options, "--preset", "tuned"], "separate"),
            "nfhmm-separate, blind": (mixed, output_options, "separate"),
        }
        print(
            f"{'seconds':<24}{'compiling':>10}{'command':>10}{'library':>10}{'mean per file':>15}"
        )
        for case, (paths, options, method_name) in cases.items():
            if "tuned" in options and not (models / "network.npz").exists():
                continue
            arguments = [case.partition(",")[0], str(paths[0]), "-m", str(models), *options]
            cold_seconds, warm_seconds = _time_command(arguments, directory)
            presets = [get_preset_path("tuned")] if "tuned" in options else []
            call = getattr(load(models, load_settings(presets)), method_name)
            if "--speakers" in options:
                call = partial(call, speakers=speakers)
            _time_library_calls(call, paths[:1])  # Load the models and the kernels.
            call_seconds = _time_library_calls(call, paths[:1])
            mean_seconds = _time_library_calls(call, paths) / len(paths)
            print(
                f"{case:<24}{cold_seconds:10.1f}{warm_seconds:10.1f}"
                f"{call_seconds:10.2f}{mean_seconds:15.2f}"
            )


def _write_audio_files(
    cache: Path, directory: Path
) -> tuple[list[Path], list[Path], tuple[str, str]]:
    """Write noisy sentences, mixtures and long.wav. The first sentence and mixture last 1 s.

    Return the sentence paths, the mixture paths, and the speakers of the mixture.
    """
    features = Artefact(cache / "chime/test/features.npz")
    rate = features.traits[RATE]
    mixture = load_mixtures(Artefact(cache / "ssc/test/mixtures.npz"))[0]
    sentences = [
        read_audio(utterance.clip, rate) for utterance in load_utterances(features)[:FILE_COUNT]
    ]
    signals_by_name = {"noisy": sentences, "mixed": [mixture.read_signal(rate)] * (FILE_COUNT // 5)}
    for name, signals in signals_by_name.items():
        for index, signal in enumerate([signals[0][:rate], *signals[1:]]):
            write_audio(directory / f"{name}{index}.wav", signal, rate)
    long_signal = np.concatenate(sentences).take(range(LONG_SECONDS * rate), axis=0, mode="wrap")
    write_audio(directory / "long.wav", long_signal, rate)
    return sorted(directory.glob("noisy*")), sorted(directory.glob("mixed*")), mixture.speakers


def _time_command(arguments: list[str], directory: Path) -> tuple[float, float]:
    """Return the wall time in seconds with an empty kernel cache, and with a filled cache."""
    command = [sys.executable, "-m", "chimesep", *arguments]
    seconds = []
    with tempfile.TemporaryDirectory() as kernel_cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": kernel_cache}
        for _ in range(2):
            start_time = time.perf_counter()
            subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
            seconds.append(time.perf_counter() - start_time)
    return seconds[0], seconds[1]


def _time_library_calls(call: Callable[..., Any], paths: list[Path]) -> float:
    recordings = [read_native_audio(Clip(str(path))) for path in paths]
    start_time = time.perf_counter()
    for audio, rate in recordings:
        call(audio, rate)
    return time.perf_counter() - start_time
