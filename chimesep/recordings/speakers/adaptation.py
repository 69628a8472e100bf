"""Speaker adaptation of state atoms, from a few sentences that need not contain every word."""

import numpy as np

from chimesep.models.bases import Bases
from chimesep.nmf.bases import collect_state_windows, normalise_atoms

NEIGHBOUR_COUNT = 4  # the prior is the mean of this many corpus speakers
RELEVANCE_FACTOR = 2.5  # the weight of the prior, in observations of a state
RIDGE_WEIGHT = 0.2  # regularises the transform towards identity; relative to mean band energy


def adapt_atoms(
    bases: Bases, spectrograms: list[np.ndarray], labels: list[np.ndarray]
) -> np.ndarray:
    """Return (states, span, bands) atoms, from (frames, bands) spectrograms and state labels.

    A label of -1 marks a frame without a state. The mean atoms of the most similar corpus speakers
    are first transformed by a linear regression across bands, as in MLLR. The atom of a state
    with n observations is then interpolated towards their median, as in MAP adaptation, with the
    weight n / (n + RELEVANCE_FACTOR).
    """
    scaled = [spectrogram * bases.band_gains for spectrogram in spectrograms]
    windows = collect_state_windows(scaled, labels, state_count=bases.state_count, span=bases.span)
    counts = np.array(list(map(len, windows)), np.float32)
    observed_states = np.flatnonzero(counts)
    medians = np.stack([np.median(windows[state], axis=0) for state in observed_states])
    observed_atoms = normalise_atoms(medians)
    corpus_atoms = bases.atoms.reshape(len(bases.speakers), bases.state_count, *medians.shape[1:])
    roots = np.sqrt(corpus_atoms[:, observed_states]).reshape(len(corpus_atoms), -1)
    similarities = roots @ np.sqrt(observed_atoms).ravel() / np.linalg.norm(roots, axis=1)
    neighbours = np.argsort(similarities)[-NEIGHBOUR_COUNT:]
    prior_atoms = normalise_atoms(corpus_atoms[neighbours].mean(axis=0))
    transform = _fit_band_transform(prior_atoms[observed_states], observed_atoms)
    atoms = normalise_atoms(np.maximum(np.sqrt(prior_atoms) @ transform, 0) ** 2)
    weights = (counts / (counts + RELEVANCE_FACTOR))[observed_states, None, None]
    atoms[observed_states] += weights * (observed_atoms - atoms[observed_states])
    return normalise_atoms(atoms)


def _fit_band_transform(source_atoms: np.ndarray, target_atoms: np.ndarray) -> np.ndarray:
    """Return the (bands, bands) ridge regression from sqrt(source_atoms) to sqrt(target_atoms)."""
    band_count = source_atoms.shape[2]
    source = np.sqrt(source_atoms).reshape(-1, band_count)
    target = np.sqrt(target_atoms).reshape(-1, band_count)
    gram = source.T @ source
    ridge = RIDGE_WEIGHT * gram.diagonal().mean() * np.eye(band_count, dtype=np.float32)
    return np.linalg.solve(gram + ridge, source.T @ target + ridge)
