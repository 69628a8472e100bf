"""Scoring each kind of artefact against the ground truth, with one outcome for each item."""

from __future__ import annotations  # evaluating field annotations would load the lazy imports

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from chimesep.messages import InputError, raise_problems
from chimesep.runner.parameters import Input
lazy from chimesep.corpus.manifest import CLEAN, Utterance, format_snr_condition
lazy from chimesep.corpus.mixing import Mixture, load_mixtures
lazy from chimesep.models.traits import load_artefact_grammar
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.pipeline.ssc.mixture_stage import check_mixtures
lazy from chimesep.scoring.challenge import Hypothesis, check_hypothesis_words
lazy from chimesep.scoring.keywords import MISSING_WORD, ScoredWordSelector
lazy from chimesep.scoring.metrics import count_correct_words
lazy from chimesep.scoring.statistics import Outcome, Row, load_outcomes
lazy from chimesep.store.artefact import Artefact

TRUTH_INPUT = Input("truth", ("manifest", "mixtures"))  # a test or development set


class ScoredOutcomes(NamedTuple):
    """Outcomes, and the notes that are printed above their tables."""

    outcomes: list[Outcome]
    notes: list[str]


def get_scorable_kinds(truth: Artefact) -> list[str]:
    """Return the kinds of artefact that can be scored against `truth`."""
    kinds = MIXTURE_SCORERS if truth.kind == "mixtures" else ["words", "speaker-scores", "quality"]
    return [*kinds, "outcomes", "scores"]


def get_scoring_notes(artefact: Artefact) -> list[str]:
    """Return the notes of outcomes or scores, without the provenance note that ends the latter."""
    notes = artefact.info["notes"]
    return notes[:-1] if artefact.kind == "scores" else notes


def score_artefact(row: Row, truth: Artefact, results: Artefact) -> ScoredOutcomes:
    """Score `results` as `row`. Artefacts of outcomes or scores keep the rows that they hold."""
    if results.kind in ("outcomes", "scores"):
        test_set = get_test_set_info(truth)
        if any(results.info.get(key, value) != value for key, value in test_set.items()):
            raise InputError(
                f"{results.path} was computed on another test set than {truth.path}: "
                "give its test set as TRUTH"
            )
        return ScoredOutcomes(load_outcomes(results), get_scoring_notes(results))
    if truth.kind == "mixtures":
        check_mixtures(results, truth)
        outcomes = MIXTURE_SCORERS[results.kind](row, load_mixtures(truth), results)
    elif results.kind == "words":
        outcomes = score_word_hypotheses(row, truth, load_word_hypotheses(results), results.path)
    elif results.kind == "quality":
        outcomes = _score_quality(row, truth, results)
    elif len(results["speakers"]) > 1:
        outcomes = score_speaker_hypotheses(
            row, truth, load_speaker_hypotheses(results), results.path
        )
    else:
        note = "Speaker identification is left out: the corpus has one speaker."
        return ScoredOutcomes([], [note])
    _, system = row
    notes = [f"{system}: {note}" for note in results.info.get("notes", [])]
    return ScoredOutcomes(list(outcomes), notes + results.info.get("remarks", []))


def load_word_hypotheses(words: Artefact) -> list[Hypothesis]:
    """Return the scored words of each hypothesis: its keywords, if the grammar has any."""
    grammar = load_artefact_grammar(words)
    sentences = [grammar.decode(segments[:, 0]) for segments in words.read_ragged("words")]
    return _attach_utterance_keys(words, list(map(grammar.select_scored_words, sentences)))


def load_speaker_hypotheses(scores: Artefact) -> list[Hypothesis]:
    """Return the speaker with the highest score for each utterance, as a one-word hypothesis."""
    best_speakers = scores["speakers"][scores["scores"].argmax(axis=1)]
    return _attach_utterance_keys(scores, [(speaker,) for speaker in best_speakers.tolist()])


def score_word_hypotheses(
    row: Row, manifest: Artefact, hypotheses: Sequence[Hypothesis], answers_path: Path
) -> Iterator[Outcome]:
    """Yield each utterance's word accuracy. `answers_path` is named in error messages.

    A hypothesis is either a whole transcript or only its keywords.
    """
    grammar = load_artefact_grammar(manifest)
    selector = ScoredWordSelector(grammar)
    pairs = _match_to_utterances(manifest, hypotheses, answers_path)
    check_hypothesis_words(hypotheses, grammar.words, answers_path)
    for utterance, words in pairs:
        reference = grammar.select_scored_words(utterance.words)
        hypothesis = selector.select_words(words)
        points = count_correct_words(reference, hypothesis, keywords=grammar.keyword_count > 0)
        present_words = [word for word in hypothesis if word != MISSING_WORD]
        yield make_accuracy_outcome(row, utterance, points, reference, present_words)


