"""On-the-fly data augmentation: word splicing, time stretching and random additive noise.

A corpus has only tens of tokens per word and minutes of noise, which a network would memorise.
Spectrograms are (frames, bands) magnitudes. Noise is added in the power domain.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chimesep.kernel import kernel
from chimesep.neural.patch_network import OFFSETS, STRIDE, NetworkInput

SPLICE_PROBABILITY = 0.6  # that the next segment comes from a random sentence of the same speaker
SECOND_NOISE_PROBABILITY = 0.6
INTERFERER_PROBABILITY = 0.3  # that a competing talker is added
MAX_INTERFERER_SENTENCES = 1000

# Each SIGMA is the standard deviation of the logarithm of a random factor.
TEMPO_SIGMA = 0.1
SPEECH_EQUALISER_SIGMA = 0.1
NOISE_EQUALISER_SIGMA = 0.6
MAX_NOISE_ENVELOPE_SIGMA = 0.6
FRAMES_PER_TEMPO = 20
FRAMES_PER_ENVELOPE_KNOT = 15
EQUALISER_KNOT_COUNT = 6
MAX_NOISE_SHIFT = 0.075  # as a fraction of the number of bands

# The SNR is measured on the mel bands, which weight high frequencies more than the waveform does.
MIN_SNR_DB = -17
MAX_SNR_DB = 12


class CleanSentence(NamedTuple):
    """One clean training utterance."""

    spectrogram: np.ndarray
    labels: np.ndarray  # (frames,)
    speaker_index: int
    splice_frames: Sequence[int] = ()  # where it may be spliced, such as the starts of words


class Batch(NamedTuple):
    """Concatenated noisy sentences, with one row per labelled frame."""

    inputs: NetworkInput
    labels: np.ndarray  # (rows,)
    loss_weights: np.ndarray  # (rows,), with a sum of one


class ExampleGenerator:
    """Draws noisy training examples from clean `sentences` and a `noise` spectrogram.

    Frames with frequent labels get smaller loss weights, so that rare words count equally.
    If `speech_as_noise` is true, the sentences also serve as competing talkers.
    """

    def __init__(
        self, sentences: Sequence[CleanSentence], noise: np.ndarray, *, speech_as_noise: bool
    ) -> None:
        self.sentence_count = len(sentences)
        self.speaker_count = 1 + max(sentence.speaker_index for sentence in sentences)
        self._labels = np.concatenate([sentence.labels for sentence in sentences])
        counts = np.bincount(self._labels)
        self._label_weights = np.minimum(np.percentile(counts, 25) / np.maximum(counts, 1), 1)
        self.priors = counts * self._label_weights / (counts @ self._label_weights)

        spectrograms = [sentence.spectrogram for sentence in sentences]
        self._speech = np.concatenate(spectrograms, dtype=np.float16)
        self._noise = noise.astype(np.float32)
        stride = math.ceil(len(sentences) / MAX_INTERFERER_SENTENCES)
        self._interferers = np.concatenate(spectrograms[::stride], dtype=np.float32)
        self._interferer_probability = INTERFERER_PROBABILITY if speech_as_noise else 0

        # A sentence is stored as its speaker index and its segment boundaries in `_speech`.
        self._sentences: list[tuple[int, np.ndarray]] = []
        self._boundaries_by_speaker: dict[int, list[np.ndarray]] = {}
        start = 0
        for _, labels, speaker_index, splice_frames in sentences:
            boundaries = start + np.unique([0, *splice_frames, len(labels)])
            self._sentences.append((speaker_index, boundaries))
            self._boundaries_by_speaker.setdefault(speaker_index, []).append(boundaries)
            start += len(labels)

    def draw_batch(self, min_rows: int, band_gains: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return a random batch with at least `min_rows` rows."""
        sentence_inputs = []
        sentence_labels: list[np.ndarray] = []
        while sum(map(len, sentence_labels)) < min_rows:
            spectrogram, labels, speaker_index = self.draw_example(rng)
            frames = np.arange(rng.integers(STRIDE), len(labels), STRIDE)
            context_frames = frames[:, None] + OFFSETS
            sentence_inputs.append(
                NetworkInput.from_spectrogram(
                    spectrogram * band_gains, context_frames, speaker_index, self.speaker_count
                )
            )
            sentence_labels.append(labels[frames])
        inputs = NetworkInput(*map(np.concatenate, zip(*sentence_inputs, strict=True)))
        labels = np.concatenate(sentence_labels)
        loss_weights = self._label_weights[labels].astype(np.float32)
        return Batch(inputs, labels, loss_weights / loss_weights.sum())

    def draw_example(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        """Return a random noisy spectrogram, its (frames,) labels and its speaker index."""
        speaker_index, boundaries = self._sentences[rng.integers(len(self._sentences))]
        speaker_boundaries = self._boundaries_by_speaker[speaker_index]
        segments = []
        for position, uniform_sample in enumerate(rng.random(len(boundaries) - 1)):
            if position and uniform_sample < SPLICE_PROBABILITY:
                boundaries = speaker_boundaries[rng.integers(len(speaker_boundaries))]
            segment_index = position % (len(boundaries) - 1)
            segments.append(np.arange(boundaries[segment_index], boundaries[segment_index + 1]))
        frames = _perturb_tempo(np.concatenate(segments), rng)
        speech = self._speech[frames].astype(np.float32)
        has_interferer = rng.random() < self._interferer_probability
        interferers = self._interferers if has_interferer else speech[:0]
        noisy = _mix_with_noise(speech, self._noise, interferers, rng)
        return noisy, self._labels[frames], speaker_index


def _perturb_tempo(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drop and repeat frame indices, following a random piecewise constant tempo."""
    tempo_count = 2 * len(frames) // FRAMES_PER_TEMPO + 1
    steps = np.repeat(rng.lognormal(0, TEMPO_SIGMA, tempo_count), FRAMES_PER_TEMPO)
    positions = np.cumsum(steps) - steps
    return frames[positions[positions < len(frames)].astype(int)]


@kernel
def _mix_with_noise(
    speech: np.ndarray, noise: np.ndarray, interferers: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `speech` mixed at a random SNR with `noise`, and with `interferers` unless empty."""
    frame_count, band_count = speech.shape
    knot_spacing = band_count / (EQUALISER_KNOT_COUNT - 1)
    speech = speech * _draw_gain_curve(band_count, knot_spacing, SPEECH_EQUALISER_SIGMA, rng)
    power = np.zeros_like(speech)
    _add_random_excerpt(power, noise, 0.0, rng)
    if rng.random() < SECOND_NOISE_PROBABILITY:
        _add_random_excerpt(power, noise, rng.uniform(-15, 0), rng)
    if len(interferers):
        _add_random_excerpt(power, interferers, rng.uniform(-5, 10), rng)
    snr_db = rng.uniform(MIN_SNR_DB, MAX_SNR_DB)
    gain = np.float32(np.sum(speech * speech) / (power.sum() + 1e-20) * 10 ** (-snr_db / 10))
    # The magnitudes of the mixture overwrite `power`: |s + n| = sqrt(s^2 + n^2 + c s n). The
    # random coefficient c stands for the unknown phase difference.
    for frame in range(frame_count):
        for band in range(band_count):
            s = speech[frame, band]
            n = np.sqrt(gain * power[frame, band])
            c = np.float32(2 * rng.random() - 1)
            power[frame, band] = np.sqrt(s * s + n * n + c * s * n)
    return power


@kernel
def _add_random_excerpt(
    power: np.ndarray, spectrogram: np.ndarray, level_db: float, rng: np.random.Generator
) -> None:
    """Add an excerpt of `spectrogram` with a total power of `level_db` to `power`, in place.

    The excerpt has a random speed, direction, frequency shift, equalisation and envelope.
    """
    frame_count, band_count = power.shape
    start = rng.integers(0, len(spectrogram))
    speed = rng.uniform(0.6, 1.6) * (2 * rng.integers(0, 2) - 1)
    band_shift = int(np.rint(rng.uniform(-MAX_NOISE_SHIFT, MAX_NOISE_SHIFT) * band_count))
    knot_spacing = band_count / (EQUALISER_KNOT_COUNT - 1)
    equaliser = _draw_gain_curve(band_count, knot_spacing, NOISE_EQUALISER_SIGMA, rng)
    envelope_sigma = MAX_NOISE_ENVELOPE_SIGMA * rng.random()
    envelope = _draw_gain_curve(frame_count, FRAMES_PER_ENVELOPE_KNOT, envelope_sigma, rng)
    excerpt = np.empty_like(power)
    for frame in range(frame_count):
        spectrum = spectrogram[int(start + speed * frame) % len(spectrogram)]
        for band in range(band_count):
            source_band = min(max(band + band_shift, 0), band_count - 1)
            magnitude = envelope[frame] * equaliser[band] * spectrum[source_band]
            excerpt[frame, band] = magnitude * magnitude
    power += excerpt * np.float32(10 ** (level_db / 10) / (excerpt.sum() + 1e-20))


@kernel
def _draw_gain_curve(
    length: int, knot_spacing: float, sigma: float, rng: np.random.Generator
) -> np.ndarray:
    """Return (length,) gains, which are linearly interpolated between log-normal knots."""
    knots = rng.lognormal(0, sigma, int(length / knot_spacing) + 2)
    gains = np.empty(length, np.float32)
    for index in range(length):
        knot, fraction = divmod(index / knot_spacing, 1)
        gains[index] = (1 - fraction) * knots[int(knot)] + fraction * knots[int(knot) + 1]
    return gains
