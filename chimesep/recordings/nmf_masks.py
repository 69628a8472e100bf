"""Masks from the first paper's factorisation, which refine the speech finder's enhancement."""

import numpy as np

from chimesep.dsp.masks import compute_ratio_mask
from chimesep.neural.mask_network import STFT
from chimesep.nmf.problem import reconstruct_spectrogram
from chimesep.recordings.analysis import ChunkAnalysis, SegmentFactorisation
from chimesep.recordings.chunks import Segment
from chimesep.recordings.speakers.enrolled import EnrolledSpeaker
from chimesep.recordings.speakers.ubm import EXCERPT_SECONDS, UniversalBackgroundModel

NOISE_MASK_WEIGHT = 0.5  # the largest fraction that the Wiener filter removes
# The universal atoms also fit about half of the target's speech, so their estimate is discounted.
INTERFERENCE_WEIGHT = 0.3
# Over this range of the increase in voiceprint cosine, the speaker mask's weight goes from 0 to 1.
COSINE_INCREASE_RANGE = 0.11, 0.135


def compute_noise_mask(
    analysis: ChunkAnalysis, factorisations: list[SegmentFactorisation]
) -> np.ndarray:
    """Return the (frames, bins) mask 1 - NOISE_MASK_WEIGHT * (1 - wiener_mask)."""
    band_masks = {}
    for factorisation in factorisations:
        speech, noise = factorisation.reconstruct_estimates()
        noise = np.minimum(noise, analysis.noise_ceiling)
        band_masks[factorisation.segment] = compute_ratio_mask(speech**2, noise**2)
    return 1 - NOISE_MASK_WEIGHT * (1 - _interpolate_band_masks(analysis, band_masks))


def compute_speaker_mask(
    analysis: ChunkAnalysis, factorisations: list[SegmentFactorisation], speaker: EnrolledSpeaker
) -> np.ndarray:
    """Return a (frames, bins) mask that attenuates the speech of everyone but `speaker`.

    The mask distorts a speaker who talks alone. It is therefore 1 unless it moves the chunk's
    voiceprint clearly towards the speaker's, which indicates a competing voice.
    """
    band_masks = {}
    for segment, bases, _, activations in factorisations:
        indices = bases.get_speaker_slice(speaker.name)
        target = reconstruct_spectrogram(activations.speech[:, indices], bases.atoms[indices])
        others = np.maximum(reconstruct_spectrogram(activations.speech, bases.atoms) - target, 0)
        band_masks[segment] = 1 - compute_ratio_mask(INTERFERENCE_WEIGHT * others, target)
    mask = _interpolate_band_masks(analysis, band_masks)

    frame_rate = 1 / STFT.hop_seconds
    is_speech = np.zeros(len(mask), bool)
    for segment in band_masks:
        is_speech[segment.to_slice(frame_rate)] = True
    if not is_speech.any():
        return mask
    magnitudes = np.abs(analysis.chunk.enhanced_spectra[is_speech]).mean(axis=1)
    excerpt_count = -(-len(magnitudes) // round(EXCERPT_SECONDS * frame_rate))
    before, after = (
        UniversalBackgroundModel.bundled().compute_voiceprint(
            [(excerpt, 1.0) for excerpt in np.array_split(spectrogram, excerpt_count)]
        )
        for spectrogram in (magnitudes, magnitudes * mask[is_speech])
    )
    bandwidth = next(name for name in before if name in after and name in speaker.voiceprint)
    cosine_increase = (after[bandwidth][0] - before[bandwidth][0]) @ speaker.voiceprint[bandwidth][
        0
    ]
    weight = float(np.interp(cosine_increase, COSINE_INCREASE_RANGE, [0, 1]))
    return 1 - weight * (1 - mask)


def _interpolate_band_masks(
    analysis: ChunkAnalysis, band_masks: dict[Segment, np.ndarray]
) -> np.ndarray:
    """Convert each segment's (mel frames, bands) mask to one (frames, bins) mask for the chunk.

    The result is 1 outside the segments and outside the mel bands of the passband.
    """
    mel = analysis.bases.mel
    filters = np.array(
        [np.interp(STFT.frequencies, mel.stft.frequencies, row, 0, 0) for row in mel.matrix]
    )
    filters = filters[analysis.bands].astype(np.float32)
    coverage = np.minimum(filters.sum(axis=0), 1)
    bands_to_bins = compute_ratio_mask(filters, filters.sum(axis=0) - filters)
    mask = np.ones_like(analysis.chunk.estimate.mask)
    for segment, band_mask in band_masks.items():
        frames = segment.to_slice(1 / STFT.hop_seconds)
        mel_frames = np.arange(len(mask))[frames] * STFT.hop_seconds * analysis.frame_rate
        rows = np.round(mel_frames).astype(int) - segment.to_slice(analysis.frame_rate).start
        bin_mask = band_mask[:, analysis.bands].take(rows, axis=0, mode="clip") @ bands_to_bins
        mask[frames] = 1 - coverage * (1 - bin_mask)
    return mask
