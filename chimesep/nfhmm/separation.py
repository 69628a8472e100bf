"""The N-FHMM: a model of a mixture that combines two speakers' N-HMMs (section 3)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from chimesep.dsp.activity import estimate_noise_floor
from chimesep.dsp.pooling import pool_to_bands
from chimesep.hmm.graph import SILENCE, Graph, build_graph
from chimesep.hmm.viterbi import StatePath
from chimesep.messages import InputError
from chimesep.nfhmm.lattice import Chain, Lattice
from chimesep.nfhmm.nhmm import Nhmm
from chimesep.nfhmm.pairs import InteractionModel, Pairs, fit_pairs
from chimesep.nfhmm.plca import normalise_distributions
from chimesep.nfhmm.screening import estimate_beam_log_likelihood, screen_pairs
from chimesep.settings import DEFAULTS, Nfhmm

FULL_RESOLUTION_ITERATIONS = 8  # with screening, earlier EM iterations use the coarse model
ANCHOR_WINDOW_FRAMES = 5  # both talkers should be loud for this long around the anchor frame
MIN_RECONSTRUCTION_POSTERIOR = 1e-7
MAX_CELLS = {"screen": 200_000_000, "prune": 12_000_000, "full": 12_000_000}  # pairs * frames


@dataclass(frozen=True)
class Source:
    """A speaker's N-HMM, constrained by a grammar (section 2.3)."""

    model: Nhmm
    graph: Graph

    @cached_property
    def chain(self) -> Chain:
        """The graph with this speaker's self-loop probabilities."""
        return Chain(self.graph, self.model.self_loop_probability)

    @cached_property
    def dictionaries(self) -> np.ndarray:
        """The (nodes, components, bins) dictionaries of the graph's nodes."""
        return self.model.dictionaries[self.graph.state]

    @cached_property
    def coarse_dictionaries(self) -> np.ndarray:
        """The dictionaries pooled to (nodes, components, bands), for the beam search."""
        return pool_to_bands(self.model.dictionaries)[self.graph.state]

    def restrict_bins(self, bins: slice) -> Source:
        """Return the source for a band-limited recording that has only `bins`."""
        dictionaries = normalise_distributions(self.model.dictionaries[..., bins])
        return Source(Nhmm(dictionaries, self.model.self_loop_probability), self.graph)

    def relax_boundaries(self, *, open_start: bool, open_end: bool) -> Source:
        """Return the source for truncated speech, which may start or end in any state."""
        unconstrained = np.zeros(len(self.graph.state))
        start = unconstrained if open_start else self.graph.start
        end = unconstrained if open_end else self.graph.end
        return Source(self.model, self.graph._replace(start=start, end=end))


def add_silence_state(model: Nhmm, counts: np.ndarray) -> Nhmm:
    """Return the model with a dictionary for SILENCE appended: the noise floor of `counts`."""
    noise_floor = normalise_distributions(estimate_noise_floor(counts))
    silence = np.broadcast_to(noise_floor, model.dictionaries[:1].shape)
    dictionaries = np.concatenate([model.dictionaries, silence], dtype=np.float32)
    return Nhmm(dictionaries, model.self_loop_probability)


def make_silent_source(counts: np.ndarray, *, like: Source) -> Source:
    """Return a source whose only node is silence, with the same dictionary shape as `like`."""
    return Source(add_silence_state(like.model, counts), build_graph([], [], silence=True))


@dataclass(frozen=True)
class Separation:
    """The N-FHMM's result for one mixture. Each tuple has one item for each speaker."""

    estimates: tuple[np.ndarray, np.ndarray]  # (frames, bins) terms of each frame's distribution
    words: tuple[np.ndarray, np.ndarray]  # as returned by StatePath.extract_words
    log_likelihood: float  # of the best path
    pruned_fraction: (
        float  # the fraction of all pairs that was dropped before the last EM iteration
    )
    path: np.ndarray  # (frames, 2) most likely states


