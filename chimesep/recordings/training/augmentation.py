"""Generation of the speech finder's training examples, in PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chimesep.corpus import synthetic
from chimesep.recordings.training import noises, voices
from chimesep.recordings.training.optimiser import torch
from chimesep.recordings.training.signals import (
    FRAME_COUNT,
    RATE,
    SAMPLE_COUNT,
    ClipBank,
    add_reverberation,
    draw_flags,
    draw_gains,
    draw_log_uniform,
    draw_uniform,
    equalise,
    normalise_rms,
)

SYNTHETIC_NOISE_COUNT = 600
SYNTHETIC_NOISE_SECONDS = 5


class TrainingAudio(NamedTuple):
    """Recordings of shape (samples,), at 16 kHz. Adjacent recordings should be similar."""

    speech: Sequence[np.ndarray]
    noises: Sequence[np.ndarray]
    notes: Sequence[np.ndarray]  # single notes of musical instruments; may be empty


class SourcePool(NamedTuple):
    """Augmented (examples, SAMPLE_COUNT) signals with unit RMS, from which batches are mixed."""

    speech: torch.Tensor
    singing: torch.Tensor
    noise: torch.Tensor
    vocal_noise: torch.Tensor  # cries and accompanied songs, which are noise only behind speech


class Augmenter:
    """Generates voices and noise with random speeds, rooms and frequency responses."""

    def __init__(self, audio: TrainingAudio, rng: np.random.Generator) -> None:
        synthetic_noises = [
            synthetic.generate_noise(SYNTHETIC_NOISE_SECONDS, RATE, rng, synthetic.ALL_GENERATORS)
            for _ in range(SYNTHETIC_NOISE_COUNT)
        ]
        self.speech = ClipBank(audio.speech, 2)
        self.synthetic_noises = ClipBank(synthetic_noises, 0)
        self.noises = ClipBank(audio.noises, 0.7) if audio.noises else self.synthetic_noises
        self.notes = ClipBank(audio.notes, 0) if audio.notes else self.noises

    def draw_pool(self, unit: int, difficulty: int = 2) -> SourcePool:
        """Return a pool of about 20 * `unit` speech signals, and other sources in proportion.

        A `difficulty` of 1 adds breath and steady vowels, which resemble wind and hum. One of 2
        also adds speech in halls, which resembles babble, and very low voices.
        """
        draw_speech = partial(voices.draw_speech, self.speech)

        def resynthesise(
            transform: Callable[[torch.Tensor], torch.Tensor], count: int
        ) -> torch.Tensor:
            return transform(draw_speech(count, 1, 1.15))

        speech = [draw_speech(6 * unit) for _ in range(3)]
        speech += [resynthesise(voices.make_whisper, unit), resynthesise(voices.raise_pitch, unit)]
        singing = [
            resynthesise(voices.sing_with_vocoder, 3 * unit),
            resynthesise(voices.sing_with_periods, 2 * unit),
        ]
        noise = [
            *(noises.draw_recorded_noise(self.noises, 5 * unit) for _ in range(2)),
            noises.draw_recorded_noise(self.synthetic_noises, 2 * unit),
            noises.draw_music(self.notes, 3 * unit),
            add_reverberation(noises.draw_babble(self.speech, 3 * unit), 0.7),
            noises.draw_coloured_noise(2 * unit),
        ]
        songs = normalise_rms(resynthesise(voices.sing_with_vocoder, unit))
        songs += normalise_rms(noises.draw_music(self.notes, unit)) * draw_gains(-4, 8, unit, 1)
        vocal_noise = [songs, resynthesise(voices.make_cries, unit)]
        if difficulty >= 2:
            speech.append(add_reverberation(draw_speech(3 * unit), 1, min_t60=1.2, max_drr_db=0))
            speech.append(voices.slow_down(draw_speech(unit, 1, 1)))
        if difficulty >= 1:
            speech = [voices.add_breath(normalise_rms(signals)) for signals in speech]
            low_vowels = partial(voices.sing_with_vocoder, min_frames=FRAME_COUNT, max_pitch_hz=260)
            singing += [
                resynthesise(low_vowels, 2 * unit),
                resynthesise(partial(voices.sing_with_periods, min_frames=FRAME_COUNT), unit),
            ]
        return SourcePool(
            torch.cat([_apply_channel(signals, 0.3, 5) for signals in speech]),
            torch.cat([_apply_channel(signals, 0.5, 8) for signals in singing]),
            torch.cat([_apply_channel(signals, 0.35, 10) for signals in noise]),
            torch.cat([_apply_channel(signals, 0.6, 6) for signals in vocal_noise]),
        )


def mix_examples(
    pool: SourcePool, count: int, sample_count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return (count, sample_count) targets, and their mixtures with unit RMS.

    A target keeps its reverberation. 8% of the examples have no voice, and 6% have no noise.
    """
    time = torch.arange(sample_count)

    def draw_excerpts(signals: torch.Tensor) -> torch.Tensor:
        rows = torch.randint(len(signals), (count,))
        starts = torch.randint(SAMPLE_COUNT - sample_count + 1, (count,))
        return signals.unfold(1, sample_count, 1)[rows, starts]

    def draw_intervals(probability: float) -> torch.Tensor:
        bounds = draw_uniform(-0.3, 1.3, count, 2).sort().values * sample_count
        return (time > bounds[:, :1]) & (time < bounds[:, 1:]) & draw_flags(probability, count, 1)

    has_voice = draw_flags(0.92, count, 1)
    is_sung = draw_flags(0.15, count, 1) ^ draw_intervals(0.06)
    target = torch.where(is_sung, draw_excerpts(pool.singing), draw_excerpts(pool.speech))
    second_talker_gains = draw_gains(-10, 0, count, 1) * draw_flags(0.08, count, 1)
    target = (target + second_talker_gains * draw_excerpts(pool.speech)) * has_voice

    has_vocal_noise = draw_flags(0.08, count, 1) & has_voice & ~is_sung.any(1, keepdim=True)
    noise = torch.where(has_vocal_noise, draw_excerpts(pool.vocal_noise), draw_excerpts(pool.noise))
    noise *= torch.where(draw_intervals(0.12), draw_gains(-50, -8, count, 1), 1)
    for probability in 0.5, 0.15:
        gains = draw_gains(-30, 0, count, 1) * draw_flags(probability, count, 1)
        noise += gains * draw_excerpts(pool.noise)
    snr_db = torch.where(
        draw_flags(0.66, count, 1), draw_uniform(-6, 13, count, 1), draw_uniform(13, 40, count, 1)
    )
    snr_db = torch.where(draw_flags(0.06, count, 1) & has_voice, 80, snr_db)
    sources = torch.stack([target, noise])
    passbands = _draw_passbands(count, sample_count)
    target, noise = torch.fft.irfft(torch.fft.rfft(sources) * passbands, sample_count)
    target_rms = target.square().mean(1, keepdim=True).sqrt().clamp(min=0.1)
    mixture = target + normalise_rms(noise) * target_rms * 10 ** (-snr_db / 20)

    # Clipping and muting change the target by the same gain as the mixture.
    limits = mixture.abs().amax(1, keepdim=True) * draw_log_uniform(0.08, 0.8, count, 1)
    gains = (limits / (mixture.abs() + 1e-9)).clamp(max=1) ** draw_flags(0.06, count, 1)
    gains *= torch.where(draw_intervals(0.05), draw_gains(-100, -30, count, 1), 1)
    gains *= ((gains * mixture).square().mean(1, keepdim=True) + 1e-12).rsqrt()
    return gains * target, gains * mixture


def _apply_channel(
    signals: torch.Tensor, room_probability: float, max_std_db: float
) -> torch.Tensor:
    return normalise_rms(equalise(add_reverberation(signals, room_probability), max_std_db))


def _draw_passbands(count: int, sample_count: int) -> torch.Tensor:
    """Return the gain of each FFT bin. A fifth of the examples get a band-pass filter."""
    frequencies = torch.fft.rfftfreq(sample_count, 1 / RATE) + 1
    max_hz = torch.where(
        draw_flags(0.6, count, 1),
        draw_uniform(3300, 4000, count, 1),
        draw_uniform(2500, 7800, count, 1),
    )
    min_hz = draw_uniform(60, 380, count, 1) * draw_flags(0.6, count, 1)
    attenuation = 1 + (frequencies / max_hz) ** draw_uniform(14, 70, count, 1)
    attenuation *= 1 + (min_hz / frequencies) ** draw_uniform(4, 14, count, 1)
    gains = attenuation.rsqrt() + draw_gains(-100, -55, count, 1)
    return torch.where(draw_flags(0.2, count, 1), gains, 1)
