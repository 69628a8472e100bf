"""Speech atoms from aligned training speech, and noise atoms from noise context (section 4.2)."""

from collections.abc import Sequence

import numpy as np

from chimesep.dsp.clustering import find_nearest_centres, fit_kmeans

MIN_SPEECH_LEVEL = 0.15  # relative to the mean window level; a lower window is a pause
MAX_WINDOWS_PER_ATOM = 12


def compute_band_gains(spectrograms: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (bands,) gains that scale each band to an RMS of 1 (section 4.1)."""
    energies = [
        np.square(spectrogram, dtype=np.float32).sum(axis=0) for spectrogram in spectrograms
    ]
    rms = np.sqrt(np.sum(energies, axis=0, dtype=float) / sum(map(len, spectrograms)))
    return (1 / np.maximum(rms, 1e-3 * rms.max())).astype(np.float32)  # A band may be all zero.


def extract_atoms(frames: np.ndarray, starts: np.ndarray, span: int) -> np.ndarray:
    """Return the (atoms, span, bands) windows of `frames` at `starts`, with unit L2 norm.

    All-zero windows are omitted.
    """
    frame_indices = starts[:, None] + np.arange(span)
    norms = np.sqrt(np.einsum("tb,tb->t", frames, frames)[frame_indices].sum(axis=1))
    atoms = frames.take(frame_indices[norms > 0], axis=0)
    atoms *= 1 / np.maximum(norms[norms > 0], 1e-20)[:, None, None]
    return atoms


def normalise_atoms(atoms: np.ndarray) -> np.ndarray:
    """Return (atoms, span, bands) atoms scaled to unit L2 norm. An all-zero atom stays zero."""
    norms = np.sqrt(np.einsum("atb,atb->a", atoms, atoms))
    return atoms / np.maximum(norms, 1e-20)[:, None, None]


def build_state_atoms(
    spectrograms: Sequence[np.ndarray], labels: Sequence[np.ndarray], *, state_count: int, span: int
) -> np.ndarray:
    """Return (states, span, bands) atoms: the elementwise median of each state's windows.

    `labels` holds the state of every frame, or -1 in a pause. The atoms have unit L2 norm, but
    that of a state which does not occur is zero.
    """
    windows = collect_state_windows(spectrograms, labels, state_count=state_count, span=span)
    zeros = np.zeros((1, span, spectrograms[0].shape[1]), np.float32)
    return normalise_atoms(np.stack([np.median(found or zeros, axis=0) for found in windows]))


def collect_state_windows(
    spectrograms: Sequence[np.ndarray], labels: Sequence[np.ndarray], *, state_count: int, span: int
) -> list[list[np.ndarray]]:
    """Return, for each state, the (span, bands) windows centred on its occurrences."""
    windows: list[list[np.ndarray]] = [[] for _ in range(state_count)]
    for spectrogram, frame_states in zip(spectrograms, labels, strict=True):
        padded = np.pad(spectrogram, [(span // 2, span // 2), (0, 0)])
        starts = np.flatnonzero(np.diff(frame_states, prepend=-1))
        stops = np.append(starts[1:], len(frame_states))
        for centre in (starts + stops - 1) // 2:
            if frame_states[centre] >= 0:
                windows[frame_states[centre]].append(padded[centre : centre + span])
    return windows


def build_clustered_atoms(
    frames: np.ndarray, *, count: int, span: int, rng: np.random.Generator
) -> np.ndarray:
    """Return at most `count` atoms of unlabelled speech: medians of k-means clusters of windows."""
    levels = np.convolve(frames.sum(axis=1), np.ones(span), "valid")
    starts = rng.permutation(np.flatnonzero(levels >= MIN_SPEECH_LEVEL * levels.mean()))
    windows = extract_atoms(frames, starts[: MAX_WINDOWS_PER_ATOM * count], span)
    points = np.sqrt(windows[:, ::4]).reshape(len(windows), -1)
    labels = find_nearest_centres(points, fit_kmeans(points, count, rng))[:, 0]
    medians = [_compute_median(windows[labels == cluster]) for cluster in np.unique(labels)]
    return normalise_atoms(np.stack(medians))


def _compute_median(windows: np.ndarray) -> np.ndarray:
    """Return the median over axis 0. For few windows, this is several times faster than NumPy's."""
    ordered = np.sort(windows, axis=0)
    return (ordered[len(windows) // 2] + ordered[(len(windows) - 1) // 2]) / 2