def separate_mixture(
    counts: np.ndarray, first: Source, second: Source, options: Nfhmm = DEFAULTS.nfhmm
) -> Separation:
    """Estimate both speakers' spectrograms, whose ratio gives the soft masks (section 3.2).

    `counts` is (frames, bins), scaled by `plca.scale_to_counts`. Each state pair gets
    `options.iterations` of EM. `options.search` selects the pairs:

    - "screen" fits only the pairs near the best paths of a beam search.
    - "prune" drops pairs whose log posterior is below `options.threshold` (section 3.3).
    - "full" fits all pairs.
    """
    check_mixture_length(len(counts), first, second, options.search)
    interaction = InteractionModel(
        np.ascontiguousarray(counts), first.dictionaries, second.dictionaries
    )
    lattice = Lattice(first.chain, second.chain)
    iterations = options.iterations
    if options.search == "screen":
        coarse_iterations = max(iterations - FULL_RESOLUTION_ITERATIONS, 0)
        coarse_model = _make_coarse_model(counts, first, second)
        pairs, weights = screen_pairs(coarse_model, lattice, coarse_iterations)
        iterations -= coarse_iterations
    else:
        pairs = Pairs.from_mask(np.ones((len(counts), *lattice.log_start.shape), bool))
        weights = interaction.init_weights(pairs)
    if options.search == "prune":
        # Section 3.3: every iteration drops the pairs whose posterior is below the threshold.
        for _ in range(iterations - 1):
            scores = interaction.make_score_array(pairs, fit_pairs(interaction, pairs, weights, 1))
            is_kept = lattice.compute_log_posteriors(scores)[pairs] >= options.threshold
            pairs = pairs.select_subset(is_kept)
            weights = weights[is_kept]
        iterations = 1
    scores = interaction.make_score_array(pairs, fit_pairs(interaction, pairs, weights, iterations))

    path, log_likelihood = lattice.find_best_path(scores)
    if first is second:
        _break_symmetry(scores, interaction, pairs, weights, path)
    posteriors = np.exp(lattice.compute_log_posteriors(scores)[pairs])
    # A silence dictionary models background noise, which belongs to neither speaker.
    split_index = first.dictionaries.shape[1]
    weights[first.graph.state[pairs.first] == SILENCE, :split_index] = 0
    weights[second.graph.state[pairs.second] == SILENCE, split_index:] = 0
    is_likely = posteriors > MIN_RECONSTRUCTION_POSTERIOR
    first_nodes, second_nodes = path.T
    return Separation(
        estimates=interaction.reconstruct_sources(
            pairs.select_subset(is_likely), weights[is_likely] * posteriors[is_likely, None]
        ),
        words=(
            _extract_words(first_nodes, first.graph),
            _extract_words(second_nodes, second.graph),
        ),
        log_likelihood=log_likelihood,
        pruned_fraction=1 - len(weights) / scores.size,
        path=np.column_stack([first.graph.state[first_nodes], second.graph.state[second_nodes]]),
    )


def estimate_log_likelihood(counts: np.ndarray, first: Source, second: Source) -> float:
    """Return a fast approximation of `Separation.log_likelihood`, for comparing talkers."""
    check_mixture_length(len(counts), first, second, "screen")
    coarse_model = _make_coarse_model(counts, first, second)
    return estimate_beam_log_likelihood(coarse_model, Lattice(first.chain, second.chain))


def check_mixture_length(frame_count: int, first: Source, second: Source, search: str) -> None:
    """Raise InputError if the mixture exceeds MAX_CELLS, or is too short for any sentence."""
    pair_count = len(first.graph.state) * len(second.graph.state)
    if frame_count * pair_count > MAX_CELLS[search]:
        raise InputError(
            f"the mixture has {frame_count} frames, but nfhmm.search={search} allows at most "
            f"{MAX_CELLS[search] // pair_count} with this grammar: cut it into sentences"
        )
    for source in first, second:
        log_completion = source.chain.compute_log_backward_variables(frame_count)[0]
        if np.isneginf(source.graph.start + log_completion).all():
            raise InputError(
                f"the mixture is too short for any sentence of the grammar ({frame_count} frames)"
            )


def _break_symmetry(
    scores: np.ndarray,
    interaction: InteractionModel,
    pairs: Pairs,
    weights: np.ndarray,
    path: np.ndarray,
) -> None:
    """Modify `scores` so that only the best path's pair is possible at one anchor frame.

    When both sources are one model, the posterior is symmetric and would give two equal outputs.
    The anchor fixes the permutation, and forward-backward extends it to the other frames. The
    anchor is where the quieter source is loudest, among frames where the two nodes differ.
    """
    is_on_path = (path[pairs.frame] == np.column_stack([pairs.first, pairs.second])).all(axis=1)
    estimates = interaction.reconstruct_sources(
        pairs.select_subset(is_on_path), weights[is_on_path]
    )
    quieter_fraction = np.minimum(*(estimate.sum(axis=1) for estimate in estimates))
    quieter_level = quieter_fraction * interaction.counts.sum(axis=1)
    quieter_level[path[:, 0] == path[:, 1]] = 0
    anchor_frame = uniform_filter1d(quieter_level, ANCHOR_WINDOW_FRAMES).argmax()
    scores[pairs.select_subset((pairs.frame == anchor_frame) & ~is_on_path)] = -np.inf


def _make_coarse_model(counts: np.ndarray, first: Source, second: Source) -> InteractionModel:
    coarse_counts = np.ascontiguousarray(pool_to_bands(counts))
    return InteractionModel(coarse_counts, first.coarse_dictionaries, second.coarse_dictionaries)


def _extract_words(nodes: np.ndarray, graph: Graph) -> np.ndarray:
    return StatePath(nodes, np.diff(nodes, prepend=-1) != 0, 0.0).extract_words(graph)
