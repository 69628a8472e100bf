"""Synthetic room impulse responses and noise, for use when no recorded ones are given."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import fft

from chimesep.dsp.levels import compute_rms

RT60_SECONDS = 0.3  # the reverberation time
DIRECT_TO_REVERBERANT_DB = 6
MAX_ITD_SECONDS = 0.0007  # the interaural time difference of a source at 90 degrees

# Maps (samples,) times in seconds, the sample rate and a random generator to a (samples,) signal.
type NoiseGenerator = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def generate_rir(azimuth_degrees: float, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return a (samples, 2) binaural room impulse response.

    The direct path has an interaural time difference, and a head shadow that grows with frequency.
    The diffuse tail is exponentially decaying Gaussian noise.
    """
    length = round(RT60_SECONDS * rate)
    laterality = np.sin(np.radians(azimuth_degrees)) * np.array([-0.5, 0.5])
    frequencies = fft.rfftfreq(length, 1 / rate)[:, None]
    head_shadow = 10 ** (laterality * 0.6 * frequencies / (frequencies + 1500))
    delays = 0.002 - laterality * MAX_ITD_SECONDS
    direct = fft.irfft(head_shadow * np.exp(-2j * np.pi * frequencies * delays), length, axis=0)
    time = np.arange(length)[:, None] / rate
    tail = rng.normal(size=(length, 2)) * 10 ** (-3 * time / RT60_SECONDS) * (time > 0.005)
    tail *= 10 ** (-DIRECT_TO_REVERBERANT_DB / 20) * compute_rms(direct) / compute_rms(tail)
    return (direct + tail).astype(np.float32)


def _generate_coloured_noise(sample_count: int, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian noise with a random, falling spectral envelope."""
    fft_size = fft.next_fast_len(sample_count, real=True)
    knot_frequencies = np.geomspace(60, rate / 2, 10)
    knot_levels_db = rng.normal(0, 5, 10) - rng.uniform(1, 3) * np.arange(10)
    levels_db = np.interp(fft.rfftfreq(fft_size, 1 / rate), knot_frequencies, knot_levels_db)
    gains = 10 ** (levels_db.astype(np.float32) / 20)
    white_noise = rng.normal(size=fft_size).astype(np.float32)
    return fft.irfft(fft.rfft(white_noise) * gains, fft_size)[:sample_count]


def _generate_machine_noise(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    modulation = 1 + rng.uniform(0, 0.8) * np.sin(2 * np.pi * rng.uniform(0.3, 5) * time)
    return _generate_coloured_noise(len(time), rate, rng) * modulation


def _generate_melody(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return decaying notes of a pentatonic scale, by wavetable synthesis."""
    note_indices, note_progress = np.divmod(time / rng.uniform(0.15, 0.5), 1)
    scale = rng.uniform(110, 260) * 2 ** (np.array([0, 2, 4, 7, 9, 12]) / 12)
    pitch = rng.choice(scale, int(note_indices[-1]) + 1)[note_indices.astype(int)]
    phase = np.cumsum(pitch) / rate % 1  # in cycles
    harmonics = np.arange(1, int(rate / 2 / scale.max()))[:, None]
    amplitudes = rng.random(harmonics.shape) / harmonics
    table_phases = np.linspace(0, 1, 1024)
    wavetable = np.sum(amplitudes * np.sin(2 * np.pi * harmonics * table_phases), 0)
    return np.interp(phase, table_phases, wavetable) * np.exp(-2 * note_progress)


def _generate_clatter(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return decaying noise bursts, whose onsets are a Poisson process."""
    onsets = np.append(0, np.cumsum(rng.exponential(0.2, int(20 * time[-1]) + 1)))
    burst_indices = np.searchsorted(onsets, time, "right") - 1
    amplitudes = rng.lognormal(0, 0.5, len(onsets))[burst_indices]
    envelope = amplitudes * np.exp((onsets[burst_indices] - time) / 0.06)
    return _generate_coloured_noise(len(time), rate, rng) * (envelope + 0.05)


def _generate_hum(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    harmonics = np.arange(1, rng.integers(2, 25))[:, None]
    fundamental = rng.choice([50, 60, rng.uniform(40, 300)])
    phases = fundamental * harmonics * time + rng.random()  # in cycles
    amplitudes = rng.lognormal(0, 1, len(harmonics)) / harmonics[:, 0] ** rng.uniform(0.3, 2)
    return amplitudes @ np.sin(2 * np.pi * (phases % 1).astype(np.float32))


def _generate_hiss(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < 0.5:
        return rng.normal(size=len(time))
    return _generate_coloured_noise(len(time), rate, rng)


def _generate_impacts(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return clicks, thuds and ringing impacts in silence. Each has three modes, plus noise."""
    signal = np.zeros(len(time))
    elapsed = time[: rate // 2]
    for start in rng.integers(len(time) - len(elapsed), size=rng.integers(2, 14)):
        frequencies = np.geomspace(60, rate / 2.2, 99)[rng.integers(99, size=(3, 1))]
        modes = rng.random(3) ** 3 @ np.sin(2 * np.pi * frequencies * elapsed)
        impact = modes + rng.random() ** 2 * _generate_hiss(elapsed, rate, rng) / 2
        time_constant = 10 ** rng.uniform(-3, -0.7)
        envelope = np.exp(-elapsed / time_constant) * (elapsed < rng.uniform(0.03, 0.8))
        gain = rng.lognormal(0, 0.5)
        signal[start : start + len(elapsed)] += gain * impact * envelope / compute_rms(impact)
    return signal


def _generate_beeps(time: np.ndarray, rate: int, rng: np.random.Generator) -> np.ndarray:
    """Return an alarm, a ring tone or a siren: a gated tone with optional frequency modulation."""
    carrier_frequency = rng.uniform(400, 3000)
    modulation = 1 + rng.choice([0, 0.3]) * np.sin(rng.uniform(1, 20) * time)
    tone = np.sin(2 * np.pi * np.cumsum(carrier_frequency * modulation) / rate)
    saturated_tone = np.tanh(rng.uniform(0.1, 4) * tone)
    gate = time * rng.uniform(0.5, 6) % 1 < rng.uniform(0.3, 1.3)
    return saturated_tone * gate


HOUSEHOLD_GENERATORS = (_generate_machine_noise, _generate_melody, _generate_clatter)
ALL_GENERATORS = (
    *HOUSEHOLD_GENERATORS,
    _generate_hum,
    _generate_hiss,
    _generate_impacts,
    _generate_impacts,  # listed twice to double its probability
    _generate_beeps,
)


def generate_noise(
    seconds: float,
    rate: int,
    rng: np.random.Generator,
    generators: Sequence[NoiseGenerator] = HOUSEHOLD_GENERATORS,
) -> np.ndarray:
    """Return (samples,) noise with unit RMS, from a random one of `generators`."""
    time = np.arange(round(seconds * rate)) / rate
    signal = generators[int(rng.integers(len(generators)))](time, rate, rng)
    return (signal / compute_rms(signal)).astype(np.float32)
