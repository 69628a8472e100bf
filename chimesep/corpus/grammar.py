"""Grammars: a sequence of slots, each a choice of words or phrases that may repeat."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from chimesep.corpus import jsgf
from chimesep.corpus.bigram import Bigram
from chimesep.corpus.slots import (
    MAX_TERMS,
    Phrase,
    Slot,
    iterate_slots,
    list_words,
    make_choice_slot,
    parse_phrase,
    parse_weights,
)
from chimesep.hmm import automaton
from chimesep.hmm.graph import Graph, build_graph
from chimesep.messages import InputError, suggest_name
from chimesep.store.config import STAGES_DIRECTORY
from chimesep.store.text import parse_flag, read_text, read_yaml

GRID_GRAMMAR = STAGES_DIRECTORY / "grammars" / "grid.yaml"
DIGITS_GRAMMAR = STAGES_DIRECTORY / "grammars" / "digits.yaml"
MAX_STATES = 3000
MAX_TRANSITIONS = 2_000_000  # from a word to a word; each is an arc of the decoding graph
PHONES_PER_LETTER = 0.75  # the approximate ratio in English spelling
STATES_PER_PHONE = 2


@dataclass(frozen=True)
class Grammar:
    """A finite-state grammar, with the size of each word's models.

    A word without a training example has no states and no phones.
    """

    slots: Phrase
    words: tuple[str, ...]
    states: tuple[int, ...]  # the number of HMM states of each word, in the recogniser
    phones: tuple[int, ...]  # the number of phones of each word, which is its N-HMM's state count
    bigram: Bigram | None = None  # weights the sentences that the slots allow
    # Only `prepare` reads the next two fields, which are not stored.
    unsized_words: tuple[str, ...] = field(default=(), compare=False)  # their states are estimates
    is_open: bool = field(default=False, compare=False)  # whether a test may have other words

    @cached_property
    def word_indices(self) -> dict[str, int]:
        """The index of each word in `words`."""
        return {word: index for index, word in enumerate(self.words)}

    @property
    def indexed_slots(self) -> list[automaton.Slot]:
        """The slots with word indices instead of words, for building decoding graphs."""

        def encode_choice(choice: str | Phrase) -> Any:
            return self.word_indices[choice] if isinstance(choice, str) else encode_phrase(choice)

        def encode_phrase(phrase: Phrase) -> list[automaton.Slot]:
            return list(map(encode_slot, phrase))

        def encode_slot(slot: Slot) -> automaton.Slot:
            choices = list(map(encode_choice, slot.choices))
            return (choices, slot.repeat, slot.weights) if slot.weights else (choices, slot.repeat)

        return encode_phrase(self.slots)

    @property
    def sentence_loop_slots(self) -> list[automaton.Slot]:
        """The indexed slots of a recording that contains any number of sentences."""
        return [([self.indexed_slots, ()], True)]

    @property
    def keyword_count(self) -> int:
        """The number of keywords in every sentence, or 0 if a keyword slot contains phrases."""
        keyword_slots = [slot for slot in self.slots if slot.keyword]
        return len(keyword_slots) if all(map(_has_only_words, keyword_slots)) else 0

    @property
    def has_fixed_length(self) -> bool:
        """Whether every slot matches exactly one word, so that a word penalty has no effect."""
        return all(_has_only_words(slot) and not slot.repeat for slot in self.slots)

    def build_graph(
        self, slots: Sequence[automaton.Slot], state_counts: Sequence[int], **options: Any
    ) -> Graph:
        """Return the result of `hmm.graph.build_graph`, weighted by this grammar's bigram."""
        bigram = self.bigram.log_probabilities if self.bigram else None
        return build_graph(slots, state_counts, bigram=bigram, **options)

    def has_model(self, word: str) -> bool:
        """Return whether the word is in the grammar, and had a training example."""
        return word in self.word_indices and self.states[self.word_indices[word]] > 0

    def has_silence_state(self, state_count: int) -> bool:
        """Return whether a model of this size has a silence state after the words' states."""
        return state_count > sum(self.states)

    def encode(self, words: Sequence[str]) -> tuple[int, ...]:
        """Return the indices of the words."""
        return tuple(self.word_indices[word] for word in words)

    def decode(self, indices: Iterable[int]) -> list[str]:
        """Return the words with these indices."""
        return [self.words[index] for index in indices]

    def accepts(self, words: Sequence[str]) -> bool:
        """Return whether the words are a sentence of the grammar. No sentence is empty."""
        return bool(self._match_slots(words))

    def select_scored_words(self, words: Sequence[str]) -> tuple[str, ...]:
        """Return the keywords of a sentence.

        Return all words if the grammar has no keyword slot, or does not accept the sentence.
        """
        if any(slot.keyword for slot in self.slots) and (slots := self._match_slots(words)):
            return tuple(word for word, slot in zip(words, slots, strict=True) if slot.keyword)
        return tuple(words)

    def is_cue_word(self, word: str) -> bool:
        """Return whether a word occurs only as one of several choices in a non-repeating slot."""
        return list_words(self.slots).count(word) == 1 and any(
            word in slot.choices and len(slot.choices) > 1 and not slot.repeat
            for slot in self.slots
        )

    def to_json(self) -> dict[str, Any]:
        """Return JSON-serialisable values, for an artefact's header. Absent weights are omitted."""

        def serialise_phrase(phrase: Phrase) -> list[Any]:
            return [
                [
                    [item if isinstance(item, str) else serialise_phrase(item) for item in choices],
                    *(flags if flags[-1] else flags[:-1]),
                ]
                for choices, *flags in phrase
            ]

        sizes = {"words": self.words, "states": self.states, "phones": self.phones}
        bigram = {"bigram": asdict(self.bigram)} if self.bigram else {}
        return {"slots": serialise_phrase(self.slots), **sizes, **bigram}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Grammar:
        """Return the grammar that `to_json` serialised."""

        def deserialise_choice(choice: str | list[Any]) -> str | Phrase:
            return choice if isinstance(choice, str) else deserialise_phrase(choice)

        def deserialise_phrase(rows: list[Any]) -> Phrase:
            return tuple(
                Slot(tuple(map(deserialise_choice, choices)), repeat, keyword, *map(tuple, weights))
                for choices, repeat, keyword, *weights in rows
            )

        slots = deserialise_phrase(data["slots"])
        bigram = Bigram.from_json(data["bigram"]) if "bigram" in data else None
        return cls(slots, (*data["words"],), (*data["states"],), (*data["phones"],), bigram)

    @classmethod
    def parse(cls, document: dict[str, Any]) -> Grammar:
        """Return the grammar for a dictionary with the structure of a YAML grammar file.

        >>> grammar = Grammar.parse({"slots": [{"words": ["yes", "no"], "repeat": True}]})
        >>> grammar.accepts(["no", "no", "yes"])
        True
        """
        try:
            return _parse_document(document)
        except ValueError as error:
            raise InputError(str(error)) from None

    @cached_property
    def _automaton(self) -> automaton.Automaton:
        return automaton.Automaton(self.indexed_slots)

    def _match_slots(self, words: Sequence[str]) -> list[Slot]:
        """Return the top-level slot of each word, or an empty list if the sentence is rejected."""
        if any(word not in self.word_indices for word in words):
            return []
        return [
            self.slots[index] for index in self._automaton.parse_words(self.encode(words)) or []
        ]


