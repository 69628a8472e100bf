"""The N-HMM, N-FHMM and PLCA, checked against enumeration and direct forms of the equations."""

from collections import Counter
from itertools import islice, product

import numpy as np
import pytest
from scipy.special import logsumexp
from test_finder import read_sentence

from chimesep.blas_threads import limit_blas_threads
from chimesep.corpus.grammar import Grammar
from chimesep.corpus.mixing import equalise_levels
from chimesep.hmm.graph import SILENCE, build_graph
from chimesep.messages import InputError
from chimesep.models import plca_size
from chimesep.models.front_end import FrontEnd
from chimesep.models.plca_size import select_component_count
from chimesep.models.plca_talker import PlcaTalker
from chimesep.models.separator import Separator
from chimesep.models.talker import Talker
from chimesep.nfhmm import plca, screening
from chimesep.nfhmm.lattice import Lattice
from chimesep.nfhmm.nhmm import Nhmm, iterate_word_em
from chimesep.nfhmm.pair_search import select_talkers
from chimesep.nfhmm.separation import Source, estimate_log_likelihood, separate_mixture
from chimesep.scoring.bss_eval import compute_bss_eval
from chimesep.settings import Nfhmm, Plca

SLOTS = [([0, 1], False), ([2], False)]
STATE_COUNTS = [1, 1, 1]


def make_random_source(rng, slots=SLOTS, state_counts=STATE_COUNTS, bin_count=8):
    state_count = sum(state_counts)
    dictionaries = rng.dirichlet(np.full(bin_count, 0.3), (state_count, 2)).astype("f4") + 1e-6
    model = Nhmm(dictionaries, rng.uniform(0.3, 0.8, state_count))
    return Source(model, build_graph(slots, state_counts))


def enumerate_paths(self_loops, frame_count):
    """Yield every state sequence of the grammar SLOTS, with its log probability."""
    for word, length in product([0, 1], range(1, frame_count)):
        probability = 0.5 * self_loops[word] ** (length - 1) * (1 - self_loops[word])
        probability *= self_loops[2] ** (frame_count - length - 1)
        yield [word] * length + [2] * (frame_count - length), np.log(probability)


def fit_frame_weights(frame, dictionary, iterations):
    weights = np.full(len(dictionary), 1 / len(dictionary))
    for _ in range(iterations):
        posterior = weights[:, None] * dictionary / (weights @ dictionary)
        weights = posterior @ frame / frame.sum()
    return weights


@pytest.mark.parametrize("search", ["full", "prune", "screen"])
@pytest.mark.parametrize("seed", range(3))
def test_nfhmm_matches_path_enumeration(search, seed):
    rng = np.random.default_rng(seed)
    first = make_random_source(rng)
    second = make_random_source(rng)
    counts = rng.random((5, 8), np.float32)
    log_joints = []
    path_estimates = []
    for (first_path, first_log_prior), (second_path, second_log_prior) in product(
        enumerate_paths(first.model.self_loop_probability, 5),
        enumerate_paths(second.model.self_loop_probability, 5),
    ):
        estimates = np.zeros((2, 5, 8))
        for t in range(5):
            dictionary = np.vstack(
                [first.model.dictionaries[first_path[t]], second.model.dictionaries[second_path[t]]]
            )
            weights = fit_frame_weights(counts[t], dictionary, 6)
            estimates[:, t] = weights[:2] @ dictionary[:2], weights[2:] @ dictionary[2:]
        log_likelihood = np.sum(counts * np.log(estimates.sum(axis=0)))
        log_joints.append(first_log_prior + second_log_prior + log_likelihood)
        path_estimates.append(estimates)
    expected = np.tensordot(np.exp(log_joints - logsumexp(log_joints)), path_estimates, 1)

    result = separate_mixture(counts, first, second, Nfhmm(search=search, iterations=6))
    np.testing.assert_allclose(
        result.estimates, expected, atol=2e-3 if search == "screen" else 1e-5
    )
    assert result.log_likelihood == pytest.approx(max(log_joints), abs=1e-3)


