"""Weighted grammars and bigrams, from the file to the decoding graph."""

import math
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest

from chimesep.corpus.bigram import estimate_bigram, read_arpa
from chimesep.corpus.grammar import Grammar, load_grammar, make_word_loop
from chimesep.corpus.vocabulary import estimate_word_durations
from chimesep.hmm.gmm import GmmHmm
from chimesep.hmm.graph import SILENCE_SELF_LOOP_PROBABILITY
from chimesep.hmm.sharing import share_gaussians
from chimesep.hmm.viterbi import run_viterbi
from chimesep.messages import InputError
from chimesep.models.decoding import StateScores

ARPA = """A preamble may mention \\data\\ and
\\1-grams:
\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-0.5\t</s>
-99\t<s>\t-0.25
-0.4\tup\t-0.1
-0.7\tdown

\\2-grams:
-0.2 <s> down
-0.3 up down
\\end\\
"""


def parse_jsgf(tmp_path, rule):
    path = tmp_path / "grammar.jsgf"
    path.write_text(f"public <sentence> = {rule};")
    return load_grammar(path)


def compute_sentence_probability(grammar, words, *, with_pauses=False, **options):
    """Return the graph's probability of the words, each of which has one state and one frame."""
    state_count = len(grammar.words)
    graph = grammar.build_graph(
        grammar.indexed_slots, [1] * state_count, silence=with_pauses, **options
    )
    states = [state for word in grammar.encode(words) for state in (word, -1)[: 1 + with_pauses]]
    scores = np.where(np.array(states)[:, None] == graph.state, 0, -np.inf)
    path = run_viterbi(graph, scores, np.full(state_count, 1e-12))
    pause_exits = (1 - SILENCE_SELF_LOOP_PROBABILITY) ** (with_pauses * (len(words) - 1))
    return math.exp(path.log_likelihood) / pause_exits


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("/3/ yes | /1/ no", {"yes": 0.75, "no": 0.25}),
        ("/1.5f/ yes | / 0 / no | /5e-1/ go on", {"yes": 0.75, "no": 0, "go on": 0.25}),
        ("/1/ (a | b) | /2/ (/1/ c | /3/ d e)", {"a": 1 / 6, "c": 1 / 6, "d e": 0.5}),
        ("(/1/ a | /4/ <NULL>) b (/1/ c | /1/ <NULL>)", {"a b": 0.1, "b": 0.4, "a b c": 0.1}),
        ("(/1/ a | /3/ b)+", {"a": 0.25, "b a b": 9 / 64}),
        ("/1/ a | /1/ b | /2/ a", {"a": 0.75}),
    ],
)
def test_jsgf_weights_are_probabilities(tmp_path, rule, expected):
    grammar = Grammar.from_json(parse_jsgf(tmp_path, rule).to_json())
    for sentence, probability in expected.items():
        assert compute_sentence_probability(grammar, sentence.split()) == pytest.approx(probability)


@pytest.mark.parametrize("language_weight", [0, 1, 10])
def test_a_word_of_weight_zero_is_never_recognised(tmp_path, language_weight):
    grammar = replace(parse_jsgf(tmp_path, "/1/ yes | /0/ no"), states=(1, 1))
    scores = StateScores(np.array([[-1e4, 0.0]]), np.full(2, 0.5), grammar, language_weight)
    assert grammar.decode(scores.decode_words(0)[:, 0]) == ["yes"]
    assert grammar.accepts(["no"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("/1/ yes | no", "2 alternatives has 1 weights"),
        ("/-1/ yes | /2/ no", "at least 0"),
        ("/0/ yes | /0/ no", "all weights"),
        ("yes /2/ no", "expected a word"),
    ],
)
def test_invalid_weights_are_refused(tmp_path, rule, message):
    with pytest.raises(InputError, match=message):
        parse_jsgf(tmp_path, rule)


def test_yaml_weights_equal_jsgf_weights(tmp_path):
    grammar = Grammar.parse({"slots": [{"words": ["yes", "no"], "weights": ["3", "1"]}]})
    assert grammar == parse_jsgf(tmp_path, "/6/ yes | /2/ no")


