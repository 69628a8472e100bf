"""The Viterbi algorithm, for forced alignment and for both recognisers."""

from typing import NamedTuple

import numpy as np

from chimesep.hmm.graph import SILENCE, Graph
from chimesep.kernel import kernel


class StatePath(NamedTuple):
    """A path through a graph. It is empty if there are too few frames for any sentence."""

    nodes: np.ndarray  # (frames,)
    entered: np.ndarray  # (frames,) True if the node was reached by an arc, not by its self-loop
    log_likelihood: float

    def extract_words(self, graph: Graph) -> np.ndarray:
        """Return (words, 3) rows: word index, start frame, and stop frame (exclusive)."""
        starts = np.flatnonzero(self.entered & graph.begins_word[self.nodes])
        stops = np.append(starts, len(self.nodes))[1:]
        words = np.column_stack([graph.word[self.nodes[starts]], starts, stops])
        return words[words[:, 0] != SILENCE]


def run_viterbi(graph: Graph, scores: np.ndarray, self_loop_probability: np.ndarray) -> StatePath:
    """Return the most likely path, given the (frames, nodes) log likelihoods `scores`."""
    self_loops = graph.get_node_self_loops(self_loop_probability)
    arc_weights = np.log1p(-self_loops)[graph.source] + graph.arc_log_probability
    arcs = graph.source, graph.target, arc_weights
    is_entry = graph.begins_word & (graph.state != SILENCE)
    scores = np.ascontiguousarray(scores, np.float32)
    return StatePath(
        *_find_best_path(scores, graph.start, graph.end, np.log(self_loops), arcs, is_entry)
    )


@kernel
def _find_best_path(
    scores: np.ndarray,
    log_start: np.ndarray,
    log_end: np.ndarray,
    log_self_loops: np.ndarray,
    arcs: tuple[np.ndarray, np.ndarray, np.ndarray],
    is_entry: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Run Viterbi's recursion and backtrace. `is_entry` marks the first node of each word.

    Most arcs of a word loop lead to entry nodes. For speed, a run of such arcs from one source is
    skipped if it cannot raise the lowest score of an entry node. That does not change the result.
    """
    source, target, weight = arcs
    single_arcs, runs, max_weights = _find_arc_runs(arcs, is_entry)
    entries = np.flatnonzero(is_entry)
    lower_bounds = np.empty(len(is_entry))
    frame_count, node_count = scores.shape
    backpointers = np.empty((frame_count, node_count), np.int32)  # -1 for a self-loop
    path_scores = np.empty(node_count)  # up to and including the current frame's emission
    next_scores = log_start.copy()  # after the transition into the next frame
    for frame in range(frame_count):
        for node in range(node_count):
            path_scores[node] = next_scores[node] + scores[frame, node]
            next_scores[node] = path_scores[node] + log_self_loops[node]
            backpointers[frame, node] = -1
        for arc in single_arcs:
            candidate = path_scores[source[arc]] + weight[arc]
            if candidate > next_scores[target[arc]]:
                next_scores[target[arc]] = candidate
                backpointers[frame, target[arc]] = source[arc]

        best_run, best_score = -1, -np.inf
        for run in range(len(runs)):
            if path_scores[source[runs[run, 0]]] > best_score:
                best_run, best_score = run, path_scores[source[runs[run, 0]]]
        if best_run < 0:
            continue
        for entry in entries:
            lower_bounds[entry] = next_scores[entry]
        for arc in range(runs[best_run, 0], runs[best_run, 1]):
            lower_bounds[target[arc]] = max(lower_bounds[target[arc]], best_score + weight[arc])
        threshold = np.inf
        for entry in entries:
            threshold = min(threshold, lower_bounds[entry])
        for run in range(len(runs)):
            node = source[runs[run, 0]]
            if path_scores[node] + max_weights[run] >= threshold:
                for arc in range(runs[run, 0], runs[run, 1]):
                    candidate = path_scores[node] + weight[arc]
                    if candidate > next_scores[target[arc]]:
                        next_scores[target[arc]] = candidate
                        backpointers[frame, target[arc]] = node

    node = 0
    log_likelihood = -np.inf
    for final_node in range(node_count):
        if path_scores[final_node] + log_end[final_node] > log_likelihood:
            node = final_node
            log_likelihood = path_scores[final_node] + log_end[final_node]
    path_length = frame_count if log_likelihood > -np.inf else 0
    path = np.empty(path_length, np.int64)
    entered = np.empty(path_length, np.bool_)
    for frame in range(path_length - 1, -1, -1):
        path[frame] = node
        entered[frame] = frame == 0 or backpointers[frame - 1, node] >= 0
        if frame > 0 and entered[frame]:
            node = backpointers[frame - 1, node]
    return path, entered, log_likelihood


@kernel
def _find_arc_runs(
    arcs: tuple[np.ndarray, np.ndarray, np.ndarray], is_entry: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arcs to other nodes than entries, and the (start, stop) runs of the other arcs.

    A run has one source. The last array is each run's maximum weight.
    """
    source, target, weight = arcs
    single_arcs = np.empty(len(source), np.int64)
    runs = np.empty((len(source), 2), np.int64)
    max_weights = np.empty(len(source))
    single_count = run_count = 0
    for arc in range(len(source)):
        if not is_entry[target[arc]]:
            single_arcs[single_count] = arc
            single_count += 1
            continue
        if arc == 0 or source[arc] != source[arc - 1] or not is_entry[target[arc - 1]]:
            runs[run_count, 0] = arc
            max_weights[run_count] = -np.inf
            run_count += 1
        runs[run_count - 1, 1] = arc + 1
        max_weights[run_count - 1] = max(max_weights[run_count - 1], weight[arc])
    return single_arcs[:single_count], runs[:run_count], max_weights[:run_count]
