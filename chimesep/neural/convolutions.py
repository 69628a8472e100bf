"""A temporal convolutional network (TCN), which is the backbone of all the networks.

Each residual block applies RMS normalisation, a dilated convolution over time with kernel size 3
(weights "spread_N" and "bias_N"), a ReLU, and a pointwise convolution (weight "merge_N").
"""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

# The architecture of the bundled networks.
WIDTH = 160
DILATIONS = (1, 2, 4, 8, 16, 32, 1)


def forward(
    weights: Mapping[str, Any],
    inputs: Any,
    xp: ModuleType = np,
    dilations: Sequence[int] = DILATIONS,
    tape: list[Any] | None = None,
) -> Any:
    """Map (..., frames, inputs) to (..., frames, outputs).

    `xp` is the array module, NumPy or PyTorch. If `tape` is given, the intermediate values that
    `backward` needs are appended to it.
    """
    hidden = inputs @ weights["input"] + weights["input_bias"]
    for layer, dilation in enumerate(dilations):
        gains = _compute_inverse_rms(hidden)
        normalised = hidden * gains
        padding = xp.zeros_like(normalised[..., :dilation, :])
        past = xp.concatenate([padding, normalised[..., :-dilation, :]], axis=-2)
        future = xp.concatenate([normalised[..., dilation:, :], padding], axis=-2)
        taps = xp.concatenate([past, normalised, future], axis=-1)
        rectified = (taps @ weights[f"spread_{layer}"] + weights[f"bias_{layer}"]).clip(min=0)
        hidden = hidden + rectified @ weights[f"merge_{layer}"]
        if tape is not None:
            tape.append((normalised, gains, taps, rectified))
    gains = _compute_inverse_rms(hidden)
    normalised = hidden * gains
    if tape is not None:
        tape.append((normalised, gains, inputs))
    return normalised @ weights["output"] + weights["output_bias"]


def backward(
    weights: Mapping[str, np.ndarray],
    dilations: Sequence[int],
    tape: list[Any],
    output_gradient: np.ndarray,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Backpropagate a (frames, outputs) gradient. Return the weights' and the inputs' gradients."""
    normalised, gains, inputs = tape[-1]
    gradients = {
        "output": normalised.T @ output_gradient,
        "output_bias": output_gradient.sum(axis=0),
    }
    hidden_gradient = _backpropagate_norm(output_gradient @ weights["output"].T, normalised, gains)
    for layer, dilation in reversed(list(enumerate(dilations))):
        normalised, gains, taps, rectified = tape[layer]
        convolution_gradient = (hidden_gradient @ weights[f"merge_{layer}"].T) * (rectified > 0)
        gradients[f"merge_{layer}"] = rectified.T @ hidden_gradient
        gradients[f"spread_{layer}"] = taps.T @ convolution_gradient
        gradients[f"bias_{layer}"] = convolution_gradient.sum(axis=0)
        past, current, future = np.hsplit(convolution_gradient @ weights[f"spread_{layer}"].T, 3)
        current[:-dilation] += past[dilation:]
        current[dilation:] += future[:-dilation]
        hidden_gradient += _backpropagate_norm(current, normalised, gains)
    gradients["input"] = inputs.T @ hidden_gradient
    gradients["input_bias"] = hidden_gradient.sum(axis=0)
    return gradients, hidden_gradient @ weights["input"].T


def init_weights(
    input_size: int,
    output_size: int,
    rng: np.random.Generator,
    width: int = WIDTH,
    dilations: Sequence[int] = DILATIONS,
) -> dict[str, np.ndarray]:
    """Return random float32 weights, scaled so that every initial output is near 0."""

    def draw_matrix(row_count: int, column_count: int, gain: float) -> np.ndarray:
        return rng.normal(0, gain / np.sqrt(row_count), (row_count, column_count))

    weights = {"input": draw_matrix(input_size, width, 1), "input_bias": np.zeros(width)}
    for layer in range(len(dilations)):
        weights[f"spread_{layer}"] = draw_matrix(3 * width, width, 1)
        weights[f"bias_{layer}"] = np.zeros(width)
        weights[f"merge_{layer}"] = draw_matrix(width, width, 0.3)
    weights["output"] = draw_matrix(width, output_size, 0.05)
    weights["output_bias"] = np.zeros(output_size)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _compute_inverse_rms(values: Any) -> Any:
    """Return the (..., frames, 1) gains of RMS normalisation."""
    return ((values * values).mean(axis=-1, keepdims=True) + 1e-5) ** -0.5


def _backpropagate_norm(
    gradient: np.ndarray, normalised: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Return the gradient at the input of RMS normalisation, given the gradient at its output."""
    projection = np.einsum("tw,tw->t", gradient, normalised)[:, None] / normalised.shape[1]
    return gains * (gradient - projection * normalised)