def score_speaker_hypotheses(
    row: Row, manifest: Artefact, hypotheses: Sequence[Hypothesis], answers_path: Path
) -> Iterator[Outcome]:
    """Yield whether each utterance's speaker was identified."""
    for utterance, hypothesis in _match_to_utterances(manifest, hypotheses, answers_path):
        reference = (utterance.speaker,)
        points = int(hypothesis == reference)
        yield make_accuracy_outcome(row, utterance, points, reference, hypothesis)


def make_accuracy_outcome(
    row: Row,
    item: Utterance | Mixture,
    points: int,
    reference: Sequence[str],
    hypothesis: Sequence[str],
) -> Outcome:
    """Return an outcome of `points` out of the number of reference words."""
    key = *row, item.condition, "accuracy", item.name
    return Outcome(*key, points, len(reference), " ".join(reference), " ".join(hypothesis))


def _score_quality(row: Row, manifest: Artefact, quality: Artefact) -> Iterator[Outcome]:
    for metric in quality.names[1:]:  # the first array is the utterances
        hypotheses = _attach_utterance_keys(quality, quality[metric].tolist())
        for utterance, value in _match_to_utterances(manifest, hypotheses, quality.path):
            if not math.isnan(value) and utterance.condition != CLEAN:
                yield Outcome(*row, utterance.condition, metric, utterance.name, value)


def _score_ratios(row: Row, mixtures: list[Mixture], ratios: Artefact) -> Iterator[Outcome]:
    columns = {metric: values.tolist() for metric, values in ratios.read_arrays().items()}
    for index, mixture in enumerate(mixtures):
        for metric, values in columns.items():
            yield Outcome(*row, mixture.condition, metric, mixture.name, values[index])


def _score_speaker_pairs(
    row: Row, mixtures: list[Mixture], separation: Artefact
) -> Iterator[Outcome]:
    if "found" not in separation.names:  # only blind separation identifies the speakers
        raise InputError(
            f"{separation.path} holds audio, not scores: run `chimesep bss-eval` on it first"
        )
    for mixture, identified in zip(mixtures, separation.read_ragged("found"), strict=True):
        reference = sorted(mixture.speakers)
        hypothesis = sorted(identified.tolist())
        outcome = make_accuracy_outcome(
            row, mixture, int(hypothesis == reference), reference, hypothesis
        )
        yield outcome._replace(out_of=1)  # the pair is scored as a whole


def _score_target_words(row: Row, mixtures: list[Mixture], targets: Artefact) -> Iterator[Outcome]:
    """Yield one table for each talker condition, since the columns are target-to-masker ratios."""
    table, system = row
    grammar = load_artefact_grammar(targets)
    for mixture, segments in zip(mixtures, targets.read_ragged("words"), strict=True):
        reference = grammar.select_scored_words(mixture.first.words)
        hypothesis = grammar.select_scored_words(grammar.decode(segments[:, 0]))
        points = count_correct_words(reference, hypothesis, keywords=True)
        condition_row = f"{table}-{mixture.condition}", system
        outcome = make_accuracy_outcome(condition_row, mixture, points, reference, hypothesis)
        yield outcome._replace(condition=format_snr_condition(mixture.ratio))


MIXTURE_SCORERS = {
    "ratios": _score_ratios,
    "separation": _score_speaker_pairs,
    "target-words": _score_target_words,
}


def _attach_utterance_keys[T](artefact: Artefact, results: Sequence[T]) -> list[tuple[str, str, T]]:
    pairs = zip(load_utterances(artefact), results, strict=True)
    return [(utterance.name, utterance.condition, result) for utterance, result in pairs]


def _match_to_utterances[T](
    manifest: Artefact, hypotheses: Sequence[tuple[str, str, T]], answers_path: Path
) -> list[tuple[Utterance, T]]:
    """Pair each utterance with its hypothesis, by descending SNR. Each must have exactly one."""
    expected = {(u.name, u.condition): u for u in load_utterances(manifest)}
    counts = Counter((name, condition) for name, condition, _ in hypotheses)
    problems = [
        f"{utterance.label} has no result: add it"
        for key, utterance in expected.items()
        if key not in counts
    ]
    for (name, condition), count in counts.items():
        if (name, condition) not in expected:
            problems.append(f"{name} at {condition} is not in {manifest.path}: remove it")
        elif count > 1:
            problems.append(f"{name} at {condition} has {count} results: keep one")
    raise_problems(problems, answers_path)
    results = {(name, condition): result for name, condition, result in hypotheses}
    return [(expected[key], results[key]) for key in sorted(expected, key=_make_sort_key)]


def _make_sort_key(key: tuple[str, str]) -> tuple[float, str]:
    name, condition = key
    snr = int(condition.removesuffix("dB")) if condition.endswith("dB") else math.inf
    return -snr, name
