"""Random operations on batches of (examples, samples) signals at 16 kHz, in PyTorch.

They use PyTorch's global random generator and its default device.
"""

import math
from collections.abc import Sequence

import numpy as np

from chimesep.neural.mask_network import STFT
from chimesep.recordings.training.optimiser import torch

RATE = STFT.rate
FRAME_COUNT = 512
SAMPLE_COUNT = FRAME_COUNT * STFT.hop  # of every generated signal: 8.2 s
FADE_SAMPLES = 80


def draw_uniform(low: float, high: float, *shape: int) -> torch.Tensor:
    """Return values that are uniformly distributed between `low` and `high`."""
    return torch.empty(shape).uniform_(low, high)


def draw_log_uniform(low: float, high: float, *shape: int) -> torch.Tensor:
    """Return values whose logarithm is uniformly distributed."""
    return draw_uniform(math.log(low), math.log(high), *shape).exp()


def draw_flags(probability: float, *shape: int) -> torch.Tensor:
    """Return booleans that are true with the given probability."""
    return torch.rand(shape) < probability


def draw_gains(min_db: float, max_db: float, *shape: int) -> torch.Tensor:
    """Return amplitude gains that are uniformly distributed in dB."""
    return 10 ** (draw_uniform(min_db, max_db, *shape) / 20)


def draw_curves(count: int, knot_count: int, length: int = SAMPLE_COUNT) -> torch.Tensor:
    """Return (count, length) linear interpolations between standard normal knots."""
    return interpolate_rows(torch.randn(count, knot_count), length)


def draw_rows(signals: torch.Tensor, count: int) -> torch.Tensor:
    """Return `count` rows, drawn with replacement."""
    return signals[torch.randint(len(signals), (count,))]


def interpolate_rows(rows: torch.Tensor, length: int = SAMPLE_COUNT) -> torch.Tensor:
    """Return each row stretched to `length` by linear interpolation."""
    return torch.nn.functional.interpolate(rows[:, None], length, mode="linear")[:, 0]


