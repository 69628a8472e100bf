"""Decoding graphs, Viterbi, forward-backward and GMM training."""

from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import GMMHMM
from scipy.special import softmax

from chimesep.hmm.forward_backward import (
    SparseChain,
    compute_state_posteriors,
    run_forward_backward,
)
from chimesep.hmm.gmm import GmmHmm
from chimesep.hmm.graph import build_graph, build_sentence_graph
from chimesep.hmm.shortlists import ShortlistChain, run_shortlist_forward_backward
from chimesep.hmm.training import (
    accumulate_statistics,
    estimate_parameters,
    init_flat_model,
    segment_uniformly,
    split_gaussians,
)
from chimesep.hmm.viterbi import run_viterbi


def decode_words(graph, states):
    """Decode frames that each strongly favour one of `states`. State -1 is silence."""
    scores = np.where(np.array(states)[:, None] == graph.state, 0, -50)
    path = run_viterbi(graph, scores, np.full(graph.state.max() + 1, 0.5))
    return path.extract_words(graph).tolist()


def make_random_chain(rng, state_count):
    """Return log start, transition and end weights. Some of each are -inf."""
    log_start, log_end = rng.normal(size=(2, state_count))
    log_transitions = rng.normal(size=(state_count, state_count))
    log_start[-1] = log_end[0] = log_transitions[-1, 0] = -np.inf
    return log_start, log_transitions, log_end


def enumerate_paths(chain, frame_count):
    """Yield every state sequence with its log weight."""
    log_start, log_transitions, log_end = chain
    for path in product(range(len(log_start)), repeat=frame_count):
        log_weight = log_transitions[path[:-1], path[1:]].sum() if frame_count > 1 else 0
        yield path, log_start[path[0]] + log_weight + log_end[path[-1]]


def test_log_likelihood_and_viterbi_path_match_hmmlearn():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(5, 3, 4))
    self_loops = rng.uniform(0.3, 0.8, 5)
    weights = rng.dirichlet(np.ones(3), 5)
    model = GmmHmm(weights, means, rng.uniform(0.5, 2, means.shape), self_loops)
    graph = build_graph([([0, 1], True)], [2, 3])
    reference = GMMHMM(5, 3, covariance_type="diag")
    reference.weights_ = model.weights
    reference.means_ = model.means
    reference.covars_ = model.variances
    reference.startprob_ = np.array([0.5, 0, 0.5, 0, 0])
    reference.transmat_ = np.diag(self_loops)
    for source, targets in enumerate([[1], [0, 2], [3], [4], [0, 2]]):
        reference.transmat_[source, targets] = (1 - self_loops[source]) / len(targets)
    features = reference.sample(80, random_state=1)[0]

    expected_log_likelihood, expected_states = reference.decode(features)
    path = model.decode_features(features.astype("f4"), graph._replace(end=np.zeros(5)))
    assert path.nodes.tolist() == expected_states.tolist()
    assert path.log_likelihood == pytest.approx(expected_log_likelihood, rel=1e-5)


def test_slots_can_repeat_and_keep_their_order():
    graph = build_graph([([0, 1], True), ([1], False)], [2, 2])
    assert decode_words(graph, [0, 1, 0, 0, 1, 2, 3]) == [[0, 0, 2], [0, 2, 5], [1, 5, 7]]
    assert decode_words(graph, [2, 3, 0, 1])[-1][0] == 1


def test_silence_is_optional_before_and_after_every_word():
    graph = build_graph([([0], False), ([1], False)], [2, 2], silence=True)
    assert decode_words(graph, [0, 1, 2, 3]) == [[0, 0, 2], [1, 2, 4]]
    assert decode_words(graph, [-1, -1, 0, 1, -1, 2, 3, 3, -1]) == [[0, 2, 4], [1, 5, 8]]


def test_too_few_frames_decode_to_no_words():
    assert decode_words(build_sentence_graph([0, 1], [2, 2]), [0, 1, 2]) == []


