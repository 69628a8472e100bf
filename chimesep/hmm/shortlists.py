"""A faster forward-backward for two fully connected chains with a few candidate states per frame.

The general form in `forward_backward.py` gives the same posteriors if all other states score -inf.
This form exists for speed: it visits only the transitions between shortlisted states, and it
multiplies scaled probabilities instead of adding logarithms. That is safe only because every
transition has a substantial probability. Under a grammar, the only valid paths could underflow.
"""

from typing import NamedTuple

import numpy as np

from chimesep.kernel import kernel


class ShortlistChain(NamedTuple):
    """A Markov chain that is restricted to a shortlist of states in each frame."""

    shortlists: np.ndarray  # (frames, shortlist) state indices
    transitions: np.ndarray  # (states, states) probabilities, from the row to the column

    @property
    def transition_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """The index that selects (frames - 1, shortlist, shortlist) from `transitions`."""
        return self.shortlists[:-1, :, None], self.shortlists[1:, None]


def run_shortlist_forward_backward(
    scores: np.ndarray, first: ShortlistChain, second: ShortlistChain
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the posteriors, the first chain's expected transition counts, and the log likelihood.

    `scores` are log likelihoods. They and the posteriors are (frames, first's shortlist, second's
    shortlist). The counts are (states, states). Every initial and final state has weight 1.
    """
    first_steps = first.transitions[first.transition_indices].astype(float)
    second_steps = second.transitions[second.transition_indices].astype(float)
    max_scores = scores.max(axis=(1, 2), keepdims=True)
    likelihoods = np.exp(scores - max_scores)
    forward, scales = _run_scaled_forward_pass(likelihoods, first_steps, second_steps)
    # The backward pass is the forward pass in reversed time, with transposed transitions.
    reversed_steps = (
        np.ascontiguousarray(steps[::-1].swapaxes(1, 2)) for steps in (first_steps, second_steps)
    )
    backward = _run_scaled_forward_pass(likelihoods[::-1].copy(), *reversed_steps)[0][::-1]
    # The next frame's backward variables, after only the second chain's transition.
    partial_backward = backward[1:] @ second_steps.swapaxes(1, 2)

    posteriors = forward.copy()
    posteriors[:-1] *= first_steps @ partial_backward
    posteriors /= posteriors.sum(axis=(1, 2), keepdims=True)
    step_posteriors = first_steps * (forward[:-1] @ partial_backward.swapaxes(1, 2))
    step_posteriors /= step_posteriors.sum(axis=(1, 2), keepdims=True)
    transition_counts = np.zeros(first.transitions.shape)
    np.add.at(transition_counts, first.transition_indices, step_posteriors)
    return posteriors, transition_counts, float(max_scores.sum() + np.log(scales).sum())


@kernel
def _run_scaled_forward_pass(
    likelihoods: np.ndarray, first_steps: np.ndarray, second_steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the forward variables, normalised in each frame, and the (frames,) normalisers.

    The steps are each chain's (frames - 1, shortlist, shortlist) transition probabilities.
    """
    frame_count, row_count, column_count = likelihoods.shape
    forward = likelihoods.copy()
    scales = np.zeros(frame_count)
    row_buffer = np.empty(column_count)
    for t in range(frame_count):
        for i in range(row_count):
            if t:
                for j in range(column_count):
                    row_buffer[j] = 0
                    for source in range(row_count):
                        row_buffer[j] += first_steps[t - 1, source, i] * forward[t - 1, source, j]
                for j in range(column_count):
                    prior = 0.0
                    for source in range(column_count):
                        prior += row_buffer[source] * second_steps[t - 1, source, j]
                    forward[t, i, j] *= prior
            scales[t] += forward[t, i].sum()
        for i in range(row_count):
            for j in range(column_count):
                forward[t, i, j] /= scales[t]
    return forward, scales
