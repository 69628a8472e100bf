"""The short-time Fourier transform (STFT) and its inverse."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from chimesep.dsp.levels import convert_to_signal


@dataclass(frozen=True)
class Stft:
    """An STFT with a Hann window. Frame i is centred on sample i * hop."""

    rate: int
    frame_ms: float
    hop_ms: float

    @property
    def frame_length(self) -> int:
        """The frame length in samples."""
        return round(self.rate * self.frame_ms / 1000)

    @property
    def hop(self) -> int:
        """The hop size in samples."""
        return round(self.rate * self.hop_ms / 1000)

    @property
    def hop_seconds(self) -> float:
        """The hop size in seconds, after rounding to whole samples."""
        return self.hop / self.rate

    @property
    def fft_size(self) -> int:
        """The frame length, rounded up to a power of two."""
        return 1 << (self.frame_length - 1).bit_length()

    @property
    def frequencies(self) -> np.ndarray:
        """The (bins,) centre frequencies in Hz."""
        return fft.rfftfreq(self.fft_size, 1 / self.rate)

    @cached_property
    def window(self) -> np.ndarray:
        """The (frame_length,) Hann window, offset by half a sample so that neither end is 0."""
        phases = np.pi * (np.arange(self.frame_length) + 0.5) / self.frame_length
        return np.square(np.sin(phases), dtype="f4")

    def count_frames(self, sample_count: int) -> int:
        """Return the number of frames for which every sample lies between two frame centres."""
        return -(-(sample_count - 1) // self.hop) + 1

    def __call__(self, signal: np.ndarray) -> np.ndarray:
        """Return (frames, channels, bins) spectra of a (samples,) or (samples, channels) signal."""
        signal = convert_to_signal(signal)
        sample_count, channel_count = signal.shape
        frame_count = self.count_frames(sample_count)
        padded_length = (frame_count - 1) * self.hop + self.frame_length
        padded = np.zeros((channel_count, padded_length), np.float32)
        padded[:, self._get_unpadded_slice(sample_count)] = signal.T
        frames = sliding_window_view(padded, self.frame_length, axis=1)[:, :: self.hop]
        windowed = np.zeros((channel_count, frame_count, self.fft_size), np.float32)
        np.multiply(frames, self.window, out=windowed[..., : self.frame_length])
        return fft.rfft(windowed, overwrite_x=True).swapaxes(0, 1)

    def compute_mean_magnitudes(self, signal: np.ndarray) -> np.ndarray:
        """Return the (frames, bins) mean of the channels' magnitudes, so phases cannot cancel."""
        return np.abs(self(signal)).mean(axis=1)

    def invert(self, spectra: np.ndarray, sample_count: int) -> np.ndarray:
        """Return the (sample_count, channels) least-squares inverse, by weighted overlap-add."""
        frames = fft.irfft(spectra, self.fft_size)[..., : self.frame_length] * self.window
        squared_windows = np.broadcast_to(self.window**2, (len(frames), 1, self.frame_length))
        unpadded = self._get_unpadded_slice(sample_count)
        return self._overlap_add(frames)[unpadded] / self._overlap_add(squared_windows)[unpadded]

    def _get_unpadded_slice(self, sample_count: int) -> slice:
        return slice(self.frame_length // 2, self.frame_length // 2 + sample_count)

    def _overlap_add(self, frames: np.ndarray) -> np.ndarray:
        frame_count, channel_count, _ = frames.shape
        hops_per_frame = -(-self.frame_length // self.hop)
        total = np.zeros((frame_count + hops_per_frame, self.hop, channel_count), np.float32)
        for shift in range(hops_per_frame):
            blocks = frames[..., shift * self.hop : (shift + 1) * self.hop].swapaxes(1, 2)
            total[shift : shift + frame_count, : blocks.shape[1]] += blocks
        return total.reshape(-1, channel_count)
