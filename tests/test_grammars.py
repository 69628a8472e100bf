"""Grammars in YAML and JSGF, and their decoding graphs, compared with regular expressions."""

import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import toy
import yaml

from chimesep.corpus.checks import find_size_problems
from chimesep.corpus.grammar import GRID_GRAMMAR, Grammar, load_grammar
from chimesep.hmm.graph import build_graph
from chimesep.hmm.viterbi import run_viterbi
from chimesep.messages import InputError
from chimesep.models.traits import GRAMMAR, load_artefact_grammar
from chimesep.store.artefact import Artefact
from chimesep.store.text import read_yaml


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, suffix="jsgf"):
        path = tmp_path / f"grammar.{suffix}"
        path.write_bytes(text.encode())
        return load_grammar(path)

    return write_and_load


def assert_same_language(grammar, pattern):
    """Check that the grammar and its graphs, with and without silence, accept only `pattern`."""
    assert Grammar.from_json(json.loads(json.dumps(grammar.to_json()))) == grammar
    sizes = [2] * len(grammar.words)
    graphs = [build_graph(grammar.indexed_slots, sizes, silence=s) for s in (False, True)]
    for words in (w for length in range(1, 5) for w in product(grammar.words, repeat=length)):
        expected = bool(re.fullmatch(pattern, "".join(words)))
        assert grammar.accepts(words) == expected
        for graph, pause in zip(graphs, ([], [-1]), strict=True):
            states = pause + [s for w in grammar.encode(words) for s in (2 * w, 2 * w + 1, *pause)]
            scores = np.where(np.array(states)[:, None] == graph.state, 0, -np.inf)
            word_segments = run_viterbi(graph, scores, np.full(sum(sizes), 0.5)).extract_words(
                graph
            )
            assert tuple(grammar.decode(word_segments[:, 0])) == (words if expected else ())


def test_grid_grammar_has_the_papers_sizes():
    grammar = load_grammar(GRID_GRAMMAR)
    assert (len(grammar.words), sum(grammar.states), sum(grammar.phones)) == (51, 250, 127)
    assert grammar.select_scored_words(["bin", "blue", "at", "f", "two", "now"]) == ("f", "two")


