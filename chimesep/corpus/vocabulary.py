"""Fitting a grammar to the training speech: its words, the states of each word, and a bigram."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from chimesep import settings
from chimesep.corpus.bigram import estimate_bigram
from chimesep.corpus.grammar import MAX_STATES, Grammar
from chimesep.corpus.manifest import Utterance

MIN_STATES = 3
PRIOR_EXAMPLES = 2  # the weight of the duration that a word's phone count predicts


def fit_grammar(
    grammar: Grammar, speech_seconds: Mapping[Utterance, float], options: settings.Corpus
) -> Grammar:
    """Fit the states and the bigram to the training utterances and their seconds without pauses."""
    sentences = [grammar.encode(utterance.words) for utterance in speech_seconds]
    counts = np.zeros((len(sentences), len(grammar.words)), np.float32)
    for row, words in zip(counts, sentences, strict=True):
        np.add.at(row, list(words), 1)
    is_measured = np.isin(grammar.words, grammar.unsized_words) & counts.any(axis=0)
    states = np.array(grammar.states)
    if is_measured.any():
        seconds = estimate_word_durations(counts, [*speech_seconds.values()], grammar.phones)
        measured = 1000 / options.state_ms * seconds[is_measured]
        available = MAX_STATES - states[~is_measured].sum()
        measured *= min(available / measured.sum(), 1)
        states[is_measured] = np.maximum(measured.round(), MIN_STATES)
    bigram = grammar.bigram
    if options.language_model == "uniform":
        bigram = None
    elif options.language_model == "bigram" or (grammar.is_open and not bigram):
        bigram = estimate_bigram(sentences, len(grammar.words))
    return replace(grammar, states=(*states.tolist(),), bigram=bigram)


def remove_untrained_models(grammar: Grammar, train: Sequence[Utterance]) -> Grammar:
    """Return the grammar with no states and no phones for the words that `train` lacks."""
    is_trained = np.isin(grammar.words, [*{word for u in train for word in u.words}])
    states, phones = (np.array([grammar.states, grammar.phones]) * is_trained).tolist()
    return replace(grammar, states=tuple(states), phones=tuple(phones))


def estimate_word_durations(
    counts: np.ndarray, seconds: Sequence[float], phones: Sequence[int]
) -> np.ndarray:
    """Return each word's mean seconds, from (sentences, words) counts and the sentences' seconds.

    This is a ridge regression. Its prior is a linear function of the number of phones.
    """
    features = np.column_stack([np.ones(len(phones)), phones])
    prior = features @ np.linalg.lstsq(counts @ features, seconds)[0]
    gram = counts.T @ counts + PRIOR_EXAMPLES * np.eye(len(phones))
    return prior + np.linalg.solve(gram, counts.T @ (seconds - counts @ prior))
