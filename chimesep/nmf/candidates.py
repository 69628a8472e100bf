"""The active-set solver's search for the activations with the most negative gradient.

An utterance has more than a million activations. The gradient of equation 8 for one activation is
penalty_gradient[atom] - correlation, where correlation = dot(atom, Y / Psi - 1) over the window.
"""

from typing import NamedTuple

import numpy as np

from chimesep.dsp.clustering import run_lloyd_step
from chimesep.kernel import kernel
from chimesep.nmf.primitives import get_csr_arrays

MAX_RANK = 256
MIN_LOW_RANK_SIZE = 200  # With fewer atoms, or fewer values per atom, the search is exact.
MAX_SAMPLED_ATOMS = 3000  # enough to estimate the principal axes
MAX_BLOCK_SIZE = 50  # Adjacent atoms are similar, so each block gives at most one candidate.
# In a dictionary of at least this size, each window searches only its best-matching clusters.
MIN_CLUSTERED_ATOMS = 3000
ATOMS_PER_CLUSTER = 16
CLUSTERS_PER_CANDIDATE = 2
CLUSTERING_RANK = 48
CLUSTERING_ITERATIONS = 3


class Clusters(NamedTuple):
    """Clusters of similar atoms, such as the atoms of many speakers for one HMM state."""

    starts: np.ndarray  # (clusters + 1,): offsets into the other two arrays
    atoms: np.ndarray  # (atoms,): atom indices, sorted by cluster
    coordinates: np.ndarray  # (atoms, rank), in the same order


