"""The default search, a faster alternative to the pruning of section 3.3.

A beam search on a coarse model (pooled frequency bands) selects the pairs to be fitted exactly.
"""

import numpy as np

from chimesep.hmm.forward_backward import Arcs, propagate_message
from chimesep.kernel import kernel
from chimesep.nfhmm.hub import append_hub
from chimesep.nfhmm.lattice import Lattice
from chimesep.nfhmm.pairs import InteractionModel, Pairs, fit_pairs
from chimesep.nfhmm.plca import fit_state_weights

BEAM_EM_ITERATIONS = 3
# The beam and the final selection each have a margin and a maximum number of pairs per frame.
# A margin is a log probability below the best path, for a mean count of 1 per frame.
BEAM_MARGIN = 2.0
BEAM_SIZE = 1500
SELECTION_MARGIN = 0.3
SELECTION_SIZE = 100
NARROW_BEAM_SIZE = 100
ACOUSTIC_LOOK_AHEAD_WEIGHT = 2.0  # of a state's log weight in the frame; 1 to 4 differ little
TIE_TOLERANCE = 1e-3  # values this close are all kept, so that rounding cannot prune the best path
MIN_MARGIN_SCALE = 30.0  # transition costs do not decrease with the mean count


def screen_pairs(
    coarse_model: InteractionModel, lattice: Lattice, iterations: int
) -> tuple[Pairs, np.ndarray]:
    """Return the pairs on or near the best paths, and their weights after `iterations` of EM."""
    scores = np.full((len(coarse_model.counts), *lattice.log_start.shape), -np.inf, np.float32)
    _run_beam_search(coarse_model, lattice, BEAM_SIZE, scores)
    max_marginals = lattice.compute_max_marginals(scores)
    margin = SELECTION_MARGIN * _compute_margin_scale(coarse_model)
    mask = np.zeros(max_marginals.shape, bool)
    for frame_mask, values in zip(mask, max_marginals, strict=True):
        frame_mask.flat[_select_top_indices(values.ravel(), margin, SELECTION_SIZE)] = True
    pairs = Pairs.from_mask(mask)
    weights = coarse_model.init_weights(pairs)
    fit_pairs(coarse_model, pairs, weights, iterations)
    return pairs, weights


def estimate_beam_log_likelihood(coarse_model: InteractionModel, lattice: Lattice) -> float:
    """Return the best path's log likelihood in a narrow beam, which suffices to rank talkers."""
    no_scores = np.empty((0, 0, 0), np.float32)
    return _run_beam_search(coarse_model, lattice, NARROW_BEAM_SIZE, no_scores)


def _run_beam_search(
    coarse_model: InteractionModel, lattice: Lattice, beam_size: int, scores: np.ndarray
) -> float:
    """Return the best path's log likelihood, and fill `scores` unless it is empty.

    Only pairs that a surviving path reaches are fitted, so unambiguous frames cost less.
    """
    margin = BEAM_MARGIN * _compute_margin_scale(coarse_model)
    # Without this look-ahead, the beam would fill with paths that postpone their transition costs.
    look_ahead = (
        lattice.first.compute_log_backward_variables(len(coarse_model.counts)),
        lattice.second.compute_log_backward_variables(len(coarse_model.counts)),
    )
    if lattice.uses_half_steps:
        # Uniform transitions cannot rank the next states, so a sparse fit of the frame ranks them.
        # Otherwise the beam would omit the pairs in which both talkers change their state.
        counts, *dictionaries = coarse_model
        first_look_ahead, second_look_ahead = (
            append_hub(log_completion + ACOUSTIC_LOOK_AHEAD_WEIGHT * np.log(weights))
            for log_completion, weights in zip(
                look_ahead, fit_state_weights(counts, dictionaries), strict=True
            )
        )
        look_ahead = first_look_ahead, second_look_ahead
    first, second = lattice.make_sparse_chains(max_product=True)
    log_start = np.add.outer(first.log_start, second.log_start).astype(np.float32)
    arcs = first.forward_arcs, second.forward_arcs
    steps_per_frame = 2 if lattice.uses_half_steps else 1
    return _search_frames(
        coarse_model, log_start, arcs, steps_per_frame, look_ahead, margin, beam_size, scores
    )


@kernel
def _search_frames(
    coarse_model: InteractionModel,
    log_start: np.ndarray,
    arcs: tuple[Arcs, Arcs],
    steps_per_frame: int,
    look_ahead: tuple[np.ndarray, np.ndarray],
    margin: float,
    beam_size: int,
    scores: np.ndarray,
) -> float:
    counts, first_dictionaries, second_dictionaries = coarse_model
    component_count = first_dictionaries.shape[1] + second_dictionaries.shape[1]
    row_count, column_count = log_start.shape
    message = log_start.copy()
    priority = np.empty_like(message)
    joint = np.empty_like(message)
    row_buffer = np.empty(column_count, np.float32)
    log_likelihood = 0.0
    for frame in range(len(counts)):
        for i in range(row_count):
            for j in range(column_count):
                priority[i, j] = message[i, j] + look_ahead[0][frame, i] + look_ahead[1][frame, j]
                joint[i, j] = -np.inf
        beam = _select_top_indices(priority.ravel(), margin, beam_size)
        pairs = Pairs(np.full_like(beam, frame), np.empty_like(beam), np.empty_like(beam))
        for pair in range(len(beam)):
            pairs.first[pair], pairs.second[pair] = divmod(beam[pair], column_count)
        weights = np.full((len(beam), component_count), 1 / component_count, np.float32)
        for pair, score in enumerate(fit_pairs(coarse_model, pairs, weights, BEAM_EM_ITERATIONS)):
            i, j = pairs.first[pair], pairs.second[pair]
            joint[i, j] = message[i, j] + score
            if len(scores):
                scores[frame, i, j] = score
        for step in range(steps_per_frame if frame < len(counts) - 1 else 1):
            if step:
                message, joint = joint, message
            log_likelihood += float(propagate_message(message, joint, arcs, row_buffer, True))
    return log_likelihood


@kernel
def _select_top_indices(values: np.ndarray, margin: float, max_count: int) -> np.ndarray:
    """Return the indices of about `max_count` highest values, within `margin` of the maximum."""
    indices = np.empty(len(values), np.int64)
    candidates = np.empty_like(values)
    candidate_count = 0
    high = -np.inf
    for index, value in enumerate(values):
        if value >= high - margin and value > -np.inf:
            indices[candidate_count] = index
            candidates[candidate_count] = value
            candidate_count += 1
            high = max(high, value)
    # Find the threshold by bisection, which compiles much faster than np.partition.
    low = min_value = high - margin
    while candidate_count > max_count and high - low > TIE_TOLERANCE:
        middle = (low + high) / 2
        count_above = 0
        for index in range(candidate_count):
            count_above += candidates[index] >= middle
        low, high = (middle, high) if count_above >= max_count else (low, middle)
    selected_count = 0
    for index in range(candidate_count):
        indices[selected_count] = indices[index]
        selected_count += candidates[index] >= max(low - TIE_TOLERANCE, min_value)
    return indices[:selected_count]


def _compute_margin_scale(interaction: InteractionModel) -> float:
    """Return the mean count per frame, to which log likelihoods are proportional."""
    return max(float(interaction.counts.sum(axis=1).mean()), MIN_MARGIN_SCALE)
