"""Ergodic N-HMMs, which have no grammar: any state may follow any other (the paper's reference 3).

For speed, training and separation first shortlist a few states for each frame. Inference is exact
over the shortlisted states.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chimesep.dsp.clustering import find_nearest_centres, fit_kmeans
from chimesep.dsp.pooling import pool_upper_bins, unpool_upper_bins
from chimesep.hmm.graph import SILENCE, Graph
from chimesep.hmm.shortlists import ShortlistChain, run_shortlist_forward_backward
from chimesep.nfhmm import plca
from chimesep.nfhmm.nhmm import Nhmm
from chimesep.nfhmm.pairs import InteractionModel, Pairs, fit_pairs
from chimesep.nfhmm.separation import Separation, Source
from chimesep.settings import DEFAULTS

TRAINING_SHORTLIST_SIZE = 2  # states per frame
WARM_UP_ITERATIONS = 6  # M-steps on the k-means assignment, before the first E-step
TRANSITION_PSEUDOCOUNT = 4.0  # per source state, divided among all targets, so that none is zero
SEPARATION_SHORTLIST_SIZE = 7  # states per talker per frame
MIN_RECONSTRUCTION_POSTERIOR = 1e-4


class ErgodicNhmm(NamedTuple):
    """A speaker's N-HMM with a full transition matrix."""

    dictionaries: np.ndarray  # (states, components, bins)
    transitions: np.ndarray  # (states, states) probabilities, from the row to the column

    def restrict_bins(self, bins: slice) -> ErgodicNhmm:
        """Return the model for a band-limited recording that has only `bins`."""
        dictionaries = plca.normalise_distributions(self.dictionaries[..., bins])
        return self._replace(dictionaries=dictionaries)

    def make_source(self) -> Source:
        """Return the model as a `Source`, to be paired with a talker that has a grammar."""
        self_loops = self.transitions.diagonal()
        graph = build_ergodic_graph(np.arange(len(self_loops)), self.transitions)
        return Source(Nhmm(self.dictionaries, self_loops), graph)


def build_ergodic_graph(states: np.ndarray, transition_weights: np.ndarray) -> Graph:
    """Return a graph with one node for each of `states`, an arc between any two, and no words.

    The arcs from a node are proportional to the off-diagonal entries in its row of the
    (nodes, nodes) `transition_weights`.
    """
    source, target = np.nonzero(states[:, None] != states)
    arc_weights = transition_weights[source, target]
    return Graph(
        state=states,
        word=np.full(len(states), SILENCE),
        begins_word=np.zeros(len(states), bool),
        start=np.zeros(len(states)),
        end=np.zeros(len(states)),
        source=source,
        target=target,
        arc_log_probability=np.log(arc_weights / np.bincount(source, arc_weights)[source]),
    )


def train_ergodic_nhmm(
    counts: np.ndarray,
    *,
    state_count: int,
    component_count: int,
    iterations: int,
    rng: np.random.Generator,
) -> ErgodicNhmm:
    """Train by EM (equations 2 to 4) on (frames, bins) counts, from a k-means initialisation."""
    bin_count = counts.shape[1]
    counts = pool_upper_bins(counts)
    shortlists = _cluster_frames(counts, state_count, rng)
    state_count = int(shortlists.max()) + 1
    # For each state: its (frame, rank) indices in the shortlists, and those frames' counts.
    indices = [np.nonzero(shortlists == state) for state in range(state_count)]
    state_counts = [counts[frames] for frames, _ in indices]
    weights = [plca.init_uniform_weights(len(frames), component_count) for frames in state_counts]
    dictionaries = [
        plca.init_random_dictionary(frames, component_count, rng) for frames in state_counts
    ]
    posteriors = np.full(shortlists.shape, 1e-3, np.float32)
    posteriors[:, 0] = 1
    transition_counts = np.zeros((state_count, state_count))
    np.add.at(transition_counts, (shortlists[:-1, 0], shortlists[1:, 0]), 1)
    scores = np.empty(shortlists.shape)
    single_state = ShortlistChain(np.zeros((len(counts), 1), np.int64), np.ones((1, 1)))
    for iteration in range(WARM_UP_ITERATIONS + iterations):
        if iteration >= WARM_UP_ITERATIONS:
            for state, index in enumerate(indices):
                scores[index] = plca.compute_frame_log_likelihoods(
                    state_counts[state], weights[state], dictionaries[state]
                )
            chain = ShortlistChain(shortlists, _estimate_transitions(transition_counts))
            pair_posteriors, transition_counts, _ = run_shortlist_forward_backward(
                scores[..., None], chain, single_state
            )
            posteriors = pair_posteriors[..., 0].astype(np.float32) + np.float32(
                plca.MIN_PROBABILITY
            )
        for state, index in enumerate(indices):
            weights[state], dictionaries[state] = plca.run_em_step(  # equations 2 and 3
                state_counts[state],
                weights[state],
                dictionaries[state],
                posteriors[index],
                over_relaxation=1.5,
            )
    transitions = _estimate_transitions(transition_counts)
    return ErgodicNhmm(unpool_upper_bins(np.array(dictionaries), bin_count), transitions)


