"""An ensemble of small frame classifiers whose log posteriors are averaged."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import log_softmax

from chimesep.models.model import Checkpointer, MapFunction
from chimesep.neural import muon, patch_network
from chimesep.neural.patch_network import OFFSETS, STRIDE, NetworkInput
from chimesep.settings import Network
from chimesep.store.artefact import Arrays, Artefact
from chimesep.tuned.augmentation import ExampleGenerator

# The number of steps is network.steps * sqrt(sentence_count / REFERENCE_SENTENCE_COUNT).
REFERENCE_SENTENCE_COUNT = 500
ROWS_PER_BATCH = 1600
BATCHES_PER_STEP = 5
BATCHES_PER_CHECKPOINT = 150
FORMAT_1_OFFSETS = np.array([-10, -7, -4, -2, 0, 2, 4, 7, 10])  # the context frames of an MLP
NON_WEIGHT_ARRAY_NAMES = ("speakers", "dilations", "band_gains", "log_priors")


@dataclass(frozen=True)
class Ensemble:
    """Networks that classify the frames of a (frames, bands) spectrogram without band gains."""

    weights: Arrays  # each with shape (members, ...)
    dilations: Sequence[int]  # empty in format 1, whose networks are multilayer perceptrons (MLPs)
    band_gains: np.ndarray  # (bands,)
    log_priors: np.ndarray  # (labels,)

    @classmethod
    def fit(
        cls,
        examples: ExampleGenerator,
        dilations: Sequence[int],
        band_gains: np.ndarray,
        options: Network,
        map: MapFunction,
        checkpoint: Checkpointer,
    ) -> Self:
        """Train the members in parallel with the Muon optimiser, each on different examples."""
        step_scale = math.sqrt(examples.sentence_count / REFERENCE_SENTENCE_COUNT)
        batch_count = math.ceil(options.steps * step_scale) * BATCHES_PER_STEP
        member_indices = range(options.members)

        # Each array of an optimiser state stacks the weights, at index 0, and their moments.
        def train_member(state: Arrays, batch_indices: np.ndarray, member_index: int) -> Arrays:
            member_state = {name: array[member_index].copy() for name, array in state.items()}
            weights = {name: array[0] for name, array in member_state.items()}
            for batch_index in batch_indices.tolist():
                rng = np.random.default_rng([member_index, batch_index, 1])
                batch = examples.draw_batch(ROWS_PER_BATCH, band_gains, rng)
                gradients = patch_network.compute_gradients(weights, dilations, *batch)
                muon.update_weights(member_state, gradients, batch_index, batch_count)
            return member_state

        def train_all_members(state: Arrays, batch_indices: np.ndarray) -> Arrays:
            member_states = map(partial(train_member, state, batch_indices), member_indices)
            return _stack_members(list(member_states))

        sizes = len(band_gains), examples.speaker_count, len(examples.priors), options.width
        initial_weights = [
            patch_network.init_weights(*sizes, dilations, np.random.default_rng(member_index))
            for member_index in member_indices
        ]
        state = _stack_members([muon.init_state(weights) for weights in initial_weights])
        checkpoint_count = math.ceil(batch_count / BATCHES_PER_CHECKPOINT)
        for batch_indices in np.array_split(range(batch_count), checkpoint_count):
            step = partial(train_all_members, state, batch_indices)
            state = checkpoint(f"batch {batch_indices[0]}", step)
        weights = {name: array[:, 0] for name, array in state.items()}
        return cls(weights, dilations, band_gains, np.log(examples.priors))

    def compute_log_likelihoods(
        self, spectrogram: np.ndarray, speaker_index: int = 0, speaker_count: int = 1
    ) -> np.ndarray:
        """Return (frames, labels) scaled log likelihoods: mean log posterior minus log prior."""

        def make_input(context_frames: np.ndarray) -> NetworkInput:
            return NetworkInput.from_spectrogram(
                spectrogram * self.band_gains, context_frames, speaker_index, speaker_count
            )

        frame_count = len(spectrogram)
        members = [
            dict(zip(self.weights, arrays, strict=True))
            for arrays in zip(*self.weights.values(), strict=True)
        ]
        if not self.dilations:
            inputs = make_input(np.arange(frame_count)[:, None] + FORMAT_1_OFFSETS)
            log_posteriors = [_compute_mlp_log_posteriors(member, inputs) for member in members]
            return np.mean(log_posteriors, axis=0) - self.log_priors
        # Training batches are concatenated sentences, so the sentence is padded circularly.
        margin = sum(self.dilations)
        end_frame = frame_count + margin * STRIDE + -frame_count % STRIDE
        frames = np.arange(-margin * STRIDE, end_frame) % frame_count
        # Each phase of the stride is a separate sequence. The outputs are interleaved again.
        inputs = make_input(frames.reshape(-1, STRIDE).T[..., None] + OFFSETS)
        log_posteriors = [
            patch_network.compute_log_posteriors(member, self.dilations, inputs)
            for member in members
        ]
        mean_by_phase = np.mean(log_posteriors, axis=0)[:, margin:]
        interleaved = mean_by_phase.swapaxes(0, 1).reshape(-1, len(self.log_priors))
        return interleaved[:frame_count] - self.log_priors

    def to_arrays(self) -> Arrays:
        """Return the arrays that represent the ensemble in an artefact."""
        return self.weights | {
            "dilations": np.array(self.dilations, int),
            "band_gains": self.band_gains,
            "log_priors": self.log_priors,
        }

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        """Return the ensemble whose `to_arrays` are stored in `artefact`."""
        weights = {
            name: artefact[name] for name in artefact.names if name not in NON_WEIGHT_ARRAY_NAMES
        }
        dilations = artefact["dilations"].tolist() if "dilations" in artefact.names else []
        return cls(weights, dilations, artefact["band_gains"], artefact["log_priors"])


def _compute_mlp_log_posteriors(layers: Arrays, inputs: NetworkInput) -> np.ndarray:
    """Return (rows, labels) log posteriors. A layer is (inputs + 1, outputs), with biases last."""
    hidden = np.hstack([inputs.context.reshape(len(inputs.context), -1), inputs.speakers])
    for layer in layers.values():
        logits = hidden @ layer[:-1] + layer[-1]
        hidden = np.maximum(logits, 0)
    return log_softmax(logits, axis=1)


def _stack_members(members: list[Arrays]) -> Arrays:
    return {name: np.stack([member[name] for member in members]) for name in members[0]}
