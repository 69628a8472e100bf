"""Training of the mask corrector on masks that the N-FHMM estimated from simulated mixtures."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from chimesep import settings
from chimesep.corpus.manifest import make_rng
from chimesep.dsp.levels import compute_rms
from chimesep.dsp.masks import compute_ratio_mask
from chimesep.dsp.pooling import pool_upper_bins
from chimesep.models.ergodic_talker import FRONT_END, ErgodicTalker
from chimesep.models.model import Checkpointer, MapFunction
from chimesep.neural import convolutions
from chimesep.nfhmm import ergodic
from chimesep.recordings.corrector import (
    BAND_COUNT,
    BIN_COUNT,
    compute_features,
    compute_logits,
    unpool_mask,
)
from chimesep.recordings.training.optimiser import compute_masking_loss, minimise_loss, torch
from chimesep.store.artefact import Arrays
from chimesep.store.audio import resample

RATE = FRONT_END.stft.rate
EXAMPLE_SAMPLES = 4 * RATE
BATCH_SIZE = 15
SPEED_FACTORS = (0.87, 0.96, 1.04, 1.14)  # each speed of a speaker gets its own N-HMM
UNKNOWN_TALKER_PROBABILITY = 0.2  # that the universal talker models the second source
FIRST_BIN = 5
MAX_SNR_DB = 20  # the loss saturates above this SNR
EXAMPLE_FIELDS = ("one", "other", "mask")  # array names in checkpoints: two sources and a mask


def train_corrector_weights(
    speaker_signals: Sequence[np.ndarray],
    universal_talker: ErgodicTalker,
    options: settings.Corrector,
    map: MapFunction,
    checkpoint: Checkpointer,
) -> Arrays:
    """Return the trained weights. Each speaker's signal is (samples,) at 16 kHz."""
    examples = checkpoint(
        "examples",
        partial(_generate_examples, speaker_signals, universal_talker, options.examples, map),
    )
    weights = convolutions.init_weights(4 * BAND_COUNT, 2 * BAND_COUNT, make_rng("start"))
    return minimise_loss(partial(_compute_loss, examples), weights, options.updates, checkpoint)


def _generate_examples(
    speaker_signals: Sequence[np.ndarray],
    universal_talker: ErgodicTalker,
    example_count: int,
    map: MapFunction,
) -> Arrays:
    """Return the sources of random mixtures, and the N-FHMM's mask for each first source."""

    def train_talker(variant: tuple[int, float]) -> tuple[ErgodicTalker, np.ndarray]:
        """Return an N-HMM trained on part of the speech, and the held-out speech."""
        speaker_index, speed = variant
        rng = make_rng("voice", speaker_index, speed)
        speech = resample(speaker_signals[speaker_index], round(100 * speed), 100)
        speech = np.roll(speech, rng.integers(len(speech)))
        length = min(int(rng.choice([40, 60, 60, 120]) * RATE), len(speech) // 2)
        return ErgodicTalker.fit(str(variant), [speech[:length, None]]), speech[length:]

    speaker_count = len(speaker_signals)
    variants = [(index, speed) for index in range(speaker_count) for speed in SPEED_FACTORS]
    talkers, held_out_signals = zip(*map(train_talker, variants), strict=True)
    lengths = np.array([len(signal) for signal in speaker_signals], float)

    def generate_example(example_index: int) -> list[np.ndarray]:
        rng = make_rng("mixture", example_index)
        speaker_indices = rng.choice(speaker_count, 2, replace=False, p=lengths / lengths.sum())
        speed_count = len(SPEED_FACTORS)
        first, second = (
            index * speed_count + rng.integers(speed_count) for index in speaker_indices
        )
        sources = []
        for speech in held_out_signals[first], held_out_signals[second]:
            start = rng.integers(len(speech) - EXAMPLE_SAMPLES)
            excerpt = speech[start : start + EXAMPLE_SAMPLES]
            gain = np.float32(10 ** (rng.normal(0, 2) / 20))
            sources.append(excerpt / compute_rms(excerpt) * gain)
        if rng.random() < 0.15:  # the talkers take turns
            sources[1][slice(*np.sort(rng.integers(EXAMPLE_SAMPLES, size=2)))] *= 0.01
        counts = FRONT_END.counts(np.sum(sources, axis=0)[:, None])
        is_unknown = rng.random() < UNKNOWN_TALKER_PROBABILITY
        bins = slice(FIRST_BIN, None)
        first_nhmm = talkers[first].nhmm.restrict_bins(bins)
        second_nhmm = (universal_talker if is_unknown else talkers[second]).nhmm.restrict_bins(bins)
        estimates = ergodic.separate_mixture(counts[:, bins], first_nhmm, second_nhmm).estimates
        mask = np.pad(compute_ratio_mask(*estimates), [(0, 0), (FIRST_BIN, 0)], constant_values=0.5)
        return [array.astype(np.float16) for array in (*sources, mask)]

    columns = zip(*map(generate_example, range(example_count)), strict=True)
    return {name: np.stack(rows) for name, rows in zip(EXAMPLE_FIELDS, columns, strict=True)}


def _compute_loss(examples: Arrays, weights: dict[str, torch.Tensor], step: int) -> torch.Tensor:
    rng = make_rng("batch", step)
    rows = rng.choice(len(examples["mask"]), BATCH_SIZE)
    target = FRONT_END.stft(examples["one"][rows].T).swapaxes(0, 1)
    interference = FRONT_END.stft(examples["other"][rows].T).swapaxes(0, 1)
    mask = examples["mask"][rows].astype(np.float32)
    # Augmentation: swap the talkers, warp the frequency axis, and equalise randomly.
    if step % 2:
        target, interference = interference, target
        mask = 1 - mask
    warped_bins = np.round(np.arange(BIN_COUNT) * rng.uniform(0.92, 1.08)).astype(int)
    warped_bins = np.minimum(warped_bins, BIN_COUNT - 1)
    knots = np.linspace(0, BIN_COUNT, 7)
    log_gains = [np.interp(range(BIN_COUNT), knots, rng.normal(0, 0.4, 7)) for _ in rows]
    gains = np.exp(log_gains)[:, None].astype(np.float32)
    target = target[..., warped_bins] * gains
    mixture = target + interference[..., warped_bins] * gains
    mask = mask[..., warped_bins]

    magnitudes = np.abs(mixture)
    band_magnitudes = pool_upper_bins(magnitudes)
    band_mask = pool_upper_bins(mask * magnitudes) / (band_magnitudes + np.float32(1e-20))
    features = compute_features(band_magnitudes, np.minimum(band_mask, 1))
    logits = compute_logits(weights, torch.from_numpy(features), torch)
    band_indices = unpool_mask(np.arange(BAND_COUNT)).round().astype(int)  # the band of each bin
    error_floor = np.sum(magnitudes**2, axis=(1, 2)) * 10 ** (-MAX_SNR_DB / 10) / 2
    return compute_masking_loss(logits[..., band_indices], mixture, target, error_floor)
