"""Tests of the STFT, filterbanks, MFCCs, levels and masks."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import ShortTimeFFT

from chimesep.dsp.filterbank import make_triangular_filters
from chimesep.dsp.levels import compute_rms, compute_snr_gain, convert_to_signal
from chimesep.dsp.masks import apply_ratio_masks
from chimesep.dsp.mel import MelBank, compute_mfcc
from chimesep.dsp.stft import Stft
from chimesep.messages import InputError


def make_tone(frequency, rate=16000):
    return np.sin(2 * np.pi * frequency * np.arange(rate) / rate, dtype="f4")[:, None]


@pytest.mark.parametrize("stft", [Stft(16000, 25, 10), Stft(8000, 64, 16), Stft(11025, 25, 12.5)])
def test_stft_inverts_at_boundary_lengths(stft):
    rng = np.random.default_rng(0)
    boundary_lengths = [
        n + offset for n in (2, stft.hop, stft.frame_length, 7 * stft.hop) for offset in (-1, 0, 1)
    ]
    for sample_count in [*boundary_lengths, *rng.integers(1, 5000, 20)]:
        signal = rng.normal(size=(sample_count, rng.integers(1, 3))).astype("f4")
        np.testing.assert_allclose(stft.invert(stft(signal), sample_count), signal, atol=1e-5)


def test_stft_matches_scipy():
    stft = Stft(16000, 25, 10)
    signal = np.random.default_rng(0).normal(size=(3000, 1))
    expected = ShortTimeFFT(stft.window, 160, 16000, mfft=512).stft(signal[:, 0], p0=0, p1=20)
    np.testing.assert_allclose(np.abs(stft(signal)[:, 0]), np.abs(expected.T), atol=1e-4)


def test_mono_signal_equals_one_channel_and_is_not_copied():
    mel = MelBank(Stft(16000, 25, 10), 40)
    signal = make_tone(440)
    np.testing.assert_array_equal(mel.stft(signal[:, 0]), mel.stft(signal))
    np.testing.assert_array_equal(mel(signal[:, 0]), mel(signal))
    assert convert_to_signal(signal) is signal
    assert np.shares_memory(convert_to_signal(signal[:, 0]), signal)


@pytest.mark.parametrize("transform", [Stft(16000, 25, 10), MelBank(Stft(16000, 25, 10), 40)])
@pytest.mark.parametrize(
    ("signal", "message"),
    [
        ("noisy.wav", "the path 'noisy.wav'"),
        (Path("noisy.wav"), "the path 'noisy.wav'"),
        (None, "NoneType"),
        ((np.zeros(100), 16000), "tuple"),
        (np.zeros(100, complex), "dtype complex128"),
        (np.zeros((100, 2, 2)), r"\(100, 2, 2\)"),
        (np.zeros((100, 0)), r"\(100, 0\)"),
        (0.5, r"\(\)"),
    ],
)
def test_invalid_signal_raises_input_error(transform, signal, message):
    with pytest.raises(InputError, match=rf"signal must be .* channels\), got {message}"):
        transform(signal)


def test_triangular_filters_match_the_piecewise_linear_formula():
    centres = np.array([1, 2, 4.5, 5, 9])
    positions = np.linspace(0, 10, 101)
    filters = make_triangular_filters(positions, centres)
    for index in range(1, len(centres) - 1):
        left, centre, right = centres[index - 1 : index + 2]
        rising = (positions - left) / (centre - left)
        falling = (right - positions) / (right - centre)
        expected = np.maximum(np.minimum(rising, falling), 0)
        np.testing.assert_allclose(filters[index], expected, atol=1e-12)
    np.testing.assert_allclose(filters.sum(axis=0), 1)
    assert (filters[0, positions <= 1] == 1).all()
    assert (filters[-1, positions >= 9] == 1).all()


@pytest.mark.parametrize("rate", [8000, 16000])
def test_mel_matrix_equals_the_triangle_formula(rate):
    mel = MelBank(Stft(rate, 25, 10), 40)
    mels = np.log1p(mel.stft.frequencies / 700)
    boundary_lengths = np.linspace(np.log1p(64 / 700), mels[-1], 42)
    expected = np.maximum(
        1
        - np.abs(mels - boundary_lengths[1:-1, None]) / (boundary_lengths[1] - boundary_lengths[0]),
        0,
    )
    np.testing.assert_allclose(mel.matrix, expected, rtol=1e-6)


def test_tone_peaks_in_its_mel_band_at_any_level():
    mel = MelBank(Stft(16000, 25, 10), 40)
    centres = np.linspace(*(2595 * np.log10(1 + np.array([64, 8000]) / 700)), 42)[1:-1]
    signal = make_tone(700 * (10 ** (centres[25] / 2595) - 1))
    assert mel(signal)[50].argmax() == 25
    np.testing.assert_allclose(mel(0.01 * signal), mel(signal), atol=1e-3)
    assert np.isfinite(compute_mfcc(mel(0 * signal), 0.03)).all()


def test_mfccs_have_zero_mean_and_deltas_equal_the_slope():
    cepstra = compute_mfcc(np.exp(0.1 * np.arange(20.0))[:, None] * np.ones(16), floor=0)
    np.testing.assert_allclose(cepstra[:, :13].mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(cepstra[2:-2, 13], 0.1 * np.sqrt(16), rtol=1e-4)


def test_snr_gain_ignores_low_frequency_noise():
    gain = compute_snr_gain(
        make_tone(1000), make_tone(2000) + 3 * make_tone(10), snr=-6, rate=16000
    )
    assert gain == pytest.approx(10 ** (-6 / 20), rel=0.01)


def test_ratio_masks_separate_two_tones():
    stft = Stft(16000, 64, 16)
    low, high = make_tone(300), make_tone(2000)
    first, second = apply_ratio_masks(
        stft, low + high, *(np.abs(stft(x)[:, 0]) for x in (low, high))
    )
    assert compute_rms(first - low) < 0.02
    np.testing.assert_allclose(first + second, low + high, atol=1e-4)
