"""Training noise for the speech finder. Signals have shape (examples, SAMPLE_COUNT)."""

from chimesep.recordings.training.optimiser import torch
from chimesep.recordings.training.signals import (
    RATE,
    SAMPLE_COUNT,
    ClipBank,
    draw_curves,
    draw_flags,
    draw_gains,
    draw_log_uniform,
    draw_rows,
    draw_uniform,
    equalise,
    normalise_rms,
)
from chimesep.recordings.training.voices import draw_speech

EVENT_COUNT = 64  # at most, in one signal
MUSIC_PART_COUNT = 5
MIN_BABBLE_TALKERS, MAX_BABBLE_TALKERS = 5, 14
MAJOR_SCALE = (-12, -7, -5, -3, -1, 0, 2, 4, 5, 7, 9, 12)  # in semitones


def draw_recorded_noise(bank: ClipBank, count: int) -> torch.Tensor:
    """Return an excerpt of a long clip, or a series of short clips, at a random speed."""
    indices = bank.draw_indices(count, EVENT_COUNT, 3)
    is_long = bank.lengths[indices[:, :1]] > 4 * RATE
    pause_scales = draw_log_uniform(0.02, 2, count, 1) * ~is_long
    return bank.render(
        torch.where(is_long | draw_flags(0.3, count, 1), indices[:, :1], indices),
        torch.exp(draw_uniform(0, 0.45, count, 1) * torch.randn(count, 1)).clamp(0.4, 2.5),
        draw_gains(-10, 0, count, EVENT_COUNT),
        torch.tensor(20.0),
        pause_scales * torch.rand(count, EVENT_COUNT) ** draw_flags(0.7, count, 1),
    )


def draw_music(notes: ClipBank, count: int) -> torch.Tensor:
    """Return up to five parts in one tempo. A part is a series of one instrument's notes."""
    beat_seconds = draw_log_uniform(0.13, 0.6, count, 1)
    tuning = draw_uniform(-1, 1, count, 1)
    first_indices = notes.draw_indices(count, EVENT_COUNT, 6)
    has_one_instrument = draw_flags(0.5, count, 1)
    music = torch.zeros(count, SAMPLE_COUNT)
    for part in range(MUSIC_PART_COUNT):
        indices = notes.draw_indices(count, EVENT_COUNT, 2)
        indices = torch.where(has_one_instrument, first_indices.roll(part, 1), indices)
        degrees = torch.randint(len(MAJOR_SCALE), (count, EVENT_COUNT))
        semitones = torch.tensor(MAJOR_SCALE)[degrees] * draw_flags(0.6, count, 1) + tuning
        beats = torch.randint(1, 3 + 2 * part, (count, EVENT_COUNT))
        gains = draw_gains(-10, 0, count, EVENT_COUNT) * draw_flags(0.7 if part else 1, count, 1)
        music += notes.render(
            indices, 2 ** (semitones / 12), gains, beats * beat_seconds, torch.tensor(0.0), True
        )
    return music


def draw_babble(speech: ClipBank, count: int) -> torch.Tensor:
    """Return the sum of many talkers, of whom none is dominant."""
    talkers = normalise_rms(equalise(draw_speech(speech, 2 * count + 8, 0, 1.3), 4))
    talker_counts = torch.randint(MIN_BABBLE_TALKERS, MAX_BABBLE_TALKERS + 1, (count, 1))
    babble = torch.zeros(count, SAMPLE_COUNT)
    for index in range(MAX_BABBLE_TALKERS):
        talker = draw_rows(talkers, count).roll(index * SAMPLE_COUNT // MAX_BABBLE_TALKERS, 1)
        babble += talker * draw_gains(-5, 0, count, 1) * (index < talker_counts)
    return babble


def draw_coloured_noise(count: int) -> torch.Tensor:
    """Return Gaussian noise with a random slope and envelope. Some of it is modulated."""
    frequencies = torch.fft.rfftfreq(SAMPLE_COUNT, 1 / RATE)
    slopes = (1 + frequencies / draw_log_uniform(20, 800, count, 1)) ** draw_uniform(
        -1.6, 0.3, count, 1
    )
    noise = torch.fft.irfft(torch.fft.rfft(torch.randn(count, SAMPLE_COUNT)) * slopes)
    depths = draw_uniform(0, 0.8, count, 1) * draw_flags(0.3, count, 1)
    return noise * torch.exp(depths * draw_curves(count, 30))
