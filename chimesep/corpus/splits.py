"""Seeded splits, within each speaker's sentences or between speakers."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from chimesep import settings
from chimesep.corpus.groups import has_little_speech_per_speaker
from chimesep.corpus.manifest import (
    CLEAN,
    Corpus,
    Utterance,
    group_indices_by_group,
    group_indices_by_speaker,
    list_speakers,
    make_rng,
)

type Split = tuple[list[Utterance], list[Utterance]]


class Selection(NamedTuple):
    """The speech of one experiment."""

    train: list[Utterance]
    evaluation: list[Utterance]
    needs_clusters: bool  # whether clusters must replace the training speakers as the groups


def shuffle_utterances(utterances: Sequence[Utterance], seed: object) -> list[Utterance]:
    """Sort by a hash of the seed and the name. Adding utterances does not reorder the others.

    Every draw needs a distinct seed. With the same order, one draw would bias the next.
    """
    return sorted(utterances, key=lambda u: hashlib.sha256(f"{seed} {u.name}".encode()).digest())


def make_stratified_split(utterances: Sequence[Utterance], fraction: float, seed: object) -> Split:
    """Return a `fraction` of each speaker's utterances, and the remainder.

    A speaker with at least two utterances is in both parts.
    """
    selected, remainder = [], []
    for speaker_utterances in _order_by_word_coverage(utterances, seed):
        count = _count_selected(len(speaker_utterances), fraction)
        selected += speaker_utterances[:count]
        remainder += speaker_utterances[count:]
    return selected, remainder


def make_speaker_split(utterances: Sequence[Utterance], fraction: float, seed: object) -> Split:
    """Return the utterances of a `fraction` of the speakers, and the remainder.

    If there is one speaker, that speaker's utterances are split instead.
    """
    representatives = {u.speaker: u._replace(name=u.speaker) for u in utterances}
    speakers = [u.speaker for u in shuffle_utterances([*representatives.values()], seed)]
    if len(speakers) < 2:
        return make_stratified_split(utterances, fraction, seed)
    selected = set(speakers[: _count_selected(len(speakers), fraction)])
    return (
        [utterance for utterance in utterances if utterance.speaker in selected],
        [utterance for utterance in utterances if utterance.speaker not in selected],
    )


def select_basis_utterances(utterances: Sequence[Utterance], fraction: float) -> list[Utterance]:
    """Return a `fraction` of each group's utterances, and any others that add a word.

    A cluster is split between its speakers, so that the remainder has speakers without atoms.
    """
    selected, remainder = [], []
    for indices in group_indices_by_group(utterances).values():
        first, second = make_speaker_split([utterances[i] for i in indices], fraction, "bases")
        selected += first
        remainder += second
    covered_words = {word for utterance in selected for word in utterance.words}
    for utterance in remainder:
        if not covered_words.issuperset(utterance.words):
            selected.append(utterance)
            covered_words.update(utterance.words)
    return selected


def limit_utterances_per_speaker(
    utterances: Sequence[Utterance], max_count: int, seed: object
) -> list[Utterance]:
    """Return up to `max_count` utterances per speaker, preferring those that add a new word."""
    groups = _order_by_word_coverage(utterances, seed)
    return [utterance for group in groups for utterance in group[:max_count]]


def draw_stratified_sample(
    utterances: Sequence[Utterance], count: int, seed: object
) -> list[Utterance]:
    """Return up to `count` random utterances, drawn round-robin from the speakers."""
    counts_by_speaker: Counter[str] = Counter()
    ranks = {}
    for utterance in shuffle_utterances(utterances, seed):
        ranks[utterance] = counts_by_speaker[utterance.speaker]
        counts_by_speaker[utterance.speaker] += 1
    return sorted(ranks, key=ranks.__getitem__)[:count]


def draw_balanced_speakers(utterances: Sequence[Utterance], count: int, seed: int) -> set[str]:
    """Return up to `count` random speakers, drawn round-robin from the genders."""
    genders = {utterance.speaker: utterance.gender for utterance in utterances}
    counts_by_gender: Counter[str] = Counter()
    ranks = {}
    for speaker in make_rng("speakers", seed).permutation(list_speakers(utterances)).tolist():
        ranks[speaker] = counts_by_gender[genders[speaker]]
        counts_by_gender[genders[speaker]] += 1
    return set(sorted(ranks, key=ranks.__getitem__)[:count])


def select_train_and_evaluation(
    corpus: Corpus, split: str, options: settings.Corpus, *, separation: bool
) -> Selection:
    """Select the training set and the evaluation set `split`, which is test or devel.

    A set that the corpus lacks is held out of its training set: whole speakers if they are
    clustered or the test lacks known ones, and otherwise sentences of each speaker.
    `separation` selects the second paper's protocol, which tests a few speakers' clean speech.
    """
    sets = {name: corpus.sets.get(name, []) for name in ("train", "devel", "test")}
    if separation:
        sets = {name: [u for u in sets[name] if u.condition == CLEAN] for name in sets}
    seed = options.seed
    speakers = {utterance.speaker for utterance in sets["train"]}
    test_speakers = {utterance.speaker for utterance in sets[split] or sets["test"]}
    min_known_count = 2 if separation else 1  # a mixture needs two
    lacks_known_speakers = (
        not speakers >= test_speakers and len(speakers & test_speakers) < min_known_count
    )
    needs_clusters = has_little_speech_per_speaker(sets["train"]) or (
        lacks_known_speakers if separation else len(speakers) > options.max_speakers
    )
    if separation and not needs_clusters:
        candidates = [u for u in sets["train"] if u.speaker in (test_speakers or speakers)]
        drawn = draw_balanced_speakers(candidates, options.separation_speakers, seed)
        sets = {name: [u for u in sets[name] if u.speaker in drawn] for name in sets}
        # The second paper's test set is part of the 500 sentences. The first paper's is separate.
        sets["train"] = limit_utterances_per_speaker(
            sets["train"], options.max_sentences, f"pool {seed}"
        )
    hold_out = (
        make_speaker_split if needs_clusters or lacks_known_speakers else make_stratified_split
    )
    train_fraction = 1 - options.held_out
    if not sets["test"] and not (split == "devel" and sets["devel"]):
        sets["train"], sets["test"] = hold_out(sets["train"], train_fraction, seed)
    train = limit_utterances_per_speaker(sets["train"], options.max_sentences, f"train {seed}")
    evaluation = sets[split]
    if not evaluation:
        train, evaluation = hold_out(train, train_fraction, f"devel {seed}")
    if separation and needs_clusters:
        drawn = draw_balanced_speakers(evaluation, options.separation_speakers, seed)
        evaluation = [utterance for utterance in evaluation if utterance.speaker in drawn]
    return Selection(train, evaluation, needs_clusters)


def _count_selected(total: int, fraction: float) -> int:
    """Return the size of the first part. Neither part is empty, unless `total` is 1."""
    return max(min(round(fraction * total), total - 1), 1)


def _order_by_word_coverage(utterances: Sequence[Utterance], seed: object) -> list[list[Utterance]]:
    """Shuffle each speaker's utterances, and move those that add a new word to the front."""
    groups = []
    for indices in group_indices_by_speaker(utterances).values():
        covered_words: set[str] = set()
        covering: list[Utterance] = []
        redundant: list[Utterance] = []
        for utterance in shuffle_utterances([utterances[index] for index in indices], seed):
            (redundant if covered_words.issuperset(utterance.words) else covering).append(utterance)
            covered_words.update(utterance.words)
        groups.append(covering + redundant)
    return groups