def load_grammar(path: Path) -> Grammar:
    """Read and validate a YAML or JSGF grammar. Omitted sizes are estimated from the spelling."""
    is_jsgf = path.suffix.lower() in jsgf.SUFFIXES
    content = read_text(path) if is_jsgf else read_yaml(path)
    try:
        return _build_grammar(jsgf.parse_jsgf(content), {}) if is_jsgf else _parse_document(content)
    except ValueError as error:
        example = "" if is_jsgf else f". {GRID_GRAMMAR} is an example"
        raise InputError(f"{path}: {error}{example}") from None


def make_word_loop(words: Sequence[str], phone_counts: dict[str, int]) -> Grammar:
    """Return an open grammar of `words` in any order, for a corpus that has no grammar."""
    grammar = Grammar.parse(
        {"slots": [{"words": [*words], "repeat": True}], "phones": phone_counts}
    )
    return replace(grammar, unsized_words=grammar.words, is_open=True)


def _parse_document(document: Any) -> Grammar:
    _check_keys(document, "a grammar", ["slots", "phones", "states"])
    if not isinstance(document.get("slots"), list) or not document["slots"]:
        raise ValueError("a grammar needs a list of slots")
    return _build_grammar(tuple(map(_parse_slot, document["slots"])), document)


def _build_grammar(slots: Phrase, document: dict[str, Any]) -> Grammar:
    """Validate the slots, and add the model sizes from `document`, or their defaults."""
    occurrences = list_words(slots)
    if len(occurrences) > MAX_TERMS:
        raise ValueError(
            f"the slots contain {len(occurrences):,} words, and the limit is {MAX_TERMS:,}"
        )
    words = tuple(dict.fromkeys(occurrences))
    if not words:
        raise ValueError("a grammar needs words")
    valid_keyword_count = sum(
        slot.keyword and not slot.repeat and _is_required(slot) for slot in slots
    )
    if valid_keyword_count < sum(slot.keyword for slot in iterate_slots(slots)):
        raise ValueError("a keyword cannot repeat, be optional, or be nested in an alternative")
    phones = _parse_sizes(document, "phones", words, list(map(_estimate_phone_count, words)))
    states = _parse_sizes(document, "states", words, [STATES_PER_PHONE * n for n in phones])
    if sum(states) > MAX_STATES:
        raise ValueError(f"the words have {sum(states)} states, and the limit is {MAX_STATES}")
    sized_words = {*(document.get("phones") or ()), *(document.get("states") or ())}
    unsized_words = tuple(word for word in words if word not in sized_words)
    grammar = Grammar(slots, words, states, phones, unsized_words=unsized_words)
    automaton.Automaton(grammar.indexed_slots, MAX_TRANSITIONS)  # raises if it is too large
    return grammar


