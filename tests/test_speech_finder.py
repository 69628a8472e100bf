"""The bundled speech finder keeps every kind of voice, and finds none in other sounds."""

from pathlib import Path

import numpy as np
import pytest
from scipy.signal import fftconvolve, lfilter, resample_poly
from test_finder import RATE, apply_telephone_filter, join_with_pauses, read_signal

from chimesep.corpus import synthetic
from chimesep.neural.mask_network import STFT
from chimesep.recordings.bundle import BUNDLED_DIRECTORY
from chimesep.recordings.speech_finder import SpeechFinder
from chimesep.scoring.metrics import compute_si_sdr

FORMANTS = {"a": (750, 1200, 2600, 3500), "i": (300, 2250, 3000, 3700), "u": (340, 850, 2400, 3400)}


def enhance_signal(signal):
    spectra, estimate = SpeechFinder.bundled().enhance(STFT(signal))
    return STFT.invert(spectra, len(signal))[:, 0], estimate.presence


def add_noise(signal, snr):
    return signal + np.random.default_rng(0).normal(0, signal.std() / 10 ** (snr / 20), len(signal))


def make_vowel(vowel, pitch, vibrato_depth):
    """Return 4 s from a formant synthesiser, which the training data does not use."""
    time = np.arange(4 * RATE) / RATE
    drift = np.interp(time, np.linspace(0, 4, 60), np.random.default_rng(0).normal(0, 0.004, 60))
    ratios = 1 + drift + vibrato_depth * np.sin(2 * np.pi * 5.5 * time)
    phase = 2 * np.pi * np.cumsum(pitch * ratios) / RATE
    signal = sum(np.cos(number * phase) / number for number in range(1, 7000 // pitch))
    for frequency in FORMANTS[vowel]:
        pole = np.exp((-np.pi * (60 + frequency / 25) + 2j * np.pi * frequency) / RATE)
        signal = lfilter([1], np.poly([pole, pole.conjugate()]).real, signal)
    return signal / signal.std()


def add_reverberation(signal):
    response = np.random.default_rng(0).normal(size=2 * RATE) * np.logspace(0, -3, 2 * RATE)
    return fftconvolve(signal, response)[: len(signal)]


TRANSFORMS = {
    "unchanged": lambda signal: signal,
    "an octave higher": lambda signal: resample_poly(signal, 1, 2),
    "T60 of 2 s": add_reverberation,
    "telephone": apply_telephone_filter,
    "clipped": lambda signal: signal.clip(-0.05, 0.05),
}


@pytest.fixture(scope="module")
def speech():
    return join_with_pauses(*(read_signal("john", index) for index in (1, 2, 3)))


@pytest.mark.parametrize("vowel", FORMANTS)
@pytest.mark.parametrize(("pitch", "vibrato_depth"), [(110, 0), (220, 0), (330, 0.03), (520, 0.03)])
def test_a_sustained_vowel_keeps_its_level(vowel, pitch, vibrato_depth):
    signal = add_noise(make_vowel(vowel, pitch, vibrato_depth), 35)
    enhanced, presence = enhance_signal(signal)
    assert abs(20 * np.log10(enhanced.std() / signal.std())) < 1
    assert np.mean(presence > 0.5) > 0.9


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearly_clean_speech_is_not_degraded(speech, transform):
    clean = TRANSFORMS[transform](speech)
    assert compute_si_sdr(clean, enhance_signal(add_noise(clean, 30))[0]) > 29


@pytest.mark.parametrize("index", [0, 100, 200])
def test_digital_silence_does_not_change_the_other_frames(speech, index):
    spectra = STFT(add_noise(speech, 10))
    expected, _ = SpeechFinder.bundled().enhance(spectra)
    enhanced, estimate = SpeechFinder.bundled().enhance(np.insert(spectra, [index] * 90, 0, axis=0))
    silence = slice(index, index + 90)
    np.testing.assert_allclose(np.delete(enhanced, silence, axis=0), expected, atol=1e-5)
    assert not estimate.mask[silence].any()
    assert not estimate.presence[silence].any()


def test_a_channel_is_independent_of_the_others_and_of_its_gain(speech):
    noisy = add_noise(speech, 10)
    channels = np.column_stack([1e-3 * noisy, add_noise(speech, -20), 0 * noisy])
    enhanced, _ = SpeechFinder.bundled().enhance(STFT(channels))
    expected, _ = SpeechFinder.bundled().enhance(STFT(noisy))
    np.testing.assert_allclose(1e3 * enhanced[:, :1], expected, atol=1e-3)
    assert not enhanced[:, 2].any()


# A melody of harmonic notes is not among these, because it resembles singing.
@pytest.mark.parametrize(
    "generator", [g for g in dict.fromkeys(synthetic.ALL_GENERATORS) if "melody" not in g.__name__]
)
def test_noise_alone_has_no_speech_presence(generator):
    noise = synthetic.generate_noise(4, RATE, np.random.default_rng(1), [generator])
    assert np.mean(enhance_signal(add_noise(noise, 40))[1] > 0.5) < 0.02


def test_the_weights_are_smaller_than_5_mb():
    assert (BUNDLED_DIRECTORY / "finder.npz").stat().st_size < 5e6


def test_a_finder_of_format_2_gives_the_output_that_it_gave_then():
    directory = Path(__file__).parent / "format-2"
    signal = np.random.default_rng(0).normal(size=(8000, 1)) * np.hanning(8000)[:, None]
    mask, presence = SpeechFinder.load(directory / "finder.npz").find(STFT(signal + 0.01))
    expected = np.loadtxt(directory / "finder-output.txt")
    np.testing.assert_allclose(np.column_stack([mask[:, 8::60], presence]), expected, atol=1e-3)
