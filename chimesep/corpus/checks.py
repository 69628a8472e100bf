"""Validation of a corpus, before anything is computed from it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chimesep.corpus.grammar import Grammar
from chimesep.corpus.manifest import Utterance
from chimesep.corpus.slots import iterate_slots, list_words
from chimesep.messages import InputError
from chimesep.store.audio import Clip, read_native_audio

MAX_UTTERANCE_SECONDS = 120
MAX_SPEECH_ATOMS = 60_000  # groups * states
MAX_NFHMM_NODES = 1000  # per talker; the N-FHMM lattice has the square of this number
MIN_TRAINING_SENTENCES = 4  # enough to leave no split empty
MAX_OVERLAP_SECONDS = 0.015  # adjacent segments overlap by 0.01 s if their times are rounded
NO_BACKGROUND_MESSAGE = (
    "the corpus is noisy, but has no background noise for multi-condition training. Unpack "
    "CHiME's background recordings into its directory train/background, or give other noise with "
    "NOISE=DIR or `simulate --noise DIR`. `chimesep download demand -o DIR` downloads free noise"
)


class AudioInspection(NamedTuple):
    """The result of reading one utterance. If `problem` is set, the other fields are empty."""

    problem: str = ""
    rate: int = 0
    seconds: float = 0.0
    digest: str = ""  # SHA-256 of the samples; empty for digital silence


def inspect_audio(utterance: Utterance) -> AudioInspection:
    """Decode all of the audio. An error is returned, not raised, so that all can be listed."""
    try:
        signal, rate = read_native_audio(utterance.clip)
    except InputError as error:
        return AudioInspection(str(error))
    seconds = len(signal) / rate
    if utterance.words and seconds > MAX_UTTERANCE_SECONDS:
        return AudioInspection(
            f"{utterance.clip} lasts {seconds:.0f} s, and the limit is {MAX_UTTERANCE_SECONDS} s: "
            "segment it into sentences"
        )
    digest = hashlib.sha256(signal.data).hexdigest() if signal.any() else ""
    return AudioInspection("", rate, seconds, digest)


def find_transcript_problems(utterances: Sequence[Utterance], grammar: Grammar) -> Iterator[str]:
    """Yield a message for each transcript that the grammar rejects, and for each duplicate."""
    first_by_label: dict[str, Utterance] = {}
    for utterance in utterances:
        unknown_words = [word for word in utterance.words if word not in grammar.word_indices]
        if unknown_words and not grammar.is_open:
            yield (
                f"{utterance.name} contains {unknown_words[0]!r}, which is not in the grammar: "
                "add the word"
            )
        elif not unknown_words and not grammar.accepts(utterance.words):
            yield (
                f"{utterance.name} has the transcript {' '.join(utterance.words)!r}, which the "
                "grammar does not accept: correct the transcript or the grammar"
            )
        first = first_by_label.setdefault(utterance.label, utterance)
        if first is not utterance:
            yield f"{first.clip} and {utterance.clip} are both {utterance.label}: keep only one"


def find_size_problems(group_count: int, grammar: Grammar, *, separation: bool) -> Iterator[str]:
    """Yield a message if the models would be too large.

    `separation` selects the limit of the second paper's models, and otherwise the first paper's.
    """
    if separation:
        node_count = sum(grammar.phones[i] for i in grammar.encode(list_words(grammar.slots)))
        if node_count > MAX_NFHMM_NODES:
            yield (
                f"the grammar has {node_count} phones, and the limit is {MAX_NFHMM_NODES}: "
                "use fewer words"
            )
        return
    state_count = sum(grammar.states)
    atom_count = group_count * state_count
    if atom_count > MAX_SPEECH_ATOMS:
        yield (
            f"{group_count} groups of speakers with {state_count} states need {atom_count:,} "
            f"atoms, and the limit is {MAX_SPEECH_ATOMS:,}: set clusters.count to at most "
            f"{MAX_SPEECH_ATOMS // state_count}"
        )


def find_decoding_problems(grammar: Grammar) -> Iterator[str]:
    """Yield a message if untrained words and zero weights leave no sentence to recognise."""
    if (
        all(grammar.states)
        and not grammar.bigram
        and not any(s.weights for s in iterate_slots(grammar.slots))
    ):
        return
    graph = grammar.build_graph(grammar.indexed_slots, [min(n, 1) for n in grammar.states])
    is_reached = graph.start > -np.inf
    while not is_reached[successors := graph.target[is_reached[graph.source]]].all():
        is_reached[successors] = True
    if np.isneginf(graph.end[is_reached]).all():
        yield (
            "every sentence of the grammar has a word of probability 0 or without a training "
            "example: add training sentences, or change the grammar"
        )


def find_split_problems(
    train: Sequence[Utterance],
    evaluation: Sequence[Utterance],
    inspections: dict[Utterance, AudioInspection],
) -> Iterator[str]:
    """Yield a message if there is too little speech, and for any audio that is in both sets."""
    if len(train) < MIN_TRAINING_SENTENCES or not evaluation:
        yield (
            f"there are {len(train)} usable training sentences and {len(evaluation)} to evaluate, "
            f"but at least {MIN_TRAINING_SENTENCES} and 1 are needed: add sentences"
        )
    train_by_name = {u.name: u for u in train}
    train_by_digest = {inspections[u].digest: u for u in train if inspections[u].digest}
    distinct = []
    for utterance in evaluation:
        digest = inspections[utterance].digest
        if duplicate := train_by_name.get(utterance.name) or train_by_digest.get(digest):
            yield (
                f"{utterance.clip} is in the evaluation set, and also in training as "
                f"{duplicate.clip}: keep only one"
            )
        elif digest:
            distinct.append(utterance)
    yield from _find_overlaps([u for u in train if inspections[u].digest], distinct, inspections)


def _find_overlaps(
    train: Sequence[Utterance],
    evaluation: Sequence[Utterance],
    inspections: dict[Utterance, AudioInspection],
) -> Iterator[str]:
    """Yield a message for each evaluation utterance that overlaps training audio, in any channel.

    A recording is identified by the digest of its file, which is equal for all links and copies.
    """
    if all(u.clip == Clip(u.clip.path) for u in (*train, *evaluation)):
        return  # whole files overlap only if they are duplicates

    @cache
    def hash_file(path: str) -> bytes:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def get_interval(utterance: Utterance) -> tuple[float, float]:
        return utterance.clip.start, utterance.clip.start + inspections[utterance].seconds

    train_by_recording = defaultdict(list)
    for utterance in train:
        recording = hash_file(utterance.clip.path)
        train_by_recording[recording].append((*get_interval(utterance), utterance))
    for utterance in evaluation:
        start, stop = get_interval(utterance)
        for other_start, other_stop, other in train_by_recording[hash_file(utterance.clip.path)]:
            overlap = min(stop, other_stop) - max(start, other_start)
            if overlap > MAX_OVERLAP_SECONDS:
                yield (
                    f"the evaluation utterance {utterance.name}, {utterance.clip}, overlaps the "
                    f"training utterance {other.name}, {other.clip}, by {overlap:.2f} s: correct "
                    "their times, or keep only one"
                )
                break
