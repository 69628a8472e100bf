"""Sparse classification: speech recognition from NMF activations (first paper, section 4.3)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from chimesep import settings
from chimesep.corpus.grammar import Grammar
from chimesep.corpus.manifest import group_indices_by_name
from chimesep.messages import InputError
from chimesep.models.decoding import StateScores, resolve_word_penalty
from chimesep.models.model import (
    ArtefactContent,
    MapFunction,
    Model,
    get_speaker_entry,
    get_speaker_index,
)
from chimesep.models.system import (
    Activations,
    FactorisationMetadata,
    check_activations,
    get_training_metadata,
)
from chimesep.models.traits import GRAMMAR, load_artefact_grammar
from chimesep.nmf.mapping import (
    add_speaker_residuals,
    fit_mapping,
    fit_speaker_residuals,
    make_window_targets,
    normalise_state_evidence,
    sum_over_speakers,
)
from chimesep.nmf.problem import reconstruct_spectrogram
from chimesep.settings import DEFAULTS
from chimesep.store.artefact import Artefact

MAX_PLAIN_ATOMS = 20_000  # mapping.form=plain allocates an (atoms, atoms) Gram matrix
DEFAULT_WORD_PENALTY = 30.0  # used until a penalty is selected on tuning speech


@dataclass(frozen=True)
class Classifier(Model):
    """A linear mapping from the activations of a window to the HMM states of its frames.

    The mapping has two terms, both fitted by ridge regression. The shared mapping applies to the
    activations summed over the speakers. A small residual applies to each speaker's atoms.

    >>> from chimesep import Bases, System, mel_bank
    >>> grammar = Grammar.parse({"slots": [{"words": ["up", "on"], "repeat": True}]})
    >>> speech, states = np.random.default_rng(0).gamma(0.2, size=(80, 40)), np.arange(80) // 10
    >>> bases = Bases.fit([speech], [states], ["ann"], mel=mel_bank(8000))
    >>> activations = System(bases, "ms-l1").factorise(speech)
    >>> stay = {"ann": np.full(8, 0.9)}
    >>> classifier = Classifier.fit([activations], [states], ["ann"], grammar=grammar, stay=stay)
    >>> grammar.decode(classifier.decode(activations)[:, 0])
    ['up', 'on']
    """

    kind = "mapping"
    shared_mapping: np.ndarray  # (states, span * states); one row per atom if mapping.form=plain
    speaker_residuals: sparse.csr_array  # (atoms, span * states)
    self_loop_probability: np.ndarray  # (speakers, states), in the order of `metadata.speakers`
    has_silence: bool  # whether the training speech had pauses
    word_penalty: float
    grammar: Grammar
    metadata: FactorisationMetadata

    @classmethod
    def fit(
        cls,
        activations: Sequence[Activations],
        states: Sequence[np.ndarray],
        speakers: Sequence[str],
        *,
        grammar: Grammar,
        stay: Mapping[str, np.ndarray],
        options: settings.Mapping = DEFAULTS.mapping,
        map: MapFunction = map,
    ) -> Self:
        """Fit the mapping to each utterance's activations, states and speaker.

        `states` holds the state index of every frame, with -1 in a pause. `stay` maps each speaker
        to the (states,) self-loop probabilities of the HMMs that aligned the speech.
        """
        metadata = get_training_metadata(activations)
        state_count = sum(grammar.states)
        indices_by_name = group_indices_by_name(speakers)

        def stack_examples(indices: Sequence[int]) -> tuple[sparse.csr_array, sparse.csr_array]:
            windows = sparse.vstack([activations[index].speech for index in indices], format="csr")
            labels = [states[index] for index in indices]
            return windows, make_window_targets(labels, span=metadata.span, state_count=state_count)

        def fit_residuals(speaker_index: int) -> sparse.csr_array:
            atoms = slice(speaker_index * state_count, (speaker_index + 1) * state_count)
            indices = indices_by_name.get(metadata.speakers[speaker_index])
            if not indices:
                return sparse.csr_array((state_count, targets.shape[1]), dtype=np.float32)
            examples = stack_examples(indices)
            return fit_speaker_residuals(*examples, shared_mapping, atoms, ridge=options.shrinkage)

        windows, targets = stack_examples(range(len(states)))
        atom_count = windows.shape[1]
        if options.form == "plain" and atom_count > MAX_PLAIN_ATOMS:
            raise InputError(
                f"mapping.form=plain supports at most {MAX_PLAIN_ATOMS:,} atoms, "
                f"got {atom_count:,}: use fewer speakers"
            )
        if options.form == "plain" or len(metadata.speakers) == 1:
            shared_mapping = fit_mapping(windows, targets, ridge=options.ridge)
            residuals = sparse.csr_array((atom_count, targets.shape[1]), dtype=np.float32)
        else:
            shared_mapping = fit_mapping(
                sum_over_speakers(windows, state_count), targets, ridge=options.ridge
            )
            residual_blocks = list(map(fit_residuals, range(len(metadata.speakers))))
            residuals = sparse.vstack(residual_blocks, format="csr")
        # The state scores are normalised in each frame, so the scale is chosen to suit float16.
        scale = 1000 / (np.abs(shared_mapping).max() or 1)
        for values in residuals.data, shared_mapping:
            values[:] = (values * scale).astype(np.float16)
        self_loops = np.array([get_speaker_entry(stay, name) for name in metadata.speakers])
        return cls(
            shared_mapping=shared_mapping,
            speaker_residuals=residuals,
            self_loop_probability=self_loops,
            has_silence=any(labels.min() < 0 for labels in states),
            word_penalty=DEFAULT_WORD_PENALTY,
            grammar=grammar,
            metadata=metadata,
        )

    def compute_state_scores(
        self,
        activations: Activations,
        speaker: str | None = None,
        options: settings.Classify = DEFAULTS.classify,
        *,
        allow_silence: bool = False,
    ) -> StateScores:
        """Return the log likelihood of every state in every frame.

        As in the paper, `speaker` selects only the transition probabilities. If `allow_silence`,
        pauses are allowed even if the training speech had none.
        """
        check_activations(activations)
        speech = activations.speech
        # The atoms of enrolled speakers follow those of the corpus.
        corpus_atom_count = self.speaker_residuals.shape[0]
        has_enrolled_atoms = speech.shape[1] > corpus_atom_count
        corpus_speech = speech[:, :corpus_atom_count] if has_enrolled_atoms else speech
        evidence = self._apply_mapping(corpus_speech, self.shared_mapping)
        add_speaker_residuals(evidence, corpus_speech, self.speaker_residuals)
        if has_enrolled_atoms:
            evidence += self._apply_mapping(speech[:, corpus_atom_count:], self._mean_mapping)
        scores = normalise_state_evidence(
            evidence, floor=options.floor, silence=allow_silence or self.has_silence
        )
        if speaker:
            speaker_index = get_speaker_index(self.metadata.speakers, speaker)
            self_loop_probability = self.self_loop_probability[speaker_index]
        else:
            self_loop_probability = self.self_loop_probability.mean(axis=0)
        return StateScores(scores, self_loop_probability, self.grammar, options.language_weight)

    def decode(
        self,
        activations: Activations,
        speaker: str | None = None,
        options: settings.Classify = DEFAULTS.classify,
    ) -> np.ndarray:
        """Return (words, 3) rows: the word's index in the grammar, start frame and end frame."""
        state_scores = self.compute_state_scores(activations, speaker, options)
        return state_scores.decode_words(self.get_word_penalty(options))

    def get_word_penalty(self, options: settings.Classify) -> float:
        """Return `options.word_penalty`, or the model's penalty if that is "auto"."""
        return resolve_word_penalty(options.word_penalty, self.word_penalty)

    def _apply_mapping(self, speech: sparse.csr_array, mapping: np.ndarray) -> np.ndarray:
        """Return (frames, states) evidence, by overlap-adding the mapped windows."""
        label_atoms = mapping.reshape(len(mapping), self.metadata.span, -1)
        return reconstruct_spectrogram(sum_over_speakers(speech, len(mapping)), label_atoms)

    @cached_property
    def _mean_mapping(self) -> np.ndarray:
        """The (states, span * states) mapping for speakers who were not in the training corpus."""
        shape = (-1, sum(self.grammar.states), self.shared_mapping.shape[1])
        return self.shared_mapping.reshape(shape).mean(axis=0)

    def to_artefact(self) -> ArtefactContent:
        arrays = {
            "mapping": self.shared_mapping.astype(np.float16),
            "departures": self.speaker_residuals.data.astype(np.float16),
            "departure_columns": self.speaker_residuals.indices.astype(np.int32),
            "departure_starts": self.speaker_residuals.indptr.astype(np.int32),
            "speakers": np.array(self.metadata.speakers),
            "stay": self.self_loop_probability,
        }
        traits = {**self.metadata.traits, GRAMMAR: self.grammar.to_json()}
        info = {"silence": self.has_silence, "word_penalty": self.word_penalty}
        return ArtefactContent(arrays=arrays, traits=traits, info=info)

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        shared_mapping = artefact["mapping"].astype(np.float32)
        if "departures" in artefact.names:
            values = artefact["departures"].astype(np.float32)
            row_starts = artefact["departure_starts"]
            shape = (len(row_starts) - 1, shared_mapping.shape[1])
            residuals = sparse.csr_array((values, artefact["departure_columns"], row_starts), shape)
        else:  # Format 1 has no speaker residuals.
            residuals = sparse.csr_array(shared_mapping.shape, dtype=np.float32)
        return cls(
            shared_mapping=shared_mapping,
            speaker_residuals=residuals,
            self_loop_probability=artefact["stay"],
            has_silence=artefact.info.get("silence", False),
            word_penalty=artefact.info.get("word_penalty", DEFAULT_WORD_PENALTY),
            grammar=load_artefact_grammar(artefact),
            metadata=FactorisationMetadata.from_artefact(artefact),
        )