@pytest.mark.parametrize("max_product", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-12)])
def test_factorial_forward_backward_matches_path_enumeration(max_product, dtype, tolerance):
    rng = np.random.default_rng(0)
    chains = make_random_chain(rng, 3), make_random_chain(rng, 2)
    scores = rng.normal(0, 3, (4, 3, 2)).astype(dtype)
    scores[1, 0, 1] = -np.inf
    combine = np.maximum if max_product else np.logaddexp
    expected = np.full(scores.shape, -np.inf)
    for (first_path, first_weight), (second_path, second_weight) in product(
        *(enumerate_paths(chain, 4) for chain in chains)
    ):
        cells = range(4), first_path, second_path
        path_score = first_weight + second_weight + scores[cells].sum(dtype=float)
        expected[cells] = combine(expected[cells], path_score)

    sparse_chains = (
        SparseChain.from_dense(log_start, log_transitions.astype(dtype), log_end)
        for log_start, log_transitions, log_end in chains
    )
    actual, log_likelihood = run_forward_backward(scores, *sparse_chains, max_product=max_product)
    assert actual.dtype == dtype
    assert log_likelihood == pytest.approx(combine.reduce(expected[0].ravel()), abs=tolerance)
    expected -= expected.max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def test_state_posteriors_of_concatenated_sequences_match_path_enumeration():
    rng = np.random.default_rng(0)
    chain = make_random_chain(rng, 3)
    sequences = [rng.normal(-1000, 3, (length, 3)) for length in (4, 1, 3)]
    expected = [np.full(scores.shape, -np.inf) for scores in sequences]
    for scores, log_joint in zip(sequences, expected, strict=True):
        for path, log_weight in enumerate_paths(chain, len(scores)):
            cells = range(len(scores)), path
            log_joint[cells] = np.logaddexp(log_joint[cells], log_weight + scores[cells].sum())

    posteriors, log_likelihood = compute_state_posteriors(
        np.concatenate(sequences), SparseChain.from_dense(*chain), np.array([0, 4, 5, 8])
    )
    np.testing.assert_allclose(posteriors, softmax(np.concatenate(expected), axis=1), rtol=1e-9)
    expected_total = sum(np.logaddexp.reduce(log_joint[0]) for log_joint in expected)
    assert log_likelihood == pytest.approx(expected_total, abs=1e-9)


def test_shortlist_forward_backward_matches_path_enumeration():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 2, (3, 2, 2))
    chains = []
    for _ in range(2):
        shortlists = np.array([rng.permutation(4)[:2] for _ in range(3)])
        chains.append(ShortlistChain(shortlists, rng.dirichlet(np.ones(4), 4)))
    posteriors = np.zeros_like(scores)
    transition_counts = np.zeros((4, 4))
    for paths in product(product(range(2), repeat=3), repeat=2):
        first_states = chains[0].shortlists[range(3), paths[0]]
        second_states = chains[1].shortlists[range(3), paths[1]]
        weight = np.exp(scores[range(3), *paths].sum())
        weight *= chains[0].transitions[first_states[:-1], first_states[1:]].prod()
        weight *= chains[1].transitions[second_states[:-1], second_states[1:]].prod()
        posteriors[range(3), *paths] += weight
        np.add.at(transition_counts, (first_states[:-1], first_states[1:]), weight)
    total = posteriors[0].sum()

    actual = run_shortlist_forward_backward(scores, *chains)
    expected = posteriors / total, transition_counts / total, np.log(total)
    for actual_value, expected_value in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_value, expected_value)


def test_flat_start_training_recovers_true_parameters():
    rng = np.random.default_rng(0)
    means = 6 * rng.normal(size=(4, 5))
    sentences = []
    for _ in range(80):
        graph = build_sentence_graph(rng.permutation(2).tolist(), [2, 2])
        states = np.repeat(graph.state, rng.integers(3, 8, 4))
        sentences.append((rng.normal(means[states]).astype("f4"), graph))
    model = init_flat_model(4, 5)
    uniform = [(features, segment_uniformly(len(features), graph)) for features, graph in sentences]
    for iteration in range(5):
        statistics = accumulate_statistics(model, sentences if iteration else uniform)
        model = estimate_parameters(statistics, model, prior_frames=0.01, variance_floor=0.001)
    np.testing.assert_allclose(model.means[:, 0], means, atol=0.2)
    np.testing.assert_allclose(model.variances, 1, atol=0.25)
    np.testing.assert_allclose(model.self_loop_probability, 0.8, atol=0.03)
    split_model = split_gaussians(model, 2)
    np.testing.assert_allclose(split_model.means.mean(axis=1), model.means[:, 0])
    np.testing.assert_allclose(split_model.weights, 0.5)