@pytest.mark.parametrize("seed", range(15))
def test_random_yaml_is_equivalent_to_its_regular_expression(seed, load_text):
    rng = np.random.default_rng(seed)
    slots = []
    pattern = ""
    for optional, repeat in rng.integers(2, size=(rng.integers(1, 4), 2)).tolist():
        phrases = [" ".join(rng.choice(list("n1~"), rng.integers(1, 3))) for _ in range(2)]
        slots.append({"words": phrases, "optional": bool(optional), "repeat": bool(repeat)})
        pattern += (
            f"({'|'.join(phrases).replace(' ', '')})" + ["", "?", "+", "*"][optional + 2 * repeat]
        )
    assert_same_language(
        load_text(yaml.safe_dump({"slots": slots}).replace("'", ""), "yaml"), pattern
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_jsgf_is_equivalent_to_its_regular_expression(seed, load_text):
    rng = np.random.default_rng(seed)
    rules = []
    templates = [("{} {}", "{}{}"), ("({} | {})", "({}|{})"), ("[{}] {}", "({})?{}")]
    templates += [("{} ({})+", "{}({})+"), ("({} | {})*", "({}|{})*"), ("[{} {}]", "({}{})?")]

    def generate_expression(depth):
        if not depth or rng.random() < 0.15:
            return [rng.choice(list("abc"))] * 2
        parts = zip(generate_expression(depth - 1), generate_expression(depth - 1), strict=True)
        text, pattern = (
            f.format(*p) for f, p in zip(templates[rng.integers(6)], parts, strict=True)
        )
        rules.append(f"<r{len(rules)}> = {text};")
        return f"<r{len(rules) - 1}>" if rng.integers(2) else text, pattern

    text, pattern = generate_expression(3)
    assert_same_language(load_text("\n".join([f"public <s> = {text};", *rules])), pattern)


def test_jsgf_with_comments_weights_and_tags_equals_the_yaml(load_text):
    text = """\ufeff#JSGF V1.0 UTF-8 en;\r\n/** A; comment | */ grammar com.phone;\r
    public <order> = [please] <phone.verb> <digit>+ (yes | no) { keyword } <NULL>; // it's all\r
    <verb> = /10/ call {act="c;"} | /0.5/ "ring up";  <digit> = one|two;"""
    slots = """slots: [{words: [please], optional: yes}, {words: [call, ring up],
      weights: [20, 1]},
      {words: [one, two], repeat: yes}, {words: [yes, no], keyword: yes}]"""
    assert load_text(text, "GRAM") == load_text(slots, "yaml")


def test_keywords_are_selected_among_optional_words_and_phrases(load_text):
    grammar = load_text("public <s> = [a] (go | go on) (a | b) {keyword} [b b];")
    assert grammar.keyword_count == 1
    for sentence, keyword in ("a go b", "b"), ("go on a b b", "a"), ("go b b b", "b"):
        assert grammar.select_scored_words(sentence.split()) == (keyword,)
    assert grammar.select_scored_words(["<unk>"]) == ("<unk>",)  # an external system's output
    assert [grammar.is_cue_word(word) for word in ("go", "a")] == [False, False]
    grammar = load_text("public <s> = [please] (in | far out) {keyword} now*;")
    assert grammar.select_scored_words(["far", "out", "now"]) == ("far", "out")
    assert (grammar.keyword_count, grammar.is_cue_word("in")) == (0, True)


def test_alternatives_are_equally_likely_and_every_word_is_penalised(load_text):
    grammar = load_text("public <s> = a | b | c d;")
    graph = build_graph(grammar.indexed_slots, [1] * 4, word_penalty=2)
    assert graph.start[np.isfinite(graph.start)] == pytest.approx([-np.log(3) - 2] * 3)
    assert graph.arc_log_probability.tolist() == [-2]


def test_format_1_grammar_equals_the_current_one(load_text):
    artefact = Artefact(Path(__file__).parent / "format-1/bases.npz")
    grammar = load_text(toy.GRAMMAR, "yaml")
    assert load_artefact_grammar(artefact) == grammar
    assert artefact.traits[GRAMMAR] == json.loads(json.dumps(grammar.to_json()))


def test_loop_of_150_words_is_within_the_limits(load_text):
    words = ["".join(letters) + "word" for letters in product("abcdef", repeat=3)][:150]
    grammar = load_text(f"public <s> = ({' | '.join(words)})+;")
    for separation in False, True:
        assert not list(find_size_problems(34, grammar, separation=separation))


@pytest.mark.parametrize(
    "preamble", ["// licence\n#JSGF V1.0;\n", "/* a;\nb */ #jsgf v1.0 UTF-8;", "//\n#JSGF V1.0\n"]
)
def test_jsgf_header_may_follow_a_comment(preamble, load_text):
    assert_same_language(load_text(f"{preamble}grammar g; public <s> = a | b;"), "a|b")


def test_thousands_of_public_and_unused_rules_are_accepted(load_text):
    sentences = list(product("abcd", repeat=6))
    rules = [f"public <r{n}> = {' '.join(words)};" for n, words in enumerate(sentences[:4000:2])]
    rules += [f"<unused{n}> = <large> <large>;" for n in range(2000)]
    grammar = load_text(LARGE_RULE + "".join(rules))
    assert [grammar.accepts(words) for words in sentences[3990:4002]] == [1, 0] * 5 + [0, 0]


def test_grammar_at_the_depth_limit_is_usable(load_text):
    assert_same_language(load_text(f"public <s> = a{'+' * 50} b;"), "a+b")


ALIAS_CHAIN = "k0: &a0 x\n" + "".join(f"k{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 5000 + "]" * 5000, "50 levels"),
        ("{a: " * 5000, "50 levels"),
        ("- " * 5000, "50 levels"),
        ("&cycle [*cycle]", "50 levels"),
        (ALIAS_CHAIN, "50 levels"),
        (re.sub(r"\*a\d+", r"\g<0>, \g<0>", ALIAS_CHAIN), "100,000 nodes"),
    ],
    ids=["sequences", "mappings", "blocks", "cycle", "alias chain", "doubling aliases"],
)
def test_oversized_yaml_is_rejected_at_a_stated_limit(text, message, tmp_path):
    (tmp_path / "any.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"any\.yaml: .* limit of {message}"):
        read_yaml(tmp_path / "any.yaml")


def test_yaml_aliases_are_expanded(load_text):
    assert_same_language(load_text("slots: [&s {words: [a, b]}, *s]", "yaml"), "[ab][ab]")


DOUBLING_RULES = "".join(f"<r{n}> = <r{n + 1}> <r{n + 1}>;" for n in range(30))
LARGE_RULE = f"<large> = {'(a | b) ' * 3000};"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("slot: []", "did you mean slots"),
        ("slots: [{words: [[a]]}]", "not a word or phrase"),
        ("slots: [{words: [a], repeat: 2}]", "true or false"),
        ("slots: [{words: [a], repeat: yes, keyword: yes}]", "cannot repeat"),
        ("slots: [{words: [a], optional: yes, keyword: yes}]", "be optional"),
        ("slots: [{words: [a]}]\nstates: {a: 5000}", "limit is 3000"),
        ("slots: [{words: [a], words: [b]}]", "given twice"),
        ("slots: [", "not valid YAML"),
        ("public <s> = a <t>; <t> = b [<s>];", "<s> is recursive"),
        ("import <other.*>; public <s> = a;", "imports <other"),
        ("public <s> = <digits>; <digit> = a;", "did you mean <digit>"),
        ("<s> = a;", "no rule is public"),
        ("public <s> = a", "add a semicolon"),
        ("public <s> = a\n<t> = b;", "add a semicolon"),
        ("public <s> = (a | b;", r"expected \), got ;"),
        ("public <s> = a | ;", "expected a word"),
        ("public <s> = a; <s> = b;", "defined twice"),
        ("public <s> = a {keyword} | b;", "nested in an alternative"),
        ("public <s> = <NULL>;", "needs words"),
        pytest.param(f"public {DOUBLING_RULES} <r30> = a;", "20,000 terms", id="doubling"),
        ("public <s> = a;\n/* b; c", "comment at line 2 is not terminated"),
        ("grammar g\npublic <s> = a;", "`grammar g` is not terminated"),
        ("public <s> = a; <unused> = <missing>;", "no rule <missing>"),
        ('slots: [{words: ["\\UFFFFFFFF"]}]', "not valid YAML"),
        *(
            pytest.param(text, message, id=name)
            for name, text, message in [
                ("plus", f"public <s> = a{'+' * 3000};", "50 levels"),
                ("star and tags", f"public <s> = a{'*{keyword}' * 3000};", "50 levels"),
                ("brackets", f"public <s> = {'[' * 3000}a{']' * 3000};", "50 levels"),
                ("repeats", f"public <s> = {'(' * 40}a{(')' + '+' * 40) * 40};", "50 levels"),
                ("optional words", f"public <s> = {'[a] ' * 5000};", "2,000,000 transitions"),
                ("phrase", f"slots: [{{words: [{'a ' * 20_001}]}}]", "limit is 20,000"),
                (
                    "public rules",
                    LARGE_RULE + "".join(f"public <r{n}> = c <large>;" for n in range(2000)),
                    "20,000 terms",
                ),
            ]
        ),
    ],
)
def test_invalid_grammars_are_rejected_with_the_cause(text, message, load_text):
    with pytest.raises(InputError, match=message):
        load_text(text, "yaml" if text.startswith("slot") else "jsgf")