@pytest.mark.parametrize("search", ["prune", "screen"])
@pytest.mark.parametrize("same_talker", [False, True])
def test_search_recovers_true_sentences_and_prunes_most_pairs(search, same_talker):
    rng = np.random.default_rng(0)
    slots = [(range(5), False), (range(5, 10), False)]
    first = make_random_source(rng, slots, [2] * 10, bin_count=100)
    second = first if same_talker else make_random_source(rng, slots, [2] * 10, bin_count=100)
    first_states = np.repeat([2, 3, 14, 15], 5)
    second_states = np.repeat([8, 9, 10, 11], [3, 4, 6, 7])
    first_spectra = first.model.dictionaries[first_states].mean(axis=1)
    second_spectra = second.model.dictionaries[second_states].mean(axis=1)
    result = separate_mixture(
        3000 * (first_spectra + second_spectra), first, second, Nfhmm(search=search)
    )
    order = np.argsort([words[0, 0] for words in result.words])
    assert [result.words[index].tolist() for index in order] == [
        [[1, 0, 10], [7, 10, 20]],
        [[4, 0, 7], [5, 7, 20]],
    ]
    np.testing.assert_allclose(2 * result.estimates[order[0]], first_spectra, atol=0.01)
    assert result.pruned_fraction > 0.9
    assert result.path[:, order[0]].tolist() == first_states.tolist()
    assert result.path[:, order[1]].tolist() == second_states.tolist()


def make_random_talker(rng):
    """Return a talker with silence and two slots. The states of word k are 2k and 2k + 1."""
    slots = [{"words": ["a", "b"]}, {"words": ["c", "d"]}]
    grammar = Grammar.parse({"slots": slots, "phones": dict.fromkeys("abcd", 2)})
    front_end = FrontEnd.at(8000)
    dictionaries = rng.dirichlet(np.full(front_end.bin_count, 0.05), (9, 2)).astype("f4") + 1e-6
    return Talker("ann", Nhmm(dictionaries, rng.uniform(0.3, 0.8, 8)), grammar, front_end)


@pytest.mark.parametrize(
    ("states", "expected_models"),
    [
        ([0, 1, SILENCE, 4, 5], {"none", "word-loop", "grammar", "transcript"}),
        ([2, 3, 4, 5], {"none", "word-loop", "grammar"}),
        ([4, 5, SILENCE, 0, 1, 0, 1], {"none", "word-loop"}),
        ([1, SILENCE, 0, 5, 2], {"none"}),
    ],
)
def test_each_language_model_adds_one_constraint(states, expected_models):
    rng = np.random.default_rng(0)
    talker, other_talker = make_random_talker(rng), make_random_talker(rng)
    true_path = np.repeat(states, 3)
    spectra = talker.nhmm.dictionaries[true_path] + other_talker.nhmm.dictionaries[SILENCE]
    sources = {
        "none": talker.make_ergodic_source(),
        "word-loop": talker.make_word_loop_source(),
        "grammar": talker.make_source(),
        "transcript": talker.make_transcript_source(["a", "c"]),
    }
    other_source = other_talker.make_ergodic_source()
    paths = {
        name: separate_mixture(30 * spectra.mean(axis=1), source, other_source).path[:, 0]
        for name, source in sources.items()
    }
    assert {name for name, path in paths.items() if (path == true_path).all()} == expected_models
    assert not talker.has_loop_grammar


@pytest.mark.parametrize("search", ["full", "prune", "screen"])
@pytest.mark.parametrize("same_talker", [False, True])
def test_half_steps_match_dense_transitions(search, same_talker, monkeypatch):
    rng = np.random.default_rng(0)
    first = make_random_talker(rng).make_ergodic_source()
    second = first if same_talker else make_random_talker(rng).make_ergodic_source()
    np.testing.assert_allclose(np.exp(first.chain.transitions).sum(axis=1), 1, rtol=1e-6)
    spectra = sum(source.dictionaries[rng.integers(9, size=12), 0] for source in (first, second))
    counts = np.repeat(2 * spectra, 2, axis=0)  # a low count, so that the transitions matter

    def run_inference():
        result = separate_mixture(counts, first, second, Nfhmm(search=search, iterations=4))
        # With one talker, the order of the two estimates is arbitrary.
        estimates = np.sort(result.estimates, axis=0) if same_talker else result.estimates
        return estimates, [result.log_likelihood, estimate_log_likelihood(counts, first, second)]

    monkeypatch.setattr(screening, "ACOUSTIC_LOOK_AHEAD_WEIGHT", 0.0)
    assert Lattice(first.chain, second.chain).uses_half_steps
    estimates, log_likelihoods = run_inference()
    monkeypatch.setattr(Lattice, "uses_half_steps", False)
    expected_estimates, expected_log_likelihoods = run_inference()
    np.testing.assert_allclose(estimates, expected_estimates, atol=1e-5)
    np.testing.assert_allclose(log_likelihoods, expected_log_likelihoods, rtol=1e-5)


