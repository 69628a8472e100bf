"""Sparse discriminant analysis (SDA), after Clemmensen, Hastie, Witten and Ersboll (2011).

Section 4.3 of the paper uses SDA for speaker identification.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from chimesep.kernel import kernel
from chimesep.nmf.primitives import CsrArrays, draw_permutation, get_csr_arrays

MAX_ALTERNATIONS = 8
MAX_PENALTY_SEARCH_STEPS = 30
MAX_NONZERO_RATIO = 1.03  # A solution with up to this times `nonzeros` coefficients is truncated.
MAX_SWEEPS = 200
STEP_TOLERANCE = 1e-3  # Coordinate descent stops at max|step| <= STEP_TOLERANCE * max|coefficient|.


def fit_discriminant_directions(
    features: sparse.sparray | np.ndarray, classes: np.ndarray, *, nonzeros: int, ridge: float
) -> Iterator[np.ndarray]:
    """Yield class_count - 1 directions of shape (features,), for (samples, features) `features`.

    Each direction is fitted by optimal scoring, which alternates two steps. An elastic net
    regresses the class scores on the centred features. The scores are then refitted to that
    regression, orthogonally to the scores of the earlier directions.
    """
    regression = _ElasticNet(sparse.csc_array(features, dtype=np.float32), nonzeros, ridge)
    one_hot = classes[:, None] == np.unique(classes)
    # With unit-norm class indicators, the scores are orthonormal in the Euclidean inner product.
    indicators = one_hot / np.sqrt(one_hot.sum(axis=0))
    class_correlations = regression.correlate_features(indicators)
    used_scores = np.sqrt(one_hot.mean(axis=0, keepdims=True))  # excludes the constant solution
    # Without the L1 penalty, the optimal scores are eigenvectors of this matrix.
    unpenalised = class_correlations.T @ (
        class_correlations if regression.is_sparse else regression.solve_ridge(class_correlations)
    )

    identity = np.eye(one_hot.shape[1])
    for _ in range(one_hot.shape[1] - 1):
        projector = identity - used_scores.T @ used_scores
        scores = np.linalg.eigh(projector @ (unpenalised + identity) @ projector)[1][:, -1]
        direction = np.zeros(len(class_correlations))
        for _ in range(MAX_ALTERNATIONS):
            direction = regression.fit(indicators @ scores, class_correlations @ scores, direction)
            fitted = projector @ (direction @ class_correlations)
            if not fitted.any():
                break
            previous_scores, scores = scores, fitted / np.linalg.norm(fitted)
            if previous_scores @ scores > 1 - 1e-4:
                break
        used_scores = np.vstack([used_scores, scores])
        yield direction / regression.pooled_std


class _ElasticNet:
    """Elastic-net regression. The features are centred implicitly, so that they stay sparse."""

    def __init__(self, features: sparse.csc_array, nonzeros: int, ridge: float) -> None:
        self.nonzeros = nonzeros
        self.ridge = ridge
        self.l1_penalty = np.inf
        means = features.mean(axis=0, dtype=float)
        variances = np.maximum(features.power(2).mean(axis=0, dtype=float) - means**2, 0)
        # Standardising each feature separately would amplify the atoms that are rarely active.
        self.pooled_std = np.sqrt(variances.mean()) or 1.0
        scale = self.pooled_std * np.sqrt(features.shape[0])
        self.features = features / np.float32(scale)
        self.means = means / scale
        self.energies = variances / self.pooled_std**2
        self.is_sparse = nonzeros < np.count_nonzero(variances)
        self.columns = get_csr_arrays(self.features.T)
        self.rng = np.random.default_rng(0)

    def correlate_features(self, targets: np.ndarray) -> np.ndarray:
        """Return the dot products of the centred features with (samples, ...) `targets`."""
        return self.features.T @ (targets - targets.mean(axis=0))

    def solve_ridge(self, correlations: np.ndarray) -> np.ndarray:
        """Return the ridge solution, which is used if at most `nonzeros` features vary."""
        varying = np.flatnonzero(self.energies)
        centred = self.features[:, varying].toarray() - self.means[varying]
        gram = centred.T @ centred + self.ridge * np.eye(len(varying))
        coefficients = np.zeros_like(correlations)
        coefficients[varying] = np.linalg.solve(gram, correlations[varying])
        return coefficients

    def fit(self, target: np.ndarray, correlations: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """Return the coefficients for the L1 penalty that leaves `nonzeros` of them non-zero.

        `correlations` is correlate_features(target). `initial` is the warm start.
        """
        if not self.is_sparse:
            return self.solve_ridge(correlations)
        lower, upper = 0.0, float(np.abs(correlations).max())
        penalty = min(self.l1_penalty, upper / 2)
        coefficients = initial.copy()
        support = np.flatnonzero(coefficients)
        residual = (target - self.features[:, support] @ coefficients[support]).astype(np.float32)
        residual_correlations = self._correlate_residual(residual)
        for _ in range(MAX_PENALTY_SEARCH_STEPS):
            residual_correlations = self._solve_at_penalty(
                coefficients, residual, residual_correlations, penalty
            )
            count = np.count_nonzero(coefficients)
            if self.nonzeros <= count <= MAX_NONZERO_RATIO * self.nonzeros:
                break
            lower, upper = (penalty, upper) if count > self.nonzeros else (lower, penalty)
            proposal = penalty * max(count / self.nonzeros / np.sqrt(MAX_NONZERO_RATIO), 0.5)
            penalty = proposal if lower < proposal < upper else (lower + upper) / 2
        self.l1_penalty = penalty  # the warm start of the next search
        coefficients[np.argsort(np.abs(coefficients))[: -self.nonzeros]] = 0
        return coefficients

    def _solve_at_penalty(
        self,
        coefficients: np.ndarray,
        residual: np.ndarray,
        residual_correlations: np.ndarray,
        penalty: float,
    ) -> np.ndarray:
        """Update `coefficients` and `residual` in place, and return the new residual correlations.

        Coordinate descent runs on an active set of the most correlated features. The set grows
        until no other feature violates the optimality condition |correlation| <= penalty.
        """
        is_active = np.zeros(len(coefficients), bool)
        support = np.flatnonzero(coefficients)
        while True:
            is_violating = (residual_correlations > 1.001 * penalty) & ~is_active
            if is_active.any() and not is_violating.any():
                return residual_correlations
            is_active[support] = True
            is_active[np.argsort(-residual_correlations * is_violating)[: self.nonzeros]] = True
            _run_coordinate_descent(
                np.flatnonzero(is_active),
                coefficients,
                residual,
                self.columns,
                (self.means, self.energies),
                (penalty, self.ridge),
                self.rng,
            )
            residual_correlations = self._correlate_residual(residual)

    def _correlate_residual(self, residual: np.ndarray) -> np.ndarray:
        """Return the absolute dot product of each centred feature with `residual`."""
        return np.abs(_correlate_columns(self.columns, residual - residual.mean()))


@kernel
def _run_coordinate_descent(
    active_set: np.ndarray,
    coefficients: np.ndarray,
    residual: np.ndarray,
    columns: CsrArrays,
    moments: tuple[np.ndarray, np.ndarray],
    penalties: tuple[float, float],
    rng: np.random.Generator,
) -> None:
    """Apply soft-thresholding updates in place. `residual` is that of the uncentred features."""
    starts, rows, values = columns
    means, energies = moments
    l1_penalty, ridge = penalties
    residual_sum = np.float64(residual.sum())
    for sweep in range(MAX_SWEEPS):
        max_step = max_coefficient = 0.0
        for feature in active_set[draw_permutation(len(active_set), rng)]:
            if coefficients[feature] == 0 and sweep % 4:
                continue  # A zero coefficient rarely changes, so only every fourth sweep visits it.
            product = _correlate_column(columns, feature, residual)
            correlation = product - means[feature] * residual_sum
            correlation += energies[feature] * coefficients[feature]
            thresholded = correlation - min(max(correlation, -l1_penalty), l1_penalty)
            optimum = thresholded / (energies[feature] + ridge)
            step = np.float32(optimum - coefficients[feature])
            if step != 0:
                for entry in range(starts[feature], starts[feature + 1]):
                    residual[rows[entry]] -= step * values[entry]
                residual_sum -= step * means[feature] * len(residual)
                coefficients[feature] = optimum
            max_step = max(max_step, abs(float(step)))
            max_coefficient = max(max_coefficient, abs(optimum))
        if max_step <= STEP_TOLERANCE * max_coefficient and sweep % 4 == 0:
            return


@kernel
def _correlate_columns(columns: CsrArrays, residual: np.ndarray) -> np.ndarray:
    products = np.empty(len(columns[0]) - 1)
    for feature in range(len(products)):
        products[feature] = _correlate_column(columns, feature, residual)
    return products


@kernel
def _correlate_column(columns: CsrArrays, feature: int, residual: np.ndarray) -> np.float32:
    starts, rows, values = columns
    product = np.float32(0)
    for entry in range(starts[feature], starts[feature + 1]):
        product += values[entry] * residual[rows[entry]]
    return product
