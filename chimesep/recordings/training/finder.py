"""Training of the speech finder's network, on a CUDA device if there is one."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from chimesep.messages import InputError, log
from chimesep.models.model import Checkpointer
from chimesep.neural import mask_network
from chimesep.recordings.training.augmentation import (
    Augmenter,
    SourcePool,
    TrainingAudio,
    mix_examples,
)
from chimesep.recordings.training.losses import compute_finder_loss
from chimesep.recordings.training.optimiser import minimise_loss, torch
from chimesep.recordings.training.signals import compute_spectra, invert_spectra
from chimesep.store.artefact import Arrays

FRAMES_PER_BATCH = 2048  # 33 s
EXAMPLE_FRAME_COUNTS = (128, 256, 128, 100, 400)  # 1.6 to 6.4 s
POOL_UNIT = 24
STEPS_PER_POOL = 1000
CURRICULUM_POOLS = (4, 9)  # the difficulty rises at each of these pools
LEARNING_RATE_FACTOR = 0.6  # for a long run of small batches
# The development set is every 20th run of 10 adjacent recordings.
DEVELOPMENT_RUN_LENGTH, DEVELOPMENT_PERIOD = 10, 20
DEVELOPMENT_BATCH_COUNT = 25


def train_finder_weights(
    speech: Sequence[np.ndarray],
    noises: Sequence[np.ndarray],
    notes: Sequence[np.ndarray],
    step_count: int,
    checkpoint: Checkpointer,
) -> Arrays:
    """Return the trained weights. Each signal is (samples,) at 16 kHz."""
    speech, noises, notes = (
        [clip for clip in clips if clip.any()] for clips in (speech, noises, notes)
    )
    if not speech:
        raise InputError("the speech finder cannot be trained without clean speech")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    training, development = zip(*map(_split_recordings, (speech, noises, notes)), strict=True)
    weights = mask_network.init_weights(np.random.default_rng(0))
    with torch.random.fork_rng():
        objective = Objective(TrainingAudio(*training), device)
        weights = minimise_loss(
            objective, weights, step_count, checkpoint, device, LEARNING_RATE_FACTOR
        )
        if development[0]:
            loss = Objective(TrainingAudio(*development), device).evaluate(weights)
            log.info("loss on the development set: %.2f", loss)
    return weights


class Objective:
    """The loss on a batch that depends only on the step, so a resumed run draws the same ones."""

    def __init__(self, audio: TrainingAudio, device: str) -> None:
        self.device = torch.device(device)
        with self.device:
            augmenter = Augmenter(audio, np.random.default_rng(0))
        self._get_pool = lru_cache(1)(partial(_draw_pool, augmenter))

    def __call__(self, weights: Mapping[str, torch.Tensor], step: int) -> torch.Tensor:
        """Return the loss on the batch of `step`. On a GPU, the network computes in bfloat16."""
        frame_count = EXAMPLE_FRAME_COUNTS[step % len(EXAMPLE_FRAME_COUNTS)]
        with self.device:
            pool = self._get_pool(step // STEPS_PER_POOL)
            torch.manual_seed(2 * step)
            target, mixture = mix_examples(
                pool, FRAMES_PER_BATCH // frame_count, frame_count * mask_network.STFT.hop
            )
        spectra = compute_spectra(mixture)
        dtype = torch.bfloat16 if self.device.type == "cuda" else torch.float32
        features = mask_network.compute_features(spectra, torch)
        output = mask_network.forward(
            {name: tensor.to(dtype) for name, tensor in weights.items()},
            mask_network.MaskNetworkFeatures(*(tensor.to(dtype) for tensor in features)),
            torch,
        )
        output = mask_network.MaskNetworkOutput(*(tensor.float() for tensor in output))
        estimate = invert_spectra(mask_network.filter_spectra(spectra, output, torch))
        return compute_finder_loss(estimate, output.presence_logits, target)

    def evaluate(self, weights: Arrays) -> float:
        """Return the mean loss on the first few batches."""
        tensors = {name: torch.tensor(array, device=self.device) for name, array in weights.items()}
        return float(
            np.mean([self(tensors, step).item() for step in range(DEVELOPMENT_BATCH_COUNT)])
        )


def _draw_pool(augmenter: Augmenter, index: int) -> SourcePool:
    torch.manual_seed(2 * index + 1)
    return augmenter.draw_pool(POOL_UNIT, bisect(CURRICULUM_POOLS, index))


def _split_recordings(clips: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the training set and the development set."""
    sets: tuple[list[np.ndarray], list[np.ndarray]] = [], []
    for index, clip in enumerate(clips):
        run_index = index // DEVELOPMENT_RUN_LENGTH
        sets[run_index % DEVELOPMENT_PERIOD == DEVELOPMENT_PERIOD - 1].append(clip)
    return sets
