"""The non-negative hidden Markov model (N-HMM) of one speaker (second paper, section 2)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Self

import numpy as np

from chimesep import settings
from chimesep.corpus.grammar import Grammar
from chimesep.corpus.manifest import make_rng
from chimesep.hmm.automaton import Slot
from chimesep.hmm.graph import SILENCE, build_graph
from chimesep.messages import InputError
from chimesep.models.front_end import FrontEnd
from chimesep.models.model import ArtefactContent, Model
from chimesep.models.traits import GRAMMAR, load_artefact_grammar
from chimesep.models.validation import check_spectrograms, describe_argument
from chimesep.nfhmm.ergodic import build_ergodic_graph
from chimesep.nfhmm.nhmm import Nhmm, iterate_word_em
from chimesep.nfhmm.separation import Source, add_silence_state
from chimesep.store.artefact import Artefact


@dataclass(frozen=True)
class Talker(Model):
    """A speaker's word N-HMMs (section 2.2), and the grammar that connects them (section 2.3).

    >>> grammar, front = Grammar.parse({"slots": [{"words": ["up"]}]}), FrontEnd.at(8000)
    >>> instances = {"up": [front.counts(np.random.randn(4000, 1))]}
    >>> Talker.fit("ann", instances, grammar=grammar, front=front).nhmm.dictionaries.shape
    (2, 10, 257)
    """

    kind = "nhmm"
    name: str
    nhmm: Nhmm
    grammar: Grammar
    front: FrontEnd

    @classmethod
    def fit(
        cls,
        name: str,
        instances: Mapping[str, Sequence[np.ndarray]],
        *,
        grammar: Grammar,
        front: FrontEnd,
        pauses: Sequence[np.ndarray] = (),
        options: settings.Nhmm = settings.DEFAULTS.nhmm,
    ) -> Self:
        """Train an N-HMM for every word by EM (equations 2 to 4), with one state per phone.

        `instances` maps each word to the (frames, bins) counts of its instances. If the counts of
        `pauses` are given too, the model gets a silence state, allowed before and after any word.
        """
        if not isinstance(instances, Mapping):
            raise InputError(
                "instances must map each word to a list of arrays, "
                f"got {describe_argument(instances)}"
            )
        word_models = []
        for word, state_count in zip(grammar.words, grammar.phones, strict=True):
            if not state_count:
                continue
            word_instances = instances.get(word, ())
            if isinstance(word_instances, Sequence) and not word_instances:
                raise InputError(
                    f"speaker {name} has no instance of the word {word!r}: "
                    "add a training utterance that contains it"
                )
            check_spectrograms(word_instances, front.bin_count, f"instances[{word!r}]")
            em_steps = iterate_word_em(
                word_instances,
                state_count=state_count,
                component_count=options.components,
                rng=make_rng(name, word),
                over_relaxation=options.over_relaxation,
            )
            word_models.append(next(islice(em_steps, options.iterations - 1, None))[0])
        nhmm = Nhmm(
            np.concatenate([model.dictionaries for model in word_models]),
            np.concatenate([model.self_loop_probability for model in word_models]),
        )
        if pauses:
            check_spectrograms(pauses, front.bin_count, "pauses")
            nhmm = add_silence_state(nhmm, np.concatenate(pauses))
        return cls(name, nhmm, grammar, front)

    @property
    def has_silence(self) -> bool:
        """Whether the N-HMM has a dictionary for pauses, after those of the words' states."""
        return len(self.nhmm.dictionaries) > len(self.nhmm.self_loop_probability)

    @property
    def has_loop_grammar(self) -> bool:
        """Whether the grammar is the free loop of `make_word_loop_source`."""
        return self.grammar.indexed_slots == self._word_loop_slots and not self.grammar.bigram

    @property
    def _word_loop_slots(self) -> list[Slot]:
        return [(list(range(len(self.grammar.words))), True)]

    def make_source(self, slots: Sequence[Slot] | None = None) -> Source:
        """Return one chain of an N-FHMM, for one sentence of `slots` or else of the grammar."""
        grammar = self.grammar
        slots = slots or grammar.indexed_slots
        return Source(
            self.nhmm, grammar.build_graph(slots, grammar.phones, silence=self.has_silence)
        )

    def _make_unweighted_source(self, slots: Sequence[Slot]) -> Source:
        return Source(self.nhmm, build_graph(slots, self.grammar.phones, silence=self.has_silence))

    def make_transcript_source(self, words: Sequence[str]) -> Source:
        """Return a chain whose only sentence is `words`."""
        if not words:
            raise InputError(f"the transcript of speaker {self.name} is empty: give its words")
        if unknown_words := [word for word in words if not self.grammar.has_model(word)]:
            raise InputError(f"speaker {self.name} has no model of the word {unknown_words[0]!r}")
        return self._make_unweighted_source(
            [([index], False) for index in self.grammar.encode(words)]
        )

    def make_word_loop_source(self) -> Source:
        """Return a chain in which any word may follow any other, with equal probability."""
        return self._make_unweighted_source(self._word_loop_slots)

    def make_ergodic_source(self) -> Source:
        """Return a chain in which any state, silence included, may follow any other.

        The states keep their self-loops, and all other transitions from a state are equally likely.
        """
        states = np.arange(len(self.nhmm.dictionaries))
        if self.has_silence:
            states[-1] = SILENCE
        return Source(self.nhmm, build_ergodic_graph(states, np.ones((len(states), len(states)))))

    def make_recording_source(self, counts: np.ndarray) -> Source:
        """Return a chain for any number of sentences, with silence estimated from `counts`."""
        graph = self.grammar.build_graph(
            self.grammar.sentence_loop_slots, self.grammar.phones, silence=True
        )
        return Source(add_silence_state(self.nhmm, counts), graph)

    def constrain_keyword(self, cue: str, *, required: bool) -> Source:
        """Return a chain whose sentences all contain the word `cue`, or else never contain it."""
        cue_index = self.grammar.word_indices[cue]
        slots = self.grammar.indexed_slots
        for index, (words, repeat, *weights) in enumerate(slots):
            if cue_index in words:
                is_allowed = [(word == cue_index) == required for word in words]
                allowed = list(compress(words, is_allowed))
                slots[index] = (allowed, repeat)
                if weights:
                    slots[index] = (allowed, repeat, list(compress(weights[0], is_allowed)))
        return self.make_source(slots)

    def to_artefact(self) -> ArtefactContent:
        arrays = {"dictionaries": self.nhmm.dictionaries, "stay": self.nhmm.self_loop_probability}
        traits = {**self.front.traits, GRAMMAR: self.grammar.to_json()}
        return ArtefactContent(arrays=arrays, traits=traits, info={"speaker": self.name})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        return cls(
            name=artefact.info["speaker"],
            nhmm=Nhmm(artefact["dictionaries"], artefact["stay"]),
            grammar=load_artefact_grammar(artefact),
            front=FrontEnd.from_traits(artefact.traits),
        )
