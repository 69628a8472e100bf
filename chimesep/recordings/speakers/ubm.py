"""The universal background model (UBM): GMM supervector extractors and universal speech atoms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from chimesep.dsp.levels import compute_rms
from chimesep.models.model import ArtefactContent, MapFunction
from chimesep.neural.mask_network import STFT
from chimesep.recordings.bundle import BundledModel
from chimesep.recordings.speakers.cepstra import NARROWBAND, WIDEBAND
from chimesep.recordings.speakers.supervectors import SupervectorModel, WeightedFrames
from chimesep.recordings.speakers.unlabelled_dictionary import UnlabelledDictionary
from chimesep.recordings.speech_finder import SpeechFinder
from chimesep.store.artefact import Artefact
from chimesep.store.audio import resample

FEATURE_EXTRACTORS = {"wide": WIDEBAND, "narrow": NARROWBAND}
MIN_WIDEBAND_HZ = 6000  # speech with less bandwidth is compared on the telephone band only
# The level just below MIN_WIDEBAND_HZ, relative to the telephone band. Upsampling leaves less.
MIN_WIDEBAND_LEVEL = 0.004
UNIVERSAL_ATOM_COUNT = 1000
EXCERPT_SECONDS = 4

# Data augmentation. Each speed of a training speaker counts as a separate speaker.
SPEEDS_IN_TENTHS = (9, 10, 11)
TRAINING_SNRS_DB = (40, 30, 20, 12, 8, 4, 0) * 2  # one excerpt for each
EQUALISATION_STD_DB = 1.5
PADDING_FRAMES = 32


class Embedding(NamedTuple):
    """A speaker embedding for one bandwidth."""

    direction: np.ndarray  # the length-normalised supervector
    seconds: float  # the effective duration of the speech, in which noisy frames count less


# Embeddings by bandwidth: always "narrow", and also "wide" if the speech is wideband.
type Voiceprint = dict[str, Embedding]


@dataclass(frozen=True)
class UniversalBackgroundModel(BundledModel):
    """A supervector model for each bandwidth, and a speaker-independent dictionary."""

    kind = "background"
    supervector_models: dict[str, SupervectorModel]
    atoms: UnlabelledDictionary

    @classmethod
    def fit(
        cls,
        speaker_signals: Sequence[np.ndarray],
        noises: Sequence[np.ndarray],
        map: MapFunction = map,
    ) -> Self:
        """Train on one clean signal per speaker, and on noise. Each is (samples,) at 16 kHz."""

        def extract_features(index: int) -> list[dict[str, WeightedFrames]]:
            speaker_index, speed_index = divmod(index, len(SPEEDS_IN_TENTHS))
            excerpts = _generate_excerpts(
                speaker_signals[speaker_index],
                SPEEDS_IN_TENTHS[speed_index],
                noises,
                np.random.default_rng(index),
            )
            return [
                {name: extractor(*excerpt) for name, extractor in FEATURE_EXTRACTORS.items()}
                for excerpt in excerpts
            ]

        features = list(map(extract_features, range(len(speaker_signals) * len(SPEEDS_IN_TENTHS))))
        rng = np.random.default_rng(0)
        supervector_models = {}
        for bandwidth in FEATURE_EXTRACTORS:
            frames = [[excerpt[bandwidth] for excerpt in excerpts] for excerpts in features]
            supervector_models[bandwidth] = SupervectorModel.fit(frames, rng)
        # A short signal may repeat a few words, which would yield speaker-specific atoms.
        min_length = max(len(signal) for signal in speaker_signals) / 2
        long_signals = [signal for signal in speaker_signals if len(signal) > min_length]
        rng = np.random.default_rng(0)
        return cls(
            supervector_models, UnlabelledDictionary.fit(long_signals, UNIVERSAL_ATOM_COUNT, rng)
        )

    def compute_voiceprint(
        self, excerpts: Sequence[tuple[np.ndarray, np.ndarray | float]]
    ) -> Voiceprint:
        """Return the embeddings of excerpts that each last a few seconds.

        An excerpt is (frames, bins) magnitudes from the speech finder's STFT, and their mask.
        """
        wideband_excerpts = [excerpt for excerpt in excerpts if _is_wideband(excerpt[0])]
        voiceprint = {}
        for bandwidth, selected in ("wide", wideband_excerpts), ("narrow", excerpts):
            if features := [FEATURE_EXTRACTORS[bandwidth](*excerpt) for excerpt in selected]:
                frames = WeightedFrames(*map(np.concatenate, zip(*features, strict=True)))
                supervector = self.supervector_models[bandwidth].compute_embedding(frames)
                seconds = float(frames.weights.sum()) * STFT.hop_seconds
                voiceprint[bandwidth] = Embedding(supervector, seconds)
        return voiceprint

    def to_artefact(self) -> ArtefactContent:
        arrays = {
            f"{bandwidth}_{field}": array.astype(np.float16)
            for bandwidth, model in self.supervector_models.items()
            for field, array in model._asdict().items()
        }
        return ArtefactContent(arrays=arrays | {"atoms": self.atoms.codes}, traits={}, info={})

    @classmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        models = {}
        for bandwidth in FEATURE_EXTRACTORS:
            arrays = [artefact[f"{bandwidth}_{field}"] for field in SupervectorModel._fields]
            models[bandwidth] = SupervectorModel(*(array.astype(np.float32) for array in arrays))
        return cls(models, UnlabelledDictionary(artefact["atoms"]))


def _is_wideband(magnitudes: np.ndarray) -> bool:
    levels = magnitudes.mean(axis=0)

    def compute_mean_level(min_hz: float, max_hz: float) -> float:
        return levels[(STFT.frequencies > min_hz) & (STFT.frequencies < max_hz)].mean()

    high_level = compute_mean_level(MIN_WIDEBAND_HZ - 1000, MIN_WIDEBAND_HZ)
    telephone_level = compute_mean_level(NARROWBAND.low_hz, NARROWBAND.high_hz)
    return bool(high_level > MIN_WIDEBAND_LEVEL * telephone_level)


def _generate_excerpts(
    signal: np.ndarray, speed_in_tenths: int, noises: Sequence[np.ndarray], rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the magnitudes and mask of random excerpts, with noise and random equalisation."""
    length = EXCERPT_SECONDS * STFT.rate * speed_in_tenths // 10
    frequencies = STFT.frequencies
    knots = np.geomspace(100, frequencies[-1], 7)
    speech_frames = slice(PADDING_FRAMES, -PADDING_FRAMES)
    for snr in TRAINING_SNRS_DB:
        start = rng.integers(len(signal) - length)
        speech = resample(signal[start : start + length], speed_in_tenths, 10)
        speech = np.pad(speech, PADDING_FRAMES * STFT.hop)
        noise = noises[int(rng.integers(len(noises)))]
        noise = noise.take(rng.integers(len(noise)) + np.arange(len(speech)), mode="wrap")
        noisy = speech + noise * compute_rms(speech) / (compute_rms(noise) or 1) * 10 ** (-snr / 20)
        gains_db = np.interp(frequencies, knots, rng.normal(0, EQUALISATION_STD_DB, len(knots)))
        cutoff_hz = rng.uniform(MIN_WIDEBAND_HZ, 2 * frequencies[-1])  # a codec's low-pass filter
        gains_db -= 40 * (frequencies > cutoff_hz)
        spectra = STFT(noisy[:, None]) * (10 ** (gains_db / 20)).astype(np.float32)
        mask = SpeechFinder.bundled().find(spectra).mask
        yield np.abs(spectra[speech_frames, 0]), mask[speech_frames]
