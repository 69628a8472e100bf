"""The training loop and the masking loss that the bundled networks share."""

from collections.abc import Callable
from functools import partial

import numpy as np

from chimesep.messages import InputError, log
from chimesep.models.model import Checkpointer
from chimesep.neural import muon
from chimesep.store.artefact import Arrays

try:
    import torch
except ImportError:
    raise InputError('training this network needs PyTorch: pip install ".[train]"') from None

STEPS_PER_CHECKPOINT = 250
MAX_GRADIENT_NORM = 10

# Takes the weights and the step index, and returns the loss on that step's batch.
type LossFunction = Callable[[dict[str, torch.Tensor], int], torch.Tensor]


def minimise_loss(
    compute_loss: LossFunction,
    weights: Arrays,
    step_count: int,
    checkpoint: Checkpointer,
    device: str = "cpu",
    rate_factor: float = 1,
) -> Arrays:
    """Return the weights after `step_count` steps of Muon, at `rate_factor` times its rate."""
    update = partial(muon.update_weights, step_count=step_count, xp=torch, rate_factor=rate_factor)
    torch.set_flush_denormal(True)
    try:
        state = muon.init_state(weights)
        for first_step in range(0, step_count, STEPS_PER_CHECKPOINT):
            steps = range(first_step, min(first_step + STEPS_PER_CHECKPOINT, step_count))
            run_steps = partial(_run_steps, compute_loss, update, state, steps, device)
            state = checkpoint(f"step {first_step}", run_steps)
    finally:
        torch.set_flush_denormal(False)  # the CPU flag also affects NumPy in this thread
    return {name: stacked[0] for name, stacked in state.items()}


def compute_masking_loss(
    logits: torch.Tensor, mixture: np.ndarray, target: np.ndarray, error_floor: np.ndarray
) -> torch.Tensor:
    """Return the mean of 10 log10(1 + |sigmoid(logits) * mixture - target|^2 / error_floor).

    `logits` and the complex spectra have shape (examples, frames, bins). `error_floor` has shape
    (examples,).
    """
    power = np.abs(mixture) ** 2
    # Expand the error about the optimal real (phase-sensitive) mask, which avoids cancellation.
    optimal_mask = (target * mixture.conj()).real / (power + np.float32(1e-20))
    min_error = np.sum(np.abs(optimal_mask * mixture - target) ** 2, axis=(1, 2))
    mask_errors = (logits.sigmoid() - torch.from_numpy(optimal_mask)) ** 2 * torch.from_numpy(power)
    total_error = mask_errors.sum(dim=(1, 2)) + torch.from_numpy(min_error)
    return 10 * torch.log10(1 + total_error / torch.from_numpy(error_floor)).mean()


def _run_steps(
    compute_loss: LossFunction,
    update: Callable[..., None],
    state: Arrays,
    steps: range,
    device: str,
) -> Arrays:
    """Return the optimiser state at the next checkpoint. `state` is not modified."""
    tensors = {name: torch.tensor(stacked, device=device) for name, stacked in state.items()}
    losses = []
    for step in steps:
        weights = {name: stacked[0].detach().requires_grad_() for name, stacked in tensors.items()}
        loss = compute_loss(weights, step)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), MAX_GRADIENT_NORM)
        gradients = {name: tensor.grad for name, tensor in weights.items()}
        update(tensors, gradients, step)
        losses.append(loss.detach())
    log.info("step %d: loss %.2f", steps.stop, torch.stack(losses).mean().item())
    return {name: stacked.cpu().numpy() for name, stacked in tensors.items()}