def _cluster_frames(counts: np.ndarray, cluster_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (frames, shortlist) indices of the nearest clusters, renumbered to omit empty ones."""
    shapes = np.sqrt(plca.normalise_distributions(counts))
    levels = counts.sum(axis=1, dtype=float)
    # Sample frames in proportion to their level. Otherwise half of the states would model pauses.
    sample = rng.choice(len(counts), len(counts), p=levels / levels.sum())
    centres = fit_kmeans(shapes[sample], cluster_count, rng)
    nearest = find_nearest_centres(shapes, centres, TRAINING_SHORTLIST_SIZE)
    return np.unique(nearest, return_inverse=True)[1].reshape(len(counts), -1)


def _estimate_transitions(transition_counts: np.ndarray) -> np.ndarray:
    """Apply equation 4, with additive smoothing."""
    pseudocount = TRANSITION_PSEUDOCOUNT / len(transition_counts)
    return plca.normalise_distributions(transition_counts + pseudocount)


def shortlist_states(counts: np.ndarray, models: Sequence[ErgodicNhmm]) -> list[np.ndarray]:
    """Return each model's (frames, shortlist) states with the most weight in a sparse PLCA fit."""
    return [
        np.argsort(-model_weights, axis=1)[:, :SEPARATION_SHORTLIST_SIZE].copy()
        for model_weights in plca.fit_state_weights(
            counts, [model.dictionaries for model in models]
        )
    ]


def separate_mixture(
    counts: np.ndarray,
    first: ErgodicNhmm,
    second: ErgodicNhmm,
    iterations: int = DEFAULTS.nfhmm.free_iterations,
) -> Separation:
    """Run the N-FHMM (section 3.2) on (frames, bins) counts, over the shortlisted states."""
    frame_count, bin_count = counts.shape
    counts = pool_upper_bins(counts)
    first = first._replace(dictionaries=pool_upper_bins(first.dictionaries))
    second = second._replace(dictionaries=pool_upper_bins(second.dictionaries))
    first_states, second_states = shortlist_states(counts, [first, second])
    frames = np.arange(frame_count)
    grid = np.broadcast_arrays(
        frames[:, None, None], first_states[:, :, None], second_states[:, None, :]
    )
    pairs = Pairs(*(indices.ravel() for indices in grid))
    interaction = InteractionModel(
        np.ascontiguousarray(counts), first.dictionaries, second.dictionaries
    )
    weights = interaction.init_weights(pairs)
    scores = fit_pairs(interaction, pairs, weights, iterations)
    posteriors, _, log_likelihood = run_shortlist_forward_backward(
        scores.astype(float).reshape(grid[0].shape),
        ShortlistChain(first_states, first.transitions),
        ShortlistChain(second_states, second.transitions),
    )
    weights *= posteriors.reshape(-1, 1).astype(np.float32)
    is_likely = posteriors.ravel() > MIN_RECONSTRUCTION_POSTERIOR
    first_estimate, second_estimate = (
        unpool_upper_bins(estimate, bin_count)
        for estimate in interaction.reconstruct_sources(
            pairs.select_subset(is_likely), weights[is_likely]
        )
    )
    # Every transition is allowed, so the most likely pair of each frame forms a valid path.
    pairs_per_frame = posteriors[0].size
    best_pairs = posteriors.reshape(frame_count, -1).argmax(axis=1) + pairs_per_frame * frames
    no_words = np.empty((0, 3), int)
    return Separation(
        estimates=(first_estimate, second_estimate),
        words=(no_words, no_words),
        log_likelihood=log_likelihood,
        pruned_fraction=1 - pairs_per_frame / (len(first.transitions) * len(second.transitions)),
        path=np.column_stack([pairs.first, pairs.second])[best_pairs],
    )
