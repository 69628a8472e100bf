"""Selecting the scored words of any hypothesis, by aligning it to the grammar."""

import heapq
from collections.abc import Sequence

from chimesep.corpus.grammar import Grammar
from chimesep.hmm.automaton import START, Automaton, Position

ZERO = "zero"
ZERO_TOKEN = "z"  # CHiME's spelling of zero, which is also one of GRID's letters
MISSING_WORD = ""
EDIT_COST = 1.0
ZERO_TOKEN_COST = 0.001  # so that z is the letter if both readings need equally many edits

type Alignment = tuple[tuple[str, int], ...]  # words, each with the index of its top-level slot
INSERTED = -1  # the slot index of a word that fills no slot


class ScoredWordSelector:
    """Maps a transcript, or a list of keywords, to the words that are scored.

    The reference is not used, so additional words cannot raise a score.
    """

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._keyword_indices = [i for i, slot in enumerate(grammar.slots) if slot.keyword]
        self._sentences = Automaton(grammar.indexed_slots)
        self._keywords = Automaton([grammar.indexed_slots[i] for i in self._keyword_indices])

    def select_words(self, words: Sequence[str]) -> tuple[str, ...]:
        """Return the keywords, or all words if the grammar has none.

        If the number of keywords is fixed, MISSING_WORD stands for each one that is absent.
        """
        if not self._keyword_indices:
            if ZERO_TOKEN not in map(str.lower, words):
                return tuple(words)
            _, alignment = self._align_words(words, self._sentences)
            return tuple(word for word, _ in alignment if word != MISSING_WORD)
        keyword_count = self._grammar.keyword_count
        if keyword_count and len(words) == keyword_count:
            pairs = zip(words, self._keywords.positions, strict=True)
            return tuple(self._match_word(word, position)[0] for word, position in pairs)
        cost, alignment = self._align_words(words, self._keywords)
        if cost < EDIT_COST:
            return tuple(word for word, _ in alignment)
        _, alignment = self._align_words(words, self._sentences)
        keywords = (word for word, index in alignment if index in self._keyword_indices)
        return tuple(word for word in keywords if keyword_count or word != MISSING_WORD)

    def _match_word(self, word: str, position: Position) -> tuple[str, float]:
        """Return the reading of `word` at `position`, and its cost."""
        indices = self._grammar.word_indices
        if indices.get(word) in position.words:
            return word, 0
        if word.lower() == ZERO_TOKEN and indices.get(ZERO) in position.words:
            return ZERO, ZERO_TOKEN_COST
        return word, EDIT_COST

    def _align_words(self, words: Sequence[str], automaton: Automaton) -> tuple[float, Alignment]:
        """Return the least edit distance to any sentence, and its alignment (Dijkstra's search)."""
        queue: list[tuple[float, int, int, Alignment]] = [(0, 0, START, ())]
        visited = set()
        while True:
            cost, word_count, state, alignment = heapq.heappop(queue)
            if word_count == len(words) and state in automaton.final_positions:
                return cost, alignment
            if (word_count, state) in visited:
                continue
            visited.add((word_count, state))
            next_words = words[word_count : word_count + 1]
            steps = [(EDIT_COST, 1, state, (word, INSERTED)) for word in next_words]
            for index, position in enumerate(automaton.positions):
                if state in position.predecessors:
                    steps.append((EDIT_COST, 0, index, (MISSING_WORD, position.slot_index)))
                    for word in next_words:
                        reading, match_cost = self._match_word(word, position)
                        steps.append((match_cost, 1, index, (reading, position.slot_index)))
            for step_cost, consumed_count, next_state, entry in steps:
                node = word_count + consumed_count, next_state
                heapq.heappush(queue, (cost + step_cost, *node, (*alignment, entry)))
