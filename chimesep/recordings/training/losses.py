"""The speech finder's loss. Signals are (examples, samples), and each mixture has unit RMS."""

from chimesep.neural.mask_network import STFT
from chimesep.recordings.training.optimiser import torch
from chimesep.recordings.training.signals import compute_spectra

# The losses in dB saturate at these errors, relative to the mixture. A loss in dB penalises small
# errors at a high SNR, so the network leaves clean speech intact.
MIN_ERROR_DB = -40
MIN_COMPRESSED_ERROR_DB = -27
NO_SPEECH_WEIGHT = 0.3  # of both losses in dB, for an example without speech

COMPRESSION_EXPONENT = 0.3
COMPRESSION_FLOOR = 1e-3  # a bin's power; the mixture's mean is 192
ENVELOPE_FRAMES = 24

SNR_WEIGHT = 1.0
ENVELOPE_WEIGHT = 12
PRESENCE_WEIGHT = 4


def compute_finder_loss(
    estimate: torch.Tensor, presence_logits: torch.Tensor, target: torch.Tensor
) -> torch.Tensor:
    """Return the weighted sum of the waveform, spectral, envelope and presence losses."""
    estimate_spectra, target_spectra = compute_spectra(estimate), compute_spectra(target)
    estimate_power = estimate_spectra.real**2 + estimate_spectra.imag**2 + COMPRESSION_FLOOR
    target_power = target_spectra.real**2 + target_spectra.imag**2
    is_speech = label_speech(target_power.sum(2))
    target_power += COMPRESSION_FLOOR

    # The errors of compressed magnitudes and complex spectra. Too small a magnitude counts double.
    estimate_magnitudes = estimate_power ** (COMPRESSION_EXPONENT / 2)
    target_magnitudes = target_power ** (COMPRESSION_EXPONENT / 2)
    shortfall = target_magnitudes - estimate_magnitudes
    difference = estimate_spectra * (estimate_magnitudes * estimate_power.rsqrt())
    difference = difference - target_spectra * (target_magnitudes * target_power.rsqrt())
    errors = 0.5 * (shortfall**2 + shortfall.relu() ** 2)
    errors = errors + 0.3 * (difference.real**2 + difference.imag**2)

    losses = _convert_to_db(errors.mean((1, 2)), MIN_COMPRESSED_ERROR_DB)
    losses = losses + SNR_WEIGHT * _convert_to_db(
        (estimate - target).square().mean(1), MIN_ERROR_DB
    )
    losses = losses * torch.where(is_speech.amax(1) > 0, 1, NO_SPEECH_WEIGHT)
    envelope_loss = _compute_envelope_loss(estimate_power, target_power, is_speech)
    presence_loss = torch.nn.functional.binary_cross_entropy_with_logits(presence_logits, is_speech)
    return losses.mean() + ENVELOPE_WEIGHT * envelope_loss + PRESENCE_WEIGHT * presence_loss


def label_speech(power: torch.Tensor) -> torch.Tensor:
    """Return 1 near each frame within 30 dB of the local peak and 40 dB of the global peak."""
    local_peaks = torch.nn.functional.max_pool1d(power, 61, 1, 30)
    threshold = torch.maximum(1e-3 * local_peaks, 1e-4 * power.amax(1, keepdim=True))
    return torch.nn.functional.max_pool1d((power > threshold + 1e-3).float(), 3, 1, 1)


def _convert_to_db(errors: torch.Tensor, min_error_db: float) -> torch.Tensor:
    return 10 * torch.log10(1 + errors / 10 ** (min_error_db / 10))


def _compute_envelope_loss(
    estimate_power: torch.Tensor, target_power: torch.Tensor, is_speech: torch.Tensor
) -> torch.Tensor:
    """Return 1 - the correlation of short third-octave envelopes during speech, as in STOI."""
    bins = torch.arange(target_power.shape[2], device=target_power.device)
    bands = (3 * torch.log2(bins * STFT.rate / STFT.fft_size / 150)).round()
    filters = (bands[:, None] == torch.arange(15, device=bins.device)).float()

    def normalise_envelopes(power: torch.Tensor) -> torch.Tensor:
        segments = (power @ filters).sqrt().unfold(1, ENVELOPE_FRAMES, 4)
        segments = segments - segments.mean(3, keepdim=True)
        return segments * (segments.square().sum(3, keepdim=True) + 0.1).rsqrt()

    distances = (normalise_envelopes(estimate_power) - normalise_envelopes(target_power)).square()
    weights = is_speech.unfold(1, ENVELOPE_FRAMES, 4).mean(2)
    return (distances.sum(3).mean(2) / 2 * weights).sum() / (weights.sum() + 1)
