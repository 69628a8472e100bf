"""A sparse factorisation of transitions in which each node moves to all others equally often.

Such a matrix has nodes^2 arcs, but it is the product of two half steps with 3 * nodes arcs. A half
step stays at its node, enters one non-emitting hub node, or leaves the hub. A non-emitting frame
between each two frames, in which alone the hub is allowed, makes the product exact.
"""

import numpy as np

from chimesep.hmm.forward_backward import SparseChain


def has_uniform_exits(log_transitions: np.ndarray) -> bool:
    """Return whether each row's off-diagonal entries are equal, and below its diagonal entry."""
    log_exits = _get_log_exits(log_transitions)
    is_uniform = (log_transitions == log_exits[:, None]) | np.eye(len(log_exits), dtype=bool)
    return bool(is_uniform.all() and (log_exits < log_transitions.diagonal()).all())


def build_half_step_chain(
    log_start: np.ndarray, log_transitions: np.ndarray, log_end: np.ndarray, *, max_product: bool
) -> SparseChain:
    """Return the chain of half steps, with the hub as its last node. See `has_uniform_exits`."""
    log_exits = _get_log_exits(log_transitions)
    log_self_loops = log_transitions.diagonal()
    if not max_product:  # a sum over paths also counts the return through the hub
        log_self_loops = log_self_loops + np.log(-np.expm1(log_exits - log_self_loops))
    nodes = np.arange(len(log_exits))
    half_steps = np.full((len(nodes) + 1, len(nodes) + 1), -np.inf, np.float32)
    half_steps[nodes, nodes] = log_self_loops / 2
    half_steps[nodes, -1] = log_exits
    half_steps[-1, nodes] = 0
    return SparseChain.from_dense(append_hub(log_start), half_steps, append_hub(log_end))


def append_hub(log_values: np.ndarray) -> np.ndarray:
    """Extend the last axis, which runs over the nodes, with -inf for the hub."""
    padding = [(0, 0)] * (log_values.ndim - 1) + [(0, 1)]
    return np.pad(log_values, padding, constant_values=-np.inf)


def insert_hub_frames(scores: np.ndarray) -> np.ndarray:
    """Return the (2 frames - 1, rows + 1, columns + 1) scores of two half-step chains."""
    frame_count, row_count, column_count = scores.shape
    expanded = np.zeros((2 * frame_count - 1, row_count + 1, column_count + 1), scores.dtype)
    expanded[::2, -1] = expanded[::2, :, -1] = -np.inf
    remove_hub_frames(expanded)[:] = scores
    return expanded


def remove_hub_frames(values: np.ndarray) -> np.ndarray:
    """Return a view of the emitting frames and nodes: the inverse of `insert_hub_frames`."""
    return values[::2, :-1, :-1]


def _get_log_exits(log_transitions: np.ndarray) -> np.ndarray:
    """Return the (nodes,) maximum off-diagonal entry of each row."""
    return np.where(np.eye(len(log_transitions), dtype=bool), -np.inf, log_transitions).max(axis=1)
