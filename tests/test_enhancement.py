"""Enhancement without models: channels, bandwidth and digital silence."""

import numpy as np
import pytest
from scipy.signal import butter, fftconvolve, lfilter, resample_poly, sosfiltfilt
from test_finder import RATE, join_with_pauses, read_signal

import chimesep
from chimesep.scoring.metrics import compute_si_sdr

FORMANTS_HZ = {
    "a": (730, 1090, 2440, 3400),
    "i": (300, 2290, 3010, 3700),
    "u": (320, 870, 2240, 3300),
}

enhance = chimesep.load().enhance


def read_sentences(speaker):
    return join_with_pauses(read_signal(speaker, 1), read_signal(speaker, 2))


def generate_noise(length, seed=0):
    return np.random.default_rng(seed).normal(size=length)


def mix_at_snr(speech, noise, snr):
    return speech + noise * speech.std() / noise.std() * 10 ** (-snr / 20)


def filter_band(signal, low_hz, high_hz, rate):
    return sosfiltfilt(butter(8, [low_hz, high_hz], "band", fs=rate, output="sos"), signal)


def compute_gain_db(component, output):
    """Return the gain of `component` in `output`, by projection."""
    return 20 * np.log10(abs(output @ component) / (component @ component))


def insert_silence(signal, position, seconds, rate=RATE, value=0.0):
    """Return the signal with digital silence at a fraction of its length, and that slice."""
    start, length = round(position * len(signal)), round(seconds * rate)
    return np.insert(signal, start, np.full(length, value)), slice(start, start + length)