def test_narrow_beam_follows_simultaneous_state_changes_without_a_grammar(monkeypatch):
    rng = np.random.default_rng(0)
    first, second = (make_random_talker(rng).make_ergodic_source() for _ in range(2))
    true_path = np.repeat([rng.permutation(8), rng.permutation(8)], 3, axis=1).T
    spectra = first.dictionaries[true_path[:, 0]] + second.dictionaries[true_path[:, 1]]
    monkeypatch.setattr(screening, "BEAM_SIZE", 12)  # of 81 pairs
    result = separate_mixture(15 * spectra.mean(axis=1), first, second)
    np.testing.assert_array_equal(result.path, true_path)


def test_separator_follows_valid_transcripts_and_rejects_others():
    rng = np.random.default_rng(0)
    separator = Separator([make_random_talker(rng)])
    signal = rng.normal(size=4000)
    result = separator.separate(signal, "ann", "ann", transcripts=[["d", "a", "a"], ["b"]])
    assert [words[:, 0].tolist() for words in result.words] == [[3, 0, 0], [1]]
    for transcripts, message in [
        ([["a"]], "one sentence"),
        ([["a"], []], "is empty"),
        ([["a"], ["z"]], "no model of the word 'z'"),
    ]:
        with pytest.raises(InputError, match=message):
            separator.separate(signal, "ann", "ann", transcripts=transcripts)


def test_mixture_too_short_for_grammar_raises_error():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="too short"):
        separate_mixture(
            np.ones((1, 8), np.float32), make_random_source(rng), make_random_source(rng)
        )


@pytest.mark.parametrize("seed", range(3))
def test_word_em_increases_likelihood_monotonically_and_recovers_true_states(seed):
    rng = np.random.default_rng(seed)
    spectra = np.kron(np.eye(3), np.ones(5)) + 0.02
    lengths = rng.integers([2, 8, 4], [5, 13, 7], (30, 3))
    instances = [
        (np.repeat(spectra, length, axis=0) * rng.gamma(9, 0.3, (sum(length), 15))).astype("f4")
        for length in lengths
    ]
    steps = list(
        islice(iterate_word_em(instances, state_count=3, component_count=1 + seed, rng=rng), 25)
    )
    log_likelihoods = np.array([log_likelihood for _, log_likelihood in steps])
    assert np.all(np.diff(log_likelihoods) >= -1e-6 * abs(log_likelihoods[0]))
    assert log_likelihoods[-1] > log_likelihoods[0]
    if seed == 0:  # with one component, a state cannot also model its neighbour's frames
        model = steps[-1][0]
        np.testing.assert_allclose(model.dictionaries[:, 0], spectra / spectra[0].sum(), atol=0.02)
        np.testing.assert_allclose(
            model.self_loop_probability, 1 - 1 / lengths.mean(axis=0), atol=0.01
        )


def test_em_step_matches_equations_2_and_3():
    rng = np.random.default_rng(0)
    counts = rng.random((300, 7), np.float32)
    posterior = rng.random(300, np.float32)
    weights = rng.dirichlet(np.ones(3), 300).astype("f4")
    dictionary = rng.dirichlet(np.ones(7), 3).astype("f4")
    joint = weights[:, :, None] * dictionary
    expected = counts[:, None] * posterior[:, None, None] * joint / joint.sum(axis=1, keepdims=True)
    new_weights, new_dictionary = plca.run_em_step(counts, weights, dictionary, posterior)
    by_frame, by_bin = expected.sum(axis=2), expected.sum(axis=0)
    np.testing.assert_allclose(new_weights, by_frame / by_frame.sum(1, keepdims=True), rtol=1e-4)
    np.testing.assert_allclose(new_dictionary, by_bin / by_bin.sum(1, keepdims=True), rtol=1e-4)


