"""The optimiser of all networks: Muon (Jordan et al., 2024) for hidden matrices, Adam otherwise.

PyTorch's Muon is not used because it computes in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

MAX_WARMUP_STEPS = 60
MUON_LEARNING_RATE = 0.012
ADAM_LEARNING_RATE = 0.003
WEIGHT_DECAY = 0.02


def init_state(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each weight array stacked with its gradient's first and second moments, both zero."""
    return {name: np.stack([array, 0 * array, 0 * array]) for name, array in weights.items()}


def update_weights(
    state: Mapping[str, Any],
    gradients: Mapping[str, Any],
    step: int,
    step_count: int,
    xp: ModuleType = np,
    rate_factor: float = 1,
) -> None:
    """Apply update `step` of `step_count` to a `state` from `init_state`, in place.

    The learning rate has a linear warm-up, a constant phase, and a linear decay to 0.
    `rate_factor` multiplies it. `xp` is the array module, NumPy or PyTorch.
    """
    warmup_steps = min(MAX_WARMUP_STEPS, step_count / 8)
    learning_rate_scale = min((step + 1) / warmup_steps, 1, 1.4 * (1 - step / step_count))
    muon_rate = rate_factor * learning_rate_scale * MUON_LEARNING_RATE
    adam_rate = rate_factor * learning_rate_scale * ADAM_LEARNING_RATE
    for name, (weights, first_moment, second_moment) in state.items():
        gradient = gradients[name]
        first_moment += 0.08 * (gradient - first_moment)
        if gradient.ndim == 2 and not name.endswith("output"):
            nesterov_momentum = gradient + 0.92 * (first_moment - gradient)
            direction = _orthogonalise_matrix(nesterov_momentum, xp)
            weights -= muon_rate * (direction + WEIGHT_DECAY * weights)
        else:
            second_moment += 0.01 * (gradient**2 - second_moment)
            gradient_rms = xp.sqrt(second_moment / (1 - 0.99 ** (step + 1)))
            weights -= adam_rate * first_moment / (gradient_rms + 1e-8)


def _orthogonalise_matrix(matrix: Any, xp: ModuleType = np) -> Any:
    """Return `matrix` with every singular value near 1, by five Newton-Schulz iterations."""
    matrix = matrix / (xp.linalg.norm(matrix) + 1e-12)
    for _ in range(5):
        gram = matrix.T @ matrix
        matrix = 3.4445 * matrix + matrix @ (2.0315 * gram @ gram - 4.775 * gram)
    return matrix