class AtomIndex(NamedTuple):
    """A search index over a dictionary of atoms."""

    vectors: np.ndarray  # (atoms, span * bands)
    axes: np.ndarray  # (rank, span * bands): principal axes; the rank is 0 for a small dictionary
    coordinates: np.ndarray  # (rank, atoms), or (rank, clusters) cluster means if clustered
    clusters: Clusters  # empty below MIN_CLUSTERED_ATOMS

    @classmethod
    def from_atoms(cls, atoms: np.ndarray, *, low_rank: bool) -> AtomIndex:
        """Index (atoms, span, bands) atoms. If `low_rank` is false, every search is exact."""
        vectors = atoms.reshape(len(atoms), atoms.shape[1] * atoms.shape[2])
        axes = vectors[:0]
        if low_rank and min(vectors.shape) >= MIN_LOW_RANK_SIZE:
            axes = _compute_principal_axes(vectors[:: -(-len(atoms) // MAX_SAMPLED_ATOMS)])
        coordinates = vectors @ axes.T
        no_indices = np.empty(0, np.uint32)
        clusters = Clusters(no_indices, no_indices, coordinates[:0])
        if len(axes) and len(atoms) >= MIN_CLUSTERED_ATOMS:
            clusters, coordinates = _cluster_atoms(coordinates)
        return cls(vectors, axes, coordinates.T.copy(), clusters)


def _cluster_atoms(coordinates: np.ndarray) -> tuple[Clusters, np.ndarray]:
    """Return k-means clusters of (atoms, rank) coordinates, and their (clusters, rank) means."""
    points = np.ascontiguousarray(coordinates[:, :CLUSTERING_RANK])
    centres = np.random.default_rng(0).permutation(points)[::ATOMS_PER_CLUSTER]
    for _ in range(CLUSTERING_ITERATIONS):
        assignments, centres = run_lloyd_step(points, centres)
    starts, atoms, _ = get_csr_arrays(assignments)
    means = assignments @ coordinates / assignments.sum(axis=1)[:, None]
    return Clusters(starts, atoms, coordinates[atoms]), means


def _compute_principal_axes(vectors: np.ndarray) -> np.ndarray:
    """Return the (rank, size) leading axes of (atoms, size) vectors, by randomised SVD.

    The rank is at most half of the full rank, because further axes are not worth their cost.
    """
    rank = min(MAX_RANK, min(vectors.shape) // 2)
    probes = np.random.default_rng(0).standard_normal((vectors.shape[1], rank), np.float32)
    subspace = np.linalg.qr(vectors.T @ (vectors @ probes))[0]
    projected = vectors @ subspace
    return np.linalg.eigh(projected.T @ projected)[1].T[::-1] @ subspace.T


@kernel
def search_candidates(
    index: AtomIndex, residuals: np.ndarray, rank: int, penalty_gradient: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atom and window indices of candidates, as `select_candidates` does.

    `residuals` is Y / Psi - 1, with shape (windows, span * bands). The correlations are
    approximated with `rank` principal axes. They are exact if `rank` exceeds the rank of `index`.
    """
    if rank > len(index.axes):
        return select_candidates(residuals @ index.vectors.T, penalty_gradient, count)
    if len(index.clusters.atoms):
        rank += -rank % 32  # Round up to a multiple of the SIMD width.
    projected = residuals @ index.axes[:rank].T
    correlations = projected @ index.coordinates[:rank]
    if not len(index.clusters.atoms):
        return select_candidates(correlations, penalty_gradient, count)
    no_penalty = np.zeros(correlations.shape[1], np.float32)
    shortlist, windows = select_candidates(correlations, no_penalty, CLUSTERS_PER_CANDIDATE * count)
    return _search_clusters(index.clusters, shortlist, windows, projected, penalty_gradient)


@kernel
def select_candidates(
    correlations: np.ndarray, penalty_gradient: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atom and window indices of the most negative gradients, up to `count` per window.

    `correlations` has shape (windows, atoms), and `penalty_gradient` has shape (atoms,).
    """
    window_count, atom_count = correlations.shape
    block_size = max(1, min(MAX_BLOCK_SIZE, atom_count // (2 * count)))
    negative_gradient = np.empty(atom_count, np.float32)
    block_maxima = np.empty(-(-atom_count // block_size), np.int32)
    # Positive floats have the same order as their bit patterns, and an integer maximum vectorises.
    bits = negative_gradient.view(np.int32)
    candidates = np.empty((2, window_count * count), np.int64)
    size = 0
    for window in range(window_count):
        for atom in range(atom_count):
            negative_gradient[atom] = correlations[window, atom] - penalty_gradient[atom]
        for block in range(len(block_maxima)):
            block_maxima[block] = _find_maximum(bits[block * block_size : (block + 1) * block_size])
        for _ in range(count):
            maximum = _find_maximum(block_maxima)
            if maximum == 0:
                break
            block = _find_index(block_maxima, maximum)
            first_atom = block * block_size
            candidates[0, size] = first_atom + _find_index(bits[first_atom:], maximum)
            candidates[1, size] = window
            block_maxima[block] = 0
            size += 1
    return candidates[0, :size], candidates[1, :size]


@kernel
def _search_clusters(
    clusters: Clusters,
    shortlist: np.ndarray,
    windows: np.ndarray,
    projected: np.ndarray,
    penalty_gradient: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the atom with the most negative gradient in cluster shortlist[i], for windows[i].

    The result is (atom indices, window indices). A pair with no negative gradient is omitted.
    """
    starts, atoms, coordinates = clusters
    candidates = np.empty((2, len(shortlist)), np.int64)
    size = 0
    for index, cluster in enumerate(shortlist):
        window = windows[index]
        last = int(starts[cluster + 1]) - 1
        maximum = np.float32(0)
        for first in range(starts[cluster], last + 1, 4):  # unrolled: four atoms per pass
            rows = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
            dot0 = dot1 = dot2 = dot3 = np.float32(0)
            for axis in range(projected.shape[1]):
                dot0 += projected[window, axis] * coordinates[rows[0], axis]
                dot1 += projected[window, axis] * coordinates[rows[1], axis]
                dot2 += projected[window, axis] * coordinates[rows[2], axis]
                dot3 += projected[window, axis] * coordinates[rows[3], axis]
            for offset, correlation in enumerate((dot0, dot1, dot2, dot3)):
                atom = atoms[min(first + offset, last)]
                if correlation - penalty_gradient[atom] > maximum:
                    maximum = correlation - penalty_gradient[atom]
                    candidates[0, size] = atom
        candidates[1, size] = window
        size += 1 if maximum > 0 else 0
    return candidates[0, :size], candidates[1, :size]


@kernel
def _find_maximum(values: np.ndarray) -> np.int32:
    """Return the largest value, or 0 if no value is positive."""
    maximum = np.int32(0)
    for index in range(len(values)):
        maximum = max(maximum, values[index])
    return maximum


@kernel
def _find_index(values: np.ndarray, target: np.int32) -> int:
    """Return the first index of `target`, which must occur in `values`."""
    index = 0
    while values[index] != target:
        index += 1
    return index