def test_plca_separates_synthetic_sources():
    rng = np.random.default_rng(0)
    spectra = rng.dirichlet(np.full(60, 0.1), (2, 3)).astype("f4")
    sources = rng.gamma(0.5, 1, (2, 3000, 3)).astype("f4") @ spectra
    dictionaries = [
        plca.factorise_counts(source, plca.init_random_dictionary(source, 4, rng), iterations=60)[1]
        for source in sources
    ]
    mixture = sources[:, :50].sum(axis=0)
    estimate, _ = plca.separate_mixture(mixture, *dictionaries, iterations=60)
    error = estimate * mixture.sum(axis=1, keepdims=True) - sources[0, :50]
    assert np.linalg.norm(error) < 0.1 * np.linalg.norm(sources[0, :50])


@limit_blas_threads()
def test_selected_plca_size_gives_higher_held_out_sdr_than_100_components():
    speech = {
        name: [read_sentence(name, index)[0][:, None] for index in range(1, 33)]
        for name in ("john", "cori")
    }
    training = {name: signals[8:] for name, signals in speech.items()}
    front_end = FrontEnd.at(16000)

    def compute_mean_sdr(options):
        john, cori = (
            PlcaTalker.fit(
                name, front_end.counts(np.vstack(signals)), front=front_end, options=options
            )
            for name, signals in training.items()
        )
        sdrs = []
        for signals in zip(speech["john"][:8], speech["cori"][:8], strict=True):
            references = equalise_levels(signals)
            estimates = np.hstack(john.separate(references.sum(1, keepdims=True), cori))
            sdrs.append(compute_bss_eval(references, estimates, permute=False)[0])
        return np.mean(sdrs)

    with_silence = {name: [0 * signals[0], *signals] for name, signals in training.items()}
    selected = select_component_count(Plca(), with_silence, front_end)
    assert compute_mean_sdr(selected) > compute_mean_sdr(Plca(components=100))
    assert select_component_count(Plca(components=7), training, front_end).components == 7


@pytest.mark.parametrize("signal_count", [10, 200])
def test_plca_size_is_selected_on_most_of_the_training_speech(signal_count, monkeypatch):
    rng = np.random.default_rng(0)
    front_end = FrontEnd.at(8000)
    speech = {name: rng.normal(size=(signal_count, 2000, 1)).astype("f4") for name in "ab"}
    frame_counts = []
    fit_talker = PlcaTalker.fit

    def record_frame_count(name, counts, **options):
        frame_counts.append(len(counts))
        return fit_talker(name, counts, **options)

    monkeypatch.setattr(PlcaTalker, "fit", record_frame_count)
    monkeypatch.setattr(plca_size, "MIXTURE_COUNT", 1)
    select_component_count(Plca(iterations=1), speech, front_end)
    assert min(frame_counts) >= 0.8 * signal_count * len(front_end.counts(speech["a"][0]))


@pytest.mark.parametrize(
    ("talkers", "bias"), [("b", 0.01), ("a", 0.05), ("ac", 0.01), ("bc", 0.01), ("aa", 0.2)]
)
def test_true_talkers_are_selected_regardless_of_shortlist_rank(talkers, bias):
    """Each true talker adds 0.5. Each dictionary also adds `bias` to the approximate score."""

    def score_exactly(names):
        return 0.5 * (Counter(names) & Counter(talkers)).total()

    def score_approximately(names):
        return score_exactly(names) + bias * len(names)

    assert select_talkers("abcd", score_approximately, score_exactly).speakers == tuple(talkers)


def test_exact_score_breaks_near_ties_of_approximate_score():
    approximate = {("a", "b"): 1.0, ("a", "a"): 0.995, ("a", "c"): 0.9}
    exact = {("a", "b"): 2.0, ("a", "a"): 2.01, ("a", "c"): 3.0}
    result = select_talkers("abc", lambda names: approximate.get(names, 0), exact.__getitem__)
    assert result.speakers == ("a", "a")
