"""Checks of the arrays that users pass to the models. Every failure is an InputError."""

from collections.abc import Iterable, Iterator
from os import PathLike
from typing import TypeGuard

import numpy as np

from chimesep.dsp.levels import convert_to_signal
from chimesep.messages import InputError


def iterate_signals(signals: Iterable[np.ndarray], name: str = "signals") -> Iterator[np.ndarray]:
    """Yield each of one or more signals with shape (samples, channels)."""
    for index, signal in _enumerate_arrays(signals, name):
        yield convert_to_signal(signal, f"{name}[{index}]")


def restore_mono_shape(outputs: list[np.ndarray], signal: np.ndarray) -> list[np.ndarray]:
    """Return (samples, channels) `outputs`, with shape (samples,) if the input `signal` has it."""
    return [output[:, 0] for output in outputs] if np.ndim(signal) == 1 else outputs


def check_spectrogram(spectrogram: object, column_count: int, name: str = "spectrogram") -> None:
    """Raise InputError unless `spectrogram` is a real array with shape (frames, column_count)."""
    if not is_real_array(spectrogram) or spectrogram.shape[1:] != (column_count,):
        raise InputError(
            f"{name} must be an array of magnitudes with shape (frames, {column_count}), "
            f"got {describe_argument(spectrogram)}"
        )


def check_spectrograms(
    spectrograms: Iterable[np.ndarray], column_count: int, name: str = "spectrograms"
) -> None:
    """Apply `check_spectrogram` to each of one or more spectrograms."""
    for index, spectrogram in _enumerate_arrays(spectrograms, name):
        check_spectrogram(spectrogram, column_count, f"{name}[{index}]")


def is_real_array(value: object) -> TypeGuard[np.ndarray]:
    """Return whether `value` is an array of integers or floats."""
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu"


def describe_argument(value: object) -> str:
    """Return a short description of an invalid argument, for an error message."""
    if isinstance(value, np.ndarray):
        return f"an array with shape {value.shape} and dtype {value.dtype}"
    if isinstance(value, str | PathLike):
        return f"the path {str(value)!r}"
    return type(value).__name__


def _enumerate_arrays(arrays: Iterable[np.ndarray], name: str) -> Iterator[tuple[int, np.ndarray]]:
    # A single array is iterable too, but its rows must not be taken for separate items.
    is_single_item = isinstance(arrays, str) or (isinstance(arrays, np.ndarray) and arrays.ndim < 3)
    if is_single_item or not isinstance(arrays, Iterable):
        raise InputError(f"{name} must be a list of arrays, got {describe_argument(arrays)}")
    index = -1
    for index, array in enumerate(arrays):
        yield index, array
    if index < 0:
        raise InputError(f"{name} is empty: give at least one array")