def _estimate_phone_count(word: str) -> int:
    if not word.isalpha():
        return 3  # the spelling of a numeral does not indicate its pronunciation
    return max(2, round(PHONES_PER_LETTER * len(word)))


def _has_only_words(slot: Slot) -> bool:
    return all(isinstance(choice, str) for choice in slot.choices)


def _is_required(slot: Slot) -> bool:
    return all(isinstance(choice, str) or any(map(_is_required, choice)) for choice in slot.choices)


def _parse_slot(entry: Any) -> Slot:
    _check_keys(entry, "a slot", ["name", "words", "optional", "repeat", "keyword", "weights"])
    words = entry.get("words")
    if not isinstance(words, list) or not words:
        raise ValueError("every slot needs a list of words, such as `words: [yes, no]`")
    for word in words:
        if not isinstance(word, str) or not word.split():
            raise ValueError(f"{word!r} is not a word or phrase: write `words: [stop, go on]`")
    try:
        optional, repeat, keyword = (
            parse_flag(entry.get(name, False)) for name in ("optional", "repeat", "keyword")
        )
    except ValueError as error:
        raise ValueError(f"optional, repeat and keyword {error}") from None
    phrases = list(map(parse_phrase, [*words, ""] if optional else words))
    if not isinstance(texts := entry.get("weights", []), list):
        raise ValueError(f"weights must be a list, such as `weights: [3, 1]`, got {texts!r}")
    weights = parse_weights(texts, len(phrases))
    return make_choice_slot(phrases, repeat=repeat, keyword=keyword, weights=weights)


def _parse_sizes(
    document: dict[str, Any], key: str, words: Sequence[str], defaults: list[int]
) -> tuple[int, ...]:
    sizes = document.get(key) or {}
    _check_keys(sizes, key, words)
    for word, size in sizes.items():
        if not str(size).isdecimal() or int(size) < 1:
            raise ValueError(f"{key} of {word} must be a positive integer, got {size!r}")
    return tuple(
        int(sizes.get(word, default)) for word, default in zip(words, defaults, strict=True)
    )


def _check_keys(mapping: Any, subject: str, valid_keys: Sequence[str]) -> None:
    if not isinstance(mapping, dict):
        raise ValueError(f"{subject} must consist of `key: value` entries")
    for key in mapping:
        if key not in valid_keys:
            raise ValueError(f"{subject} has no entry {key}: {suggest_name(key, valid_keys)}")
