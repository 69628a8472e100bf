"""Speaker embeddings: GMM-UBM mean supervectors, with nuisance attribute projection (NAP)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from chimesep.dsp.clustering import find_nearest_centres, fit_kmeans
from chimesep.hmm.gmm import compute_density_coefficients, compute_moments, exponentiate_in_place
from chimesep.hmm.training import estimate_gaussians

GAUSSIAN_COUNT = 128
EM_ITERATIONS = 5
NUISANCE_DIRECTION_COUNT = 80
TEMPERATURE = 2.5  # divides the log densities, so that noise moves fewer frames between Gaussians
RELEVANCE_FACTOR = 3  # MAP adaptation moves a mean halfway to the mean of this many frames
OCCUPANCY_PSEUDOCOUNT = 1e-3  # prevents division by zero for a Gaussian with no frames
VARIANCE_FLOOR = 0.02  # fraction of the global variance
COVARIANCE_LOADING = 0.1  # fraction of the global variance, added to the diagonal before whitening
CORRELATION_SCALE = 0.6  # shrinks each correlation before whitening


class WeightedFrames(NamedTuple):
    """Feature vectors, each with a reliability weight."""

    values: np.ndarray  # (frames, dimensions)
    weights: np.ndarray  # (frames,) from 0 to 1


class SupervectorModel(NamedTuple):
    """A universal background model (UBM), and the main directions of within-speaker variation."""

    shares: np.ndarray  # (gaussians,) mixture weights; the field names are stored in the artefact
    means: np.ndarray  # (gaussians, dimensions)
    variances: np.ndarray  # (gaussians, dimensions)
    whiteners: np.ndarray  # (gaussians, dimensions, dimensions) whitening matrices
    # (directions, gaussians * dimensions). NAP removes the fraction |row|^2 of each direction.
    nuisances: np.ndarray

    @classmethod
    def fit(cls, speakers: Sequence[Sequence[WeightedFrames]], rng: np.random.Generator) -> Self:
        """Train on each speaker's excerpts, which should vary in text, channel and noise."""
        features = np.concatenate(
            [values[weights > 0.2][::3] for excerpts in speakers for values, weights in excerpts]
        )
        global_variance = features.var(axis=0)
        scaled = features / global_variance**0.25
        labels = find_nearest_centres(scaled, fit_kmeans(scaled[::3], GAUSSIAN_COUNT, rng))[:, 0]
        posteriors = (np.unique(labels)[:, None] == labels).astype(np.float32)
        moments = compute_moments(features)
        for iteration in range(1, EM_ITERATIONS + 1):
            moment_sums = posteriors @ moments
            means, variances = estimate_gaussians(
                moment_sums, prior_frames=OCCUPANCY_PSEUDOCOUNT, variance_floor=VARIANCE_FLOOR
            )
            mixture_weights = (moment_sums[:, 0] + OCCUPANCY_PSEUDOCOUNT) / len(features)
            model = cls(mixture_weights, means, variances, np.empty(0), np.empty(0))
            temperature = TEMPERATURE if iteration == EM_ITERATIONS else 1
            posteriors = model._compute_posteriors(moments, temperature)

        loading = COVARIANCE_LOADING * global_variance
        whiteners = [_fit_whitening_matrix(features, weights, loading) for weights in posteriors]
        model = model._replace(whiteners=np.array(whiteners, np.float32))
        supervectors = [
            np.array([model._compute_mean_offsets(excerpt) for excerpt in excerpts])
            for excerpts in speakers
        ]
        return model._replace(nuisances=_fit_nuisance_directions(supervectors))

    def compute_embedding(self, frames: WeightedFrames) -> np.ndarray:
        """Return a (gaussians * dimensions,) unit vector, to be compared by cosine similarity."""
        supervector = self._compute_mean_offsets(frames)
        supervector -= self.nuisances @ supervector @ self.nuisances
        return supervector / (np.linalg.norm(supervector) or 1)

    def _compute_mean_offsets(self, frames: WeightedFrames) -> np.ndarray:
        """Return the MAP-adapted means minus the UBM's, whitened and scaled by sqrt(weight)."""
        moments = compute_moments(np.ascontiguousarray(frames.values))
        posteriors = self._compute_posteriors(moments, TEMPERATURE) * frames.weights
        counts = posteriors.sum(axis=1, keepdims=True)
        offsets = (posteriors @ frames.values - counts * self.means) / (counts + RELEVANCE_FACTOR)
        whitened = (offsets[:, None] @ self.whiteners)[:, 0]
        return (whitened * np.sqrt(self.shares)[:, None]).ravel()

    def _compute_posteriors(self, moments: np.ndarray, temperature: float) -> np.ndarray:
        """Return (gaussians, frames) posteriors, given the result of `compute_moments`."""
        coefficients = compute_density_coefficients(self.shares, self.means, self.variances)
        densities, _ = exponentiate_in_place((coefficients / temperature) @ moments.T)
        return densities / densities.sum(axis=0)


def _fit_whitening_matrix(
    features: np.ndarray, posteriors: np.ndarray, diagonal_loading: np.ndarray
) -> np.ndarray:
    """Return a whitening matrix for one Gaussian's regularised full covariance."""
    is_member = posteriors >= min(0.02, np.sort(posteriors)[-10])  # at least 10 frames
    covariance = np.cov(features[is_member].T, aweights=posteriors[is_member], bias=True)
    covariance += np.diag(diagonal_loading)
    deviations = np.sqrt(covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(deviations, deviations))
    shrunk_eigenvalues = CORRELATION_SCALE * (eigenvalues - 1) + 1
    return (eigenvectors / np.sqrt(shrunk_eigenvalues)) @ eigenvectors.T / deviations[:, None]


def _fit_nuisance_directions(supervectors: Sequence[np.ndarray]) -> np.ndarray:
    """Return scaled within-speaker principal axes, from each speaker's (excerpts, size) vectors.

    The projection is partial: it reduces each axis's variance to that of the first unused axis.
    """
    residuals = np.concatenate([vectors - vectors.mean(axis=0) for vectors in supervectors])
    eigenvalues, eigenvectors = np.linalg.eigh(residuals @ residuals.T)
    count = min(NUISANCE_DIRECTION_COUNT, len(residuals) - len(supervectors) - 1)
    top_eigenvalues = eigenvalues[-count:, None]
    attenuation = 1 - np.sqrt(eigenvalues[-count - 1] / top_eigenvalues)
    return np.sqrt(attenuation / top_eigenvalues) * (eigenvectors[:, -count:].T @ residuals)
