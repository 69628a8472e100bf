"""A minimum variance distortionless response (MVDR) beamformer with a fixed steering vector.

Covariances have shape (bins, channels, channels). Steering vectors and weights have shape
(bins, channels).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chimesep.dsp.levels import convert_to_signal
from chimesep.dsp.stft import Stft
from chimesep.messages import InputError
from chimesep.models.validation import restore_mono_shape

FRAME_MS = 128  # long enough to contain most of a room impulse response
HOP_MS = 32
# The channels count as copies of one signal if the other eigenvalues of their covariance sum to at
# most this fraction of the largest.
RANK_ONE_TOLERANCE = 1e-4


def make_beamformer_stft(rate: int) -> Stft:
    """Return the STFT that defines the bins of the steering vector and the weights."""
    return Stft(rate, FRAME_MS, HOP_MS)


def compute_spatial_covariance(spectra: np.ndarray) -> np.ndarray:
    """Return the sum of x x^H over the frames of (frames, channels, bins) `spectra`."""
    spectra_by_bin = spectra.transpose(2, 1, 0)
    return np.einsum("fct,fdt->fcd", spectra_by_bin, spectra_by_bin.conj())


def estimate_steering_vector(speech_covariance: np.ndarray) -> np.ndarray:
    """Return each bin's principal eigenvector, with unit RMS and zero phase in channel 0."""
    eigenvector = np.linalg.eigh(speech_covariance)[1][..., -1]
    return eigenvector * np.exp(-1j * np.angle(eigenvector[:, :1])) * np.sqrt(eigenvector.shape[1])


@dataclass(frozen=True)
class Beamformer:
    """An MVDR beamformer with diagonal loading."""

    steering_vector: np.ndarray
    rate: int
    loading: float  # the power of assumed white noise, as a fraction of the power in each bin
    # The weight of the utterance's frames in the covariance, relative to noise-only frames. They
    # describe the current noise best, but a large weight cancels a talker who has moved.
    utterance_weight: float

    def compute_weights(self, utterance: np.ndarray, noises: Sequence[np.ndarray]) -> np.ndarray:
        """Return w = R^-1 d / (d^H R^-1 d), for the steering vector d and loaded covariance R.

        R is estimated from the signal `utterance` and the noise-only signals `noises`.
        """
        utterance = convert_to_signal(utterance, "utterance")
        noises = [
            convert_to_signal(noise, f"noises[{index}]") for index, noise in enumerate(noises)
        ]
        bin_count, channel_count = self.steering_vector.shape
        for signal in utterance, *noises:
            if signal.shape[1] != channel_count:
                raise InputError(
                    f"the beamformer was trained on {channel_count} channels, but the audio has "
                    f"{signal.shape[1]}: give audio with {channel_count} channels"
                )
        channel_covariance = np.einsum("sc,sd->cd", utterance, utterance, dtype=float)
        eigenvalues, eigenvectors = np.linalg.eigh(channel_covariance)
        if eigenvalues[:-1].sum() <= RANK_ONE_TOLERANCE * eigenvalues[-1]:
            # The talker and the noise have the same direction, so a null would cancel both.
            principal = eigenvectors[:, -1]
            downmix = principal * np.sign(principal.sum() or 1) / np.sqrt(channel_count)
            return np.tile(downmix, (bin_count, 1)).astype(np.complex64)
        stft = make_beamformer_stft(self.rate)
        utterance_covariance = compute_spatial_covariance(stft(utterance)).astype(complex)
        covariance = self.utterance_weight * utterance_covariance
        for noise in noises:
            covariance += compute_spatial_covariance(stft(noise))
        power = np.einsum("fcc->f", covariance).real[:, None, None] / channel_count
        covariance = covariance / np.maximum(power, 1e-300) + self.loading * np.eye(channel_count)
        weights = np.linalg.solve(covariance, self.steering_vector[..., None])[..., 0]
        response = np.sum(self.steering_vector.conj() * weights, axis=1, keepdims=True)
        return (weights / response).astype(np.complex64)


def apply_beamformer(signal: np.ndarray, weights: np.ndarray | None, rate: int) -> np.ndarray:
    """Return the output w^H x, or `signal` itself if `weights` is None.

    The output has shape (samples, 1), or (samples,) if `signal` has that shape.
    """
    if weights is None:
        return signal
    stft = make_beamformer_stft(rate)
    spectra = np.sum(stft(convert_to_signal(signal)) * weights.conj().T, axis=1, keepdims=True)
    return restore_mono_shape([stft.invert(spectra, len(signal))], signal)[0]
