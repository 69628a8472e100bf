"""Word N-HMMs, trained by EM on many instances of the word (section 2.2)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from chimesep.hmm.forward_backward import SparseChain, compute_state_posteriors
from chimesep.hmm.graph import estimate_self_loop_probabilities
from chimesep.nfhmm import plca

WARM_UP_ITERATIONS = 5  # M-steps on a uniform segmentation, which make the states distinct
MIN_ACTIVE_POSTERIOR = 1e-6
MIN_NONZERO_POSTERIOR = np.exp(-30)  # lower values would give denormal floats, which are slow


@dataclass(frozen=True)
class Nhmm:
    """A left-to-right non-negative HMM (section 2.1). Each state has a dictionary of spectra."""

    dictionaries: np.ndarray  # (states, components, bins)
    self_loop_probability: np.ndarray  # (states,); the only other transition is to the next state


def iterate_word_em(
    instances: Sequence[np.ndarray],
    *,
    state_count: int,
    component_count: int,
    rng: np.random.Generator,
    over_relaxation: float = 1.0,
) -> Iterator[tuple[Nhmm, float]]:
    """Yield the model after each EM iteration, and the log likelihood before it, indefinitely.

    `instances` are the (frames, bins) counts of one word's occurrences. The M-step is equations 2
    to 4. See `plca.run_em_step` for `over_relaxation`.
    """
    instances = [_repeat_frames(instance, min_length=state_count) for instance in instances]
    counts = np.concatenate(instances)
    lengths = [len(instance) for instance in instances]
    boundaries = np.cumsum([0, *lengths])
    uniform_states = np.concatenate(
        [np.arange(length) * state_count // length for length in lengths]
    )
    posteriors = (uniform_states == np.arange(state_count)[:, None]).astype(np.float32)
    weights = [plca.init_uniform_weights(len(counts), component_count) for _ in range(state_count)]
    dictionaries = [
        plca.init_random_dictionary(counts[row > 0], component_count, rng) for row in posteriors
    ]

    def run_m_step(posteriors: np.ndarray, is_active: np.ndarray) -> tuple[Nhmm, np.ndarray]:
        """Return the new model and its (states, frames) log likelihoods, -inf where inactive."""
        scores = np.full(is_active.shape, -np.inf)
        for state, frames in enumerate(map(np.flatnonzero, is_active)):
            state_counts = counts[frames]
            state_weights, dictionaries[state] = plca.run_em_step(  # equations 2 and 3
                state_counts,
                weights[state][frames],
                dictionaries[state],
                posteriors[state, frames],
                over_relaxation=over_relaxation,
            )
            weights[state][frames] = state_weights
            scores[state, frames] = plca.compute_frame_log_likelihoods(
                state_counts, state_weights, dictionaries[state]
            )
        # Equation 4. It reduces to this form because every instance leaves each state exactly once.
        self_loop_probability = estimate_self_loop_probabilities(
            posteriors.sum(axis=1, dtype=float), np.array(len(instances))
        )
        return Nhmm(np.array(dictionaries), self_loop_probability), scores

    for _ in range(WARM_UP_ITERATIONS):
        model, scores = run_m_step(posteriors, np.ones(posteriors.shape, bool))
    while True:
        posteriors, log_likelihood = _run_e_step(model, scores, boundaries)
        # For speed, a state fits only frames with a non-negligible posterior, and their neighbours.
        is_active = maximum_filter1d(posteriors > MIN_ACTIVE_POSTERIOR, 3)
        model, scores = run_m_step(posteriors, is_active)
        yield model, log_likelihood


def _repeat_frames(instance: np.ndarray, min_length: int) -> np.ndarray:
    length = max(len(instance), min_length)
    return instance[np.arange(length) * len(instance) // length]


def _run_e_step(
    model: Nhmm, scores: np.ndarray, boundaries: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the (states, frames) posteriors, and the log likelihood of all instances.

    Each instance starts in the first state, and ends by leaving the last state.
    """
    self_loops = model.self_loop_probability
    transitions = np.diag(self_loops) + np.diag(1 - self_loops[:-1], k=1)
    start, end = np.zeros((2, len(self_loops)))
    start[0] = 1
    end[-1] = 1 - self_loops[-1]
    with np.errstate(divide="ignore"):
        chain = SparseChain.from_dense(np.log(start), np.log(transitions), np.log(end))
    posteriors, log_likelihood = compute_state_posteriors(scores.T, chain, boundaries)
    posteriors[posteriors <= MIN_NONZERO_POSTERIOR] = 0
    return np.ascontiguousarray(posteriors.T, np.float32), log_likelihood