def read_samples(samples: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Return the one-dimensional `samples` at fractional positions, by cubic interpolation."""
    indices = positions.floor().long()
    fraction = (positions - indices).float()
    a, b, c, d = (samples[(indices + tap).clamp(0, len(samples) - 1)] for tap in range(-1, 3))
    cubic = 2 * a - 5 * b + 4 * c - d + fraction * (3 * (b - c) + d - a)
    return b + 0.5 * fraction * (c - a + fraction * cubic)


def normalise_rms(signals: torch.Tensor) -> torch.Tensor:
    """Return each signal with unit RMS. A silent signal stays silent."""
    return signals * (signals.square().mean(-1, keepdim=True) + 1e-12).rsqrt()


def compute_spectra(signals: torch.Tensor) -> torch.Tensor:
    """Return the (examples, samples / hop + 1, bins) spectra of `mask_network.STFT`."""
    window = torch.as_tensor(STFT.window, device=signals.device)
    spectra = torch.stft(
        signals, STFT.fft_size, STFT.hop, window=window, pad_mode="constant", return_complex=True
    )
    return spectra.mT


def invert_spectra(spectra: torch.Tensor) -> torch.Tensor:
    """Return the least-squares inverse of `compute_spectra`."""
    window = torch.as_tensor(STFT.window, device=spectra.device)
    return torch.istft(spectra.mT, STFT.fft_size, STFT.hop, window=window)


def equalise(signals: torch.Tensor, max_std_db: float) -> torch.Tensor:
    """Apply a random frequency response, which is smooth on a logarithmic frequency axis."""
    count, length = signals.shape
    octaves = torch.log2(torch.fft.rfftfreq(length, 1 / RATE).clamp(min=31.25) / 31.25)
    curves = draw_curves(count, 9, 1025) + 0.4 * draw_curves(count, 32, 1025)
    gains_db = draw_uniform(0, max_std_db, count, 1) * curves[:, (128 * octaves).long()]
    return torch.fft.irfft(torch.fft.rfft(signals) * 10 ** (gains_db / 20), length)


def add_reverberation(
    signals: torch.Tensor, probability: float, min_t60: float = 0.12, max_drr_db: float = 15
) -> torch.Tensor:
    """Convolve some signals with decaying noise. T60 is at most 3 s, and DRR at least -12 dB.

    High frequencies decay faster. The convolution is circular.
    """
    count, length = signals.shape
    time = torch.arange(length) / RATE
    decay = -6.9 * time / draw_log_uniform(min_t60, 3, count, 1)
    is_reflected = time > draw_uniform(0.001, 0.02, count, 1)
    density = (time / draw_uniform(0.005, 0.1, count, 1)) ** 2 + 0.01
    reflections = torch.randn(count, length) * is_reflected * (torch.rand(count, length) < density)
    reflections *= density.clamp(max=1).rsqrt()
    low = torch.fft.rfft(reflections * decay.exp())
    high = torch.fft.rfft(reflections * (decay * draw_uniform(1, 3, count, 1)).exp())
    tail = low + (high - low) * torch.linspace(0, 1, low.shape[1])
    tail *= (tail.abs().square().mean(1, keepdim=True) + 1e-12).rsqrt()
    gains = draw_gains(-max_drr_db, 12, count, 1) * draw_flags(probability, count, 1)
    return torch.fft.irfft(torch.fft.rfft(signals) * (1 + gains * tail), length)


class ClipBank:
    """Recordings with unit RMS. Adjacent clips should be similar, such as those of one speaker.

    A clip is drawn with a probability proportional to its length ** `length_exponent`.
    """

    def __init__(self, clips: Sequence[np.ndarray], length_exponent: float) -> None:
        scaled = [clip / (clip.std() + 1e-12) for clip in clips]
        self.samples = torch.as_tensor(np.concatenate(scaled, dtype=np.float32))
        self.lengths = torch.tensor([len(clip) for clip in clips], dtype=torch.float64)
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.weights = self.lengths**length_exponent

    def draw_indices(self, count: int, event_count: int, spread: int) -> torch.Tensor:
        """Return (count, event_count) clip indices. Those of a row are near one random clip."""
        centres = torch.multinomial(self.weights, count, replacement=True)[:, None]
        offsets = torch.randint(-spread, spread + 1, (count, event_count))
        return (centres + offsets) % len(self.lengths)

    def render(
        self,
        indices: torch.Tensor,
        speeds: torch.Tensor,
        gains: torch.Tensor,
        max_seconds: torch.Tensor,
        pause_seconds: torch.Tensor,
        keep_onsets: bool = False,
    ) -> torch.Tensor:
        """Return one signal for each row of `indices`: an excerpt of each clip, then a pause.

        The other tensors are broadcast to the shape of `indices`. A speed also scales the pitch.
        """
        lengths = self.lengths[indices]
        durations = torch.minimum(lengths / speeds, max_seconds * RATE).floor()
        offsets = 0 if keep_onsets else torch.rand(indices.shape) * (lengths - durations * speeds)
        periods = durations + (pause_seconds * RATE).floor()
        ends = periods.cumsum(1) - (torch.rand(len(indices), 1) * periods[:, :1]).floor()
        time = torch.arange(SAMPLE_COUNT, dtype=torch.float64).repeat(len(indices), 1)
        events = torch.searchsorted(ends, time, right=True).clamp(max=indices.shape[1] - 1)

        def expand(values: torch.Tensor) -> torch.Tensor:
            return values.expand(indices.shape).gather(1, events)

        elapsed = time - expand(ends - periods)
        fade = (torch.minimum(4 * elapsed, expand(durations) - elapsed) / FADE_SAMPLES).clamp(0, 1)
        positions = expand((self.starts[indices] + offsets).floor()) + elapsed * expand(speeds)
        return read_samples(self.samples, positions) * fade.float() * expand(gains)
