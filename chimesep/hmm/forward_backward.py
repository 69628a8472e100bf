"""The forward-backward algorithm in the log domain, for one Markov chain or a product of two.

A factorial HMM's message is a (first chain's nodes, second chain's nodes) array. Each chain's
transitions act along its own axis, so the transition matrix over pairs is never built. Pairs at
-inf are skipped. An ordinary HMM is the special case in which one chain has a single node.

Messages have the dtype of the scores, float32 or float64. They are rescaled at every frame.
"""

from typing import NamedTuple, Self

import numpy as np

from chimesep.kernel import kernel

# log(exp(a) + exp(b)) rounds to a when a - b exceeds this value: -log(machine epsilon).
FLOAT32_LOG_PRECISION = 16
FLOAT64_LOG_PRECISION = 37


class Arcs(NamedTuple):
    """A transition matrix in compressed sparse row (CSR) format."""

    offsets: np.ndarray  # (nodes + 1,): node i has the arcs offsets[i]:offsets[i + 1]
    target: np.ndarray  # (arcs,)
    weight: np.ndarray  # (arcs,) log probability

    @classmethod
    def from_dense(cls, log_transitions: np.ndarray) -> Self:
        source, target = np.nonzero(np.isfinite(log_transitions))
        offsets = np.searchsorted(source, np.arange(len(log_transitions) + 1))
        return cls(offsets, target.copy(), log_transitions[source, target])


class SparseChain(NamedTuple):
    """A Markov chain, with its arcs stored for both directions."""

    log_start: np.ndarray  # (nodes,)
    log_end: np.ndarray  # (nodes,)
    forward_arcs: Arcs
    backward_arcs: Arcs  # of the transposed transition matrix

    @classmethod
    def from_dense(
        cls, log_start: np.ndarray, log_transitions: np.ndarray, log_end: np.ndarray
    ) -> Self:
        """Convert (nodes, nodes) log probabilities of a transition from a row to a column."""
        forward_arcs = Arcs.from_dense(log_transitions)
        return cls(log_start, log_end, forward_arcs, Arcs.from_dense(log_transitions.T))


