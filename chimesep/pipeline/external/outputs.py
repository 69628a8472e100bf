"""Reading an external system's audio, aligned to the sample rate and timing of its input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import numpy as np

from chimesep.messages import InputError, raise_problems
lazy from chimesep.corpus.manifest import format_condition_filename
lazy from chimesep.dsp.levels import average_channels
lazy from chimesep.scoring.delay import MAX_DELAY_SECONDS, estimate_delay
lazy from chimesep.store.audio import (
    AudioFormat,
    Clip,
    read_audio,
    read_audio_format,
    read_native_audio,
    resample,
)
lazy from chimesep.store.files import is_audio, list_files

MAX_SAMPLED_FILES = 40  # from which a system's delay and its test set are determined
MAX_NAMED_FILES = 5
LENGTH_TOLERANCE_SECONDS = 0.001  # by which resampling may change a duration
OTHER_NOISE_CAUSE = "their noise is unrelated to the noise of their inputs"


def find_outputs(directory: Path, expected_paths: Sequence[Path]) -> list[Path]:
    """Return the file for each path like `directory`/m6dB/a.wav, which may be -6dB/a.flac too.

    A missing file keeps its expected path.
    """

    def make_key(path: Path) -> tuple[str, str]:
        return format_condition_filename(str(path.parent.relative_to(directory))), path.stem

    existing = {make_key(path): path for path in list_files(directory) if is_audio(path)}
    return [
        path if path.exists() else existing.get(make_key(path), path) for path in expected_paths
    ]


def select_sample_indices(item_count: int) -> list[int]:
    """Return up to MAX_SAMPLED_FILES evenly spaced indices."""
    return np.unique(np.linspace(0, item_count - 1, MAX_SAMPLED_FILES).astype(int)).tolist()


def make_test_set_error(directory: Path, cause: str) -> InputError:
    """Return the error for outputs that were computed from another test set's audio."""
    return InputError(
        f"{directory} holds outputs for another test set: {cause}. Export again with the variables "
        "and settings of this run, such as NOISE and MIXTURES, and run your system on that audio"
    )


@dataclass(frozen=True)
class OutputReader:
    """Reads a system's files at `rate` Hz and without its delay. `notes` list the corrections."""

    rate: int
    delay: float  # seconds
    notes: list[str]

    @classmethod
    def fit(
        cls,
        directory: Path,
        paths: Sequence[Path],
        *,
        input_durations: Sequence[float],
        read_input: Callable[[int], np.ndarray],
        rate: int,
    ) -> OutputReader:
        """Validate the files, and estimate the system's delay.

        The input of paths[i] is read_input(i), a (samples, channels) signal of input_durations[i].
        One InputError lists all files that are missing, unreadable or of the wrong duration.
        """
        formats, problems = [], []
        for path, input_seconds in zip(paths, input_durations, strict=True):
            try:
                formats.append(_read_output_format(path, input_seconds))
            except InputError as error:
                problems.append(str(error))
        raise_problems(problems, directory)

        def read_pair(index: int) -> tuple[np.ndarray, np.ndarray]:
            output = read_audio(Clip(str(paths[index])), rate)
            return average_channels(read_input(index)), average_channels(output)

        delay = estimate_delay(map(read_pair, select_sample_indices(len(paths))), rate)

        notes = []
        file_rates = {audio_format.rate for audio_format in formats}
        if other_rates := sorted(file_rates - {rate}):
            notes.append(f"Its audio was resampled from {' and '.join(map(str, other_rates))} Hz.")
        if any(round(delay * file_rate) for file_rate in file_rates):
            notes.append(f"Its delay of {1000 * delay:.2f} ms was removed.")
        length_errors = (
            np.array([audio_format.seconds for audio_format in formats]) - input_durations
        )
        if count := np.sum(np.abs(length_errors) > LENGTH_TOLERANCE_SECONDS):
            notes.append(f"{count} of its files were trimmed or padded to their input's length.")
        if silent_names := [str(p.relative_to(directory)) for p in paths if _is_silent(p)]:
            listed = ", ".join(silent_names[:MAX_NAMED_FILES])
            notes.append(
                f"All samples are zero in {len(silent_names)} of its {len(paths)} files, which "
                f"lowers its scores: {listed}{', ...' if silent_names[MAX_NAMED_FILES:] else '.'}"
            )
        return cls(rate, delay, notes)

    def read_signal(self, path: Path, sample_count: int) -> np.ndarray:
        """Return the (sample_count, channels) signal, at the input's rate and without the delay."""
        signal, file_rate = read_native_audio(Clip(str(path)))
        shift = round(self.delay * file_rate)
        signal = np.pad(signal, ((max(-shift, 0), 0), (0, 0)))[max(shift, 0) :]
        signal = resample(signal, file_rate, self.rate)[:sample_count]
        return np.pad(signal, ((0, sample_count - len(signal)), (0, 0)))


def _is_silent(path: Path) -> bool:
    signal, _ = read_native_audio(Clip(str(path)))
    return not signal.any()


def _read_output_format(path: Path, input_seconds: float) -> AudioFormat:
    if not path.exists():
        raise InputError(f"{path} is missing: add it")
    audio_format = read_audio_format(path)
    if abs(audio_format.seconds - input_seconds) > MAX_DELAY_SECONDS:
        raise InputError(
            f"{path} lasts {audio_format.seconds:.2f} s, but its input lasts "
            f"{input_seconds:.2f} s: pad or trim it"
        )
    return audio_format
