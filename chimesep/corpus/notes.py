"""The notes beside the tables that say what the training speech does not cover."""

from collections.abc import Sequence

from chimesep.corpus.grammar import Grammar
from chimesep.corpus.manifest import (
    NO_GROUP,
    Corpus,
    Utterance,
    group_indices_by_group,
    list_speakers,
)
from chimesep.messages import format_examples

MAX_LISTED_WORDS = 30


def describe_untrained_words(grammar: Grammar, evaluation: Sequence[Utterance]) -> list[str]:
    """Return a note that lists the words without a model, if there are any."""
    test_words = [word for utterance in evaluation for word in utterance.words]
    words = sorted(word for word in {*grammar.words, *test_words} if not grammar.has_model(word))
    note = (
        "These words have no training example, and are never recognised: "
        f"{format_examples(words, MAX_LISTED_WORDS)}. They count as errors in "
        f"{sum(not grammar.has_model(word) for word in test_words)} of the {len(test_words)} "
        "evaluated words."
    )
    return [note] if words else []


def describe_unseen_speakers(
    train: Sequence[Utterance], evaluation: Sequence[Utterance]
) -> list[str]:
    """Return a note that says why some rows are left out, if any speaker has no model."""
    if all(utterance.group != NO_GROUP for utterance in evaluation):
        return []
    speakers = list_speakers(evaluation)
    unseen_speakers = set(speakers).difference(list_speakers(train))
    cause = f"{len(unseen_speakers)} of the {len(speakers)} evaluated speakers are not in training"
    if train[0].group:
        cause += (
            f", and the {len(list_speakers(train))} training speakers are grouped into "
            f"{len(group_indices_by_group(train))} clusters"
        )
    return [f"The rows that need a known speaker are left out: {cause}."]


def describe_omitted_speakers(corpus: Corpus, split: str) -> list[str]:
    """Return a note that lists the unseen speakers, for an evaluation of only the known ones."""
    known = set(list_speakers(corpus.sets["train"]))
    omitted = [name for name in list_speakers(corpus.sets.get(split, [])) if name not in known]
    note = f"Only known speakers are mixed. These are not in training: {format_examples(omitted)}."
    return [note] if omitted else []