def compute_state_posteriors(
    scores: np.ndarray, chain: SparseChain, boundaries: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Return an ordinary HMM's (frames, states) posteriors, and the total log likelihood.

    `scores` are (frames, states) log likelihoods. See `run_forward_backward` for `boundaries`.
    """
    single_node = SparseChain.from_dense(np.zeros(1), np.zeros((1, 1)), np.zeros(1))
    log_posteriors, log_likelihood = run_forward_backward(
        np.ascontiguousarray(scores[:, None], float), single_node, chain, boundaries=boundaries
    )
    posteriors = np.exp(log_posteriors[:, 0])
    return posteriors / posteriors.sum(axis=1, keepdims=True), log_likelihood


def run_forward_backward(
    scores: np.ndarray,
    first: SparseChain,
    second: SparseChain,
    *,
    boundaries: np.ndarray | None = None,
    max_product: bool = False,
) -> tuple[np.ndarray, float]:
    """Return unnormalised log posteriors, whose maximum is 0 in each frame, and the log likelihood.

    `scores` are (frames, first's nodes, second's nodes) log likelihoods. If they hold several
    independent sequences, sequence k has the frames boundaries[k]:boundaries[k + 1].

    With `max_product`, a maximum replaces each sum over paths. The results are then the
    max-marginals (the score of the best path through each pair) and the best path's score.
    """
    result = np.empty_like(scores)
    log_likelihood = _run_pass(result, scores, first, second, boundaries, max_product, False)
    _run_pass(result, scores, first, second, boundaries, max_product, True)
    return result, log_likelihood


def compute_viterbi_scores(
    scores: np.ndarray, first: SparseChain, second: SparseChain
) -> np.ndarray:
    """Return the score of the best path that ends at each pair, minus a constant for each frame."""
    result = np.empty_like(scores)
    _run_pass(result, scores, first, second, None, max_product=True, backward=False)
    return result


def _run_pass(
    result: np.ndarray,
    scores: np.ndarray,
    first: SparseChain,
    second: SparseChain,
    boundaries: np.ndarray | None,
    max_product: bool,
    backward: bool,
) -> float:
    """Run the recursion in one direction. Backward is forward on the time-reversed chains."""
    if boundaries is None:
        boundaries = np.array([0, len(scores)])
    initial = np.add.outer(first.log_start, second.log_start).astype(scores.dtype)
    final = np.add.outer(first.log_end, second.log_end).astype(scores.dtype)
    arcs = first.forward_arcs, second.forward_arcs
    if backward:
        initial, final = final, initial
        arcs = first.backward_arcs, second.backward_arcs
    return _pass_messages(result, scores, boundaries, initial, final, arcs, max_product, backward)


@kernel
def _pass_messages(
    result: np.ndarray,
    scores: np.ndarray,
    boundaries: np.ndarray,
    initial: np.ndarray,
    final: np.ndarray,
    arcs: tuple[Arcs, Arcs],
    max_product: bool,
    backward: bool,
) -> float:
    """Store log(alpha) in `result`, or if `backward` add log(beta). Return the log likelihood."""
    row_count, column_count = initial.shape
    message = np.empty_like(initial)
    joint = np.empty_like(initial)
    row_buffer = np.empty_like(initial[0])
    log_likelihood = 0.0
    for sequence in range(len(boundaries) - 1):
        start, stop = boundaries[sequence], boundaries[sequence + 1]
        for i in range(row_count):
            for j in range(column_count):
                message[i, j] = initial[i, j]
        for step in range(stop - start):
            frame = stop - 1 - step if backward else start + step
            if step:
                log_likelihood += propagate_message(message, joint, arcs, row_buffer, max_product)
            for i in range(row_count):
                for j in range(column_count):
                    joint[i, j] = message[i, j] + scores[frame, i, j]
                    if backward:
                        result[frame, i, j] += message[i, j]
                    else:
                        result[frame, i, j] = joint[i, j]
            if backward:
                _subtract_maximum(result[frame])
        log_total = -np.inf
        for i in range(row_count):
            for j in range(column_count):
                log_total = add_log_probabilities(
                    log_total, joint[i, j] + final[i, j], max_product, FLOAT64_LOG_PRECISION
                )
        log_likelihood += log_total
    return log_likelihood


@kernel
def propagate_message(
    message: np.ndarray,
    joint: np.ndarray,
    arcs: tuple[Arcs, Arcs],
    row_buffer: np.ndarray,
    max_product: bool,
) -> float:
    """Apply both chains' transitions to `joint`, and store the rescaled result in `message`.

    Return max(joint), which is subtracted from the result. `row_buffer` is scratch space.
    """
    first, second = arcs
    row_count, column_count = joint.shape
    precision = FLOAT32_LOG_PRECISION if joint.itemsize == 4 else FLOAT64_LOG_PRECISION
    message[:] = -np.inf
    maximum = message[0, 0]
    for i in range(row_count):
        row_buffer[:] = -np.inf
        is_reachable = False
        for j in range(column_count):
            if joint[i, j] > -np.inf:
                is_reachable = True
                maximum = max(maximum, joint[i, j])
                for arc in range(second.offsets[j], second.offsets[j + 1]):
                    column = second.target[arc]
                    row_buffer[column] = add_log_probabilities(
                        row_buffer[column], joint[i, j] + second.weight[arc], max_product, precision
                    )
        if is_reachable:
            for arc in range(first.offsets[i], first.offsets[i + 1]):
                row, weight = first.target[arc], first.weight[arc]
                for j in range(column_count):
                    message[row, j] = add_log_probabilities(
                        message[row, j], row_buffer[j] + weight, max_product, precision
                    )
    for i in range(row_count):
        for j in range(column_count):
            message[i, j] -= maximum
    return maximum


@kernel
def add_log_probabilities(a: float, b: float, max_product: bool, precision: int) -> float:
    """Return log(exp(a) + exp(b)), or max(a, b) with `max_product`.

    For speed, a term that is `precision` nats or more below the other is ignored.
    """
    high, low = max(a, b), min(a, b)
    if max_product or not low > high - precision:
        return high
    return high + np.log1p(np.exp(low - high))


@kernel
def _subtract_maximum(values: np.ndarray) -> None:
    maximum = values[0, 0]
    for value in values.flat:
        if value > maximum:
            maximum = value
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            values[i, j] -= maximum
