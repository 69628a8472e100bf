"""k-means clustering, for models of untranscribed speech and for searching a large dictionary."""

import numpy as np
from scipy import sparse

LLOYD_ITERATIONS = 8
INIT_POINTS_PER_CLUSTER = 20


def fit_kmeans(points: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the (clusters, dimensions) centres of (points, dimensions) `points`.

    Empty clusters are dropped, so there may be fewer than `cluster_count` centres. This is several
    times faster than SciPy's k-means.
    """
    subset = points[rng.permutation(len(points))[: INIT_POINTS_PER_CLUSTER * cluster_count]]
    centres = _init_kmeans_plusplus(subset, cluster_count, rng)
    for _ in range(LLOYD_ITERATIONS):
        centres = run_lloyd_step(points, centres)[1]
    return centres


def run_lloyd_step(points: np.ndarray, centres: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the one-hot (clusters, points) assignments and the new centres after one iteration."""
    labels = np.unique(find_nearest_centres(points, centres)[:, 0], return_inverse=True)[1]
    assignments = sparse.csr_array((np.ones(len(points), "f4"), (labels, np.arange(len(points)))))
    return assignments, assignments @ points / assignments.sum(axis=1)[:, None]


def _init_kmeans_plusplus(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw centres with probability proportional to the squared distance to the nearest centre."""
    centres = [points[0]]
    distances = np.full(len(points), np.inf)
    while len(centres) < count:
        distances = np.minimum(distances, np.square(points - centres[-1]).sum(axis=1) + 1e-20)
        centres.append(points[rng.choice(len(points), p=distances / distances.sum())])
    return np.array(centres)


def find_nearest_centres(points: np.ndarray, centres: np.ndarray, count: int = 1) -> np.ndarray:
    """Return the (points, count) indices of the nearest centres, by increasing distance."""
    distances = np.square(centres).sum(axis=1) / 2 - points @ centres.T
    return distances.argmin(axis=1)[:, None] if count == 1 else np.argsort(distances)[:, :count]