def synthesise_fullband_speech(rate):
    """Return speech, and its part above 9 kHz: noise with the envelope of the band above 5 kHz."""
    speech = resample_poly(read_sentences("john"), rate, RATE)
    window = np.hanning(rate // 50)
    power = np.convolve(filter_band(speech, 5000, 7500, rate) ** 2, window / window.sum(), "same")
    carrier = filter_band(generate_noise(len(speech), seed=1), 9000, 14000, rate)
    fricatives = 3 * np.sqrt(power) * carrier / carrier.std()
    return speech + fricatives, fricatives


def synthesise_vowel(vowel, pitch_hz, vibrato_depth, seconds):
    """Return a source-filter vowel with jitter, shimmer and aspiration, and no pause."""
    times = np.arange(round(seconds * RATE)) / RATE
    knots = np.arange(0, seconds + 0.1, 0.02)
    jitter, shimmer = (np.interp(times, knots, generate_noise(len(knots), seed)) for seed in (2, 3))
    pitch = pitch_hz * (1 + vibrato_depth * np.sin(2 * np.pi * 5.5 * times) + 0.004 * jitter)
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    signal = sum(np.cos(index * phase) / index for index in range(1, 7000 // pitch_hz))
    signal = signal * (1 + 0.03 * shimmer) + 0.01 * generate_noise(len(times), seed=4)
    for frequency in FORMANTS_HZ[vowel]:
        pole = np.exp(np.pi * (2j * frequency - 60 - 0.04 * frequency) / RATE)
        signal = lfilter([1], np.poly([pole, pole.conjugate()]), signal)
    return 0.05 * signal / signal.std()


@pytest.mark.parametrize("has_pauses", [False, True])
@pytest.mark.parametrize(
    ("vowel", "pitch_hz", "vibrato_depth", "seconds"),
    [
        ("a", 100, 0, 3),
        ("i", 210, 0, 3),
        ("u", 140, 0, 8),
        ("a", 300, 0, 1),
        ("i", 165, 0.03, 3),
        ("u", 392, 0.02, 3),
        ("a", 660, 0.04, 3),
    ],
)
def test_sustained_and_sung_vowels_keep_their_level(
    vowel, pitch_hz, vibrato_depth, seconds, has_pauses
):
    clean = synthesise_vowel(vowel, pitch_hz, vibrato_depth, seconds)
    if has_pauses:
        clean = join_with_pauses(clean)
    enhanced = enhance(mix_at_snr(clean, generate_noise(len(clean)), 30), RATE)
    assert abs(compute_gain_db(clean, enhanced)) < 1


@pytest.mark.parametrize("speaker", ["john", "cori"])
@pytest.mark.parametrize("speed_percent", [70, 150, 200])
def test_low_and_high_voices_are_not_distorted(speaker, speed_percent):
    clean = resample_poly(read_sentences(speaker), 100, speed_percent)
    enhanced = enhance(mix_at_snr(clean, generate_noise(len(clean)), 30), RATE)
    assert compute_si_sdr(clean, enhanced) > 29


@pytest.mark.parametrize("speaker", ["john", "cori"])
@pytest.mark.parametrize("t60_seconds", [0.5, 2, 3])
def test_reverberant_speech_is_not_distorted(speaker, t60_seconds):
    times = np.arange(round(t60_seconds * RATE)) / RATE
    response = generate_noise(len(times), seed=1) * 10 ** (-3 * times / t60_seconds)
    response[0] = 0.5 * np.linalg.norm(response)  # a direct-to-reverberant ratio of -6 dB
    clean = fftconvolve(read_sentences(speaker), response)
    enhanced = enhance(mix_at_snr(clean, generate_noise(len(clean)), 30), RATE)
    assert compute_si_sdr(clean, enhanced) > 27


@pytest.mark.parametrize("rate", [RATE, 44100])
@pytest.mark.parametrize("neighbour", ["noise", "loud talker", "silence"])
def test_a_channel_is_independent_of_the_other_channel(neighbour, rate):
    clean = resample_poly(read_sentences("john"), rate, RATE)
    noisy = mix_at_snr(clean, generate_noise(len(clean)), 30)
    other_channel = {
        "noise": 5 * clean.std() * generate_noise(len(clean), seed=1),
        "loud talker": 10
        * np.resize(resample_poly(read_signal("cori", 3), rate, RATE), len(clean)),
        "silence": 0 * clean,
    }[neighbour]
    enhanced = enhance(np.column_stack([other_channel, noisy]), rate)[:, 1]
    assert compute_si_sdr(clean, enhanced) > compute_si_sdr(clean, noisy)
    assert compute_si_sdr(enhance(noisy, rate), enhanced) > 35


@pytest.mark.parametrize(
    ("position", "seconds", "rate", "value"),
    [
        (0, 1, RATE, 0),
        (1, 5, RATE, 0),
        (0.5, 3, RATE, 0),
        (0, 45, RATE, 0),
        (0, 2, 44100, 0),
        (0.5, 2, 8000, 2**-12),  # A-law's smallest value
    ],
)
def test_digital_silence_does_not_change_the_enhancement(position, seconds, rate, value):
    clean = resample_poly(read_sentences("cori"), rate, RATE)
    noisy = mix_at_snr(clean, generate_noise(len(clean)), 10) + 0.01
    padded, silence = insert_silence(noisy, position, seconds, rate, value)
    enhanced = enhance(padded, rate)
    np.testing.assert_array_equal(enhanced[silence], value)
    expected = compute_si_sdr(clean, enhance(noisy, rate) - 0.01)
    assert expected > 15
    actual = compute_si_sdr(clean, np.delete(enhanced, silence) - 0.01)
    assert actual == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("rate", [32000, 44100, 96000])
@pytest.mark.parametrize(
    ("kind", "min_si_sdr"), [("tone", 25), ("low tone", 22), ("beeps", 20), ("hiss", 18)]
)
def test_noise_above_8_khz_is_removed_and_fricatives_are_kept(kind, min_si_sdr, rate):
    clean, fricatives = synthesise_fullband_speech(rate)
    times = np.arange(len(clean)) / rate
    noise = {
        "tone": np.sin(2 * np.pi * 12000 * times),
        "low tone": np.sin(2 * np.pi * 8700 * times),  # in the resampler's transition band
        "beeps": np.sin(2 * np.pi * 15000 * times) * np.maximum(np.sin(9 * times), 0) ** 2,
        "hiss": filter_band(generate_noise(len(clean)), 9000, 15500, rate),
    }[kind]
    enhanced = enhance(mix_at_snr(clean, noise, 10), rate)
    assert compute_si_sdr(clean, enhanced) > min_si_sdr
    assert compute_gain_db(fricatives, enhanced) > (-3 if kind == "hiss" else -1)


@pytest.mark.parametrize("rate", [8000, 11025, 48000])
def test_zero_strength_returns_the_input_at_any_rate(rate):
    noisy = 0.1 * generate_noise((rate + 1, 2))
    np.testing.assert_allclose(enhance(noisy, rate, strength=0), noisy, atol=1e-5)