@pytest.mark.parametrize("with_pauses", [False, True])
def test_an_arpa_model_backs_off_and_keeps_its_context_in_a_pause(tmp_path, with_pauses):
    path = tmp_path / "model.arpa"
    path.write_bytes(("\ufeff" + ARPA).replace("\n", "\r\n").encode())
    words = ["up", "down", "left"]
    grammar = replace(make_word_loop(words, {}), bigram=read_arpa(path).to_bigram(words))
    grammar = Grammar.from_json(grammar.to_json())
    expected = {
        "down": -0.2 - 0.5,
        "up down": (-0.25 - 0.4) - 0.3 - 0.5,
        "down up": -0.2 - 0.4 + (-0.1 - 0.5),
        "left": -math.inf,
    }
    for sentence, value in expected.items():
        actual = compute_sentence_probability(grammar, sentence.split(), with_pauses=with_pauses)
        assert actual / len(words) == pytest.approx(10**value)  # the end is relative to 1 / words


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("up down", "no line"),
        (ARPA.removesuffix("\\end\\\n"), "truncated"),
        (ARPA.replace("-0.7", "0.7"), "line 11: expected a log10 probability"),
        (ARPA.replace("-0.3 up down", "-0.3 up"), "line 15"),
    ],
)
def test_an_invalid_arpa_file_is_refused(tmp_path, text, message):
    (tmp_path / "model.lm").write_text(text)
    with pytest.raises(InputError, match=message):
        read_arpa(tmp_path / "model.lm")


def test_the_estimated_bigram_approaches_a_planted_one():
    rng = np.random.default_rng(0)
    planted = rng.dirichlet(np.ones(5), 5)
    sentences = [[]]
    for _ in range(20_000):
        word = rng.choice(5, p=planted[sentences[-1][-1] if sentences[-1] else 4])
        sentences.append([]) if word == 4 else sentences[-1].append(word)
    estimate = np.exp(estimate_bigram(sentences, 4).log_probabilities)
    np.testing.assert_allclose(estimate, planted, atol=0.03)
    sparse_estimate = np.exp(estimate_bigram([[0, 1], [0]], 4).log_probabilities)
    np.testing.assert_allclose(sparse_estimate.sum(axis=1), 1, atol=1e-3)
    assert sparse_estimate.min() > 0


@pytest.mark.parametrize("seed", range(5))
def test_decoding_with_a_bigram_equals_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    bigram = estimate_bigram(rng.integers(4, size=(6, 3)).tolist(), 4)
    grammar = replace(make_word_loop(list("abcd"), {}), states=(1, 1, 0, 1), bigram=bigram)
    scores = rng.normal(0, 4, (6, 3))
    word_of_state = [0, 1, 3]

    def score_path(states):
        words = [4, *(word_of_state[state] for state in states), 4]
        language = sum(bigram.log_probabilities[pair] + np.log(4) for pair in pairwise(words))
        return scores[range(6), states].sum() + 3 * language

    best_states = max(product(range(3), repeat=6), key=score_path)
    words = StateScores(scores, np.full(3, 1e-30), grammar, 3).decode_words(0)
    assert words[:, 0].tolist() == [word_of_state[state] for state in best_states]


def test_word_durations_are_recovered_from_sentence_durations():
    rng = np.random.default_rng(0)
    planted = np.array([0.2, 0.7, 0.35, 0.5, 0.3])
    counts = rng.poisson(1, (300, 5)).astype(float)
    seconds = counts @ planted + rng.normal(0, 0.1, 300)
    estimate = estimate_word_durations(counts, seconds, phones=[3, 3, 2, 4, 3])
    np.testing.assert_allclose(estimate, planted, atol=0.02)


def test_a_rare_state_shares_the_nearest_gaussian_of_a_frequent_one():
    means = np.array([[0, 10], [20, 30], [50, 50]], float)[..., None]
    model = GmmHmm(np.full((3, 2), 0.5), means, np.ones((3, 2, 1)), np.full(3, 0.5))
    frequent = np.array([[0.0], [20]]), np.array([0, 1])
    rare = np.array([[11.0], [11]]), np.array([2, 2])
    shared = share_gaussians(model, [*[frequent] * 8, rare], min_visits=8)
    np.testing.assert_array_equal(shared.means[:2], means[:2])
    np.testing.assert_allclose(shared.means[2, :, 0], [11, (2 * 11 + 10 * 10) / 12], rtol=1e-4)
    np.testing.assert_allclose(shared.weights[2], [0.5, 0.5])
