"""The first paper's factorisation, applied to a recording with noise atoms from its pauses."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chimesep.dsp.activity import detect_passband
from chimesep.messages import InputError
from chimesep.models.bases import Bases
from chimesep.models.system import Activations, System
from chimesep.neural.mask_network import STFT
from chimesep.nmf.problem import reconstruct_spectrogram
from chimesep.recordings.chunks import Chunk, Segment
from chimesep.settings import Noise
from chimesep.store.audio import resample
from chimesep.tuned.beamformer import Beamformer, apply_beamformer

MAX_SEGMENT_SECONDS = 4  # a segment is factorised as the speech of one speaker
MAX_PAUSE_SECONDS = 0.05
MIN_NOISE_ATOMS = 60  # if the pauses yield fewer, a stationary noise atom is added


class SegmentFactorisation(NamedTuple):
    """The factorisation of one speech segment."""

    segment: Segment
    bases: Bases  # restricted to the recording's passband
    noise_atoms: np.ndarray
    activations: Activations

    @property
    def noise_fraction(self) -> float:
        """The noise atoms' fraction of the total activation."""
        speech_total = self.activations.speech.sum()
        noise_total = self.activations.noise.sum()
        return float(noise_total / (speech_total + noise_total or 1))

    def reconstruct_estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (frames, bands) speech and noise spectrograms, scaled by the band gains."""
        return (
            reconstruct_spectrogram(self.activations.speech, self.bases.atoms),
            reconstruct_spectrogram(self.activations.noise, self.noise_atoms),
        )


@dataclass(frozen=True)
class ChunkAnalysis:
    """A chunk's mel spectrogram and noise atoms, computed with the front end of `bases`."""

    chunk: Chunk
    bases: Bases
    options: Noise
    noise: np.ndarray | None = None  # a noise-only (samples, channels) signal at the chunk's rate
    beamformer: Beamformer | None = None

    @property
    def frame_rate(self) -> float:
        """The frame rate of the mel spectrograms, in Hz."""
        return 1 / self.bases.mel.stft.hop_seconds

    @cached_property
    def noisy_spectrogram(self) -> np.ndarray:
        """The (frames, bands) mel magnitude spectrogram of `signal`."""
        return self._compute_mel_magnitudes(self.signal)

    @cached_property
    def signal(self) -> np.ndarray:
        """The (samples, channels) signal at the rate of `bases`, after any beamformer."""
        return self._preprocess_signal(self.chunk.signal, STFT.rate)

    @cached_property
    def bands(self) -> range:
        """The mel bands of the passband: all of them, unless the recording is band-limited."""
        speech = (
            self.noisy_spectrogram[self._is_speech]
            if self._is_speech.any()
            else self.noisy_spectrogram
        )
        return detect_passband(speech.mean(axis=0) * self.bases.band_gains)

    @cached_property
    def is_speech_or_noise(self) -> np.ndarray:
        """A (frames,) mask that excludes digital silence, unless there is nothing else."""
        is_silent = self.chunk.make_silence_mask(len(self.noisy_spectrogram), self.frame_rate)
        return ~is_silent | is_silent.all()

    @cached_property
    def noise_ceiling(self) -> np.ndarray:
        """The (bands,) 99th percentile of the magnitudes in the pauses, scaled by the band gains.

        It is infinite if `noise` is set, because that recording may have a different level.
        """
        pauses = self.noisy_spectrogram[self._is_noise]
        if self.noise is not None:
            return np.full(pauses.shape[1], np.inf, np.float32)
        return np.percentile(pauses, 99, axis=0).astype(np.float32) * self.bases.band_gains

    @property
    def has_speech_and_noise(self) -> bool:
        """Whether there is speech, and enough noise-only audio to sample noise atoms from."""
        has_noise = self.noise is not None or np.sum(self._is_noise) >= self.bases.span
        return bool(self.speech_segments and has_noise)

    @cached_property
    def speech_segments(self) -> list[Segment]:
        """The segments that are factorised, one at a time."""
        return self.chunk.split_speech(
            max_seconds=MAX_SEGMENT_SECONDS, max_pause_seconds=MAX_PAUSE_SECONDS
        )

    def factorise(
        self, segment: Segment, system: System, speaker: str = ""
    ) -> SegmentFactorisation:
        """Factorise one segment. The bases of `system` must be restricted to `bands`."""
        noise_atoms = self._sample_noise_atoms(segment, system.bases)
        spectrogram = self.noisy_spectrogram[segment.to_slice(self.frame_rate)]
        activations = system.factorise(spectrogram, noise_atoms, speaker)
        return SegmentFactorisation(segment, system.bases, noise_atoms, activations)

    def factorise_segments(self, system: System, speaker: str = "") -> list[SegmentFactorisation]:
        """Factorise each of `speech_segments`."""
        return [self.factorise(segment, system, speaker) for segment in self.speech_segments]

    def _sample_noise_atoms(self, segment: Segment, bases: Bases) -> np.ndarray:
        """Return windows of `noise`, or else of the pauses nearest to `segment`."""
        max_atoms, step = self.options.atoms, self.options.step
        if self.noise is not None:
            starts = np.arange(0, len(self._noise_spectrogram) - bases.span + 1, step)
            stride = -(-len(starts) // max_atoms)
            return bases.noise_atoms(self._noise_spectrogram, starts[::stride])
        frames = segment.to_slice(self.frame_rate)
        excluded_counts = np.cumsum([0, *~self._is_noise])
        starts = np.flatnonzero(excluded_counts[bases.span :] == excluded_counts[: -bases.span])
        starts = starts[:: int(np.clip(len(starts) // MIN_NOISE_ATOMS, 2, max(step, 2)))]
        distances = np.abs(2 * starts + bases.span - frames.start - frames.stop)
        atoms = bases.noise_atoms(self.noisy_spectrogram, starts[np.argsort(distances)[:max_atoms]])
        if len(atoms) < MIN_NOISE_ATOMS:
            stationary = np.tile(self._residual_spectrum, (bases.span, 1))
            atoms = np.concatenate([atoms, bases.noise_atoms(stationary)])
        return atoms

    @cached_property
    def _residual_spectrum(self) -> np.ndarray:
        """The (bands,) median magnitudes of what the speech finder's mask removes."""
        chunk = self.chunk
        residual = STFT.invert(
            chunk.spectra * (1 - chunk.estimate.mask[:, None]), len(chunk.signal)
        )
        spectrogram = self._compute_spectrogram(residual, STFT.rate)
        return np.median(spectrogram[self.is_speech_or_noise], axis=0)

    @cached_property
    def _noise_spectrogram(self) -> np.ndarray:
        assert self.noise is not None
        spectrogram = self._compute_spectrogram(self.noise, self.chunk.rate)
        if len(spectrogram) < self.bases.span:
            min_seconds = self.bases.span / self.frame_rate
            raise InputError(f"the noise is too short: give at least {min_seconds:g} s")
        return spectrogram

    @cached_property
    def _is_speech(self) -> np.ndarray:
        return self.chunk.make_speech_mask(len(self.noisy_spectrogram), self.frame_rate)

    @cached_property
    def _is_noise(self) -> np.ndarray:
        return self.is_speech_or_noise & ~self._is_speech

    @cached_property
    def _beamformer_weights(self) -> np.ndarray | None:
        """None unless the channel count matches the beamformer, and noise-only audio exists."""
        chunk, beamformer = self.chunk, self.beamformer
        channel_count = chunk.signal.shape[1]
        if beamformer is None or not 1 < channel_count == beamformer.steering_vector.shape[1]:
            return None
        signal = resample(chunk.signal, STFT.rate, beamformer.rate)
        if self.noise is None:
            is_speech = chunk.make_speech_mask(len(signal), beamformer.rate)
            noise = signal[~is_speech & ~chunk.make_silence_mask(len(signal), beamformer.rate)]
        else:
            noise = resample(self.noise, chunk.rate, beamformer.rate)
        return beamformer.compute_weights(signal, [noise]) if len(noise) else None

    def _compute_spectrogram(self, signal: np.ndarray, rate: int) -> np.ndarray:
        return self._compute_mel_magnitudes(self._preprocess_signal(signal, rate))

    def _preprocess_signal(self, signal: np.ndarray, rate: int) -> np.ndarray:
        model_rate = self.bases.mel.stft.rate
        resampled = resample(signal, rate, model_rate)
        return apply_beamformer(resampled, self._beamformer_weights, model_rate)

    def _compute_mel_magnitudes(self, signal: np.ndarray) -> np.ndarray:
        return self.bases.mel.stft.compute_mean_magnitudes(signal) @ self.bases.mel.matrix.T
