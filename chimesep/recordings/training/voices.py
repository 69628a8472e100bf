"""Training targets for the speech finder: speech, and other phonation resynthesised from it.

Signals have shape (examples, SAMPLE_COUNT). Frame tracks have shape (examples, frames).
"""

from typing import NamedTuple

from chimesep.neural.mask_network import BIN_COUNT, STFT
from chimesep.recordings.training.optimiser import torch
from chimesep.recordings.training.signals import (
    FRAME_COUNT,
    RATE,
    SAMPLE_COUNT,
    ClipBank,
    compute_spectra,
    draw_curves,
    draw_flags,
    draw_gains,
    draw_log_uniform,
    draw_uniform,
    interpolate_rows,
    invert_spectra,
    normalise_rms,
    read_samples,
)

EXCERPT_COUNT = 12  # at most, in one signal
MIN_PERIOD, MAX_PERIOD = 36, 220  # in samples: 444 to 73 Hz
CEPSTRUM_LENGTH = 40
MIN_NOTE_FRAMES = 12


class SpeechAnalysis(NamedTuple):
    """The spectra and the frame tracks of speech."""

    power: torch.Tensor  # (examples, frames, bins)
    voicing: torch.Tensor  # from 0 to 1
    periods: torch.Tensor  # in samples
    is_nucleus: torch.Tensor  # true in the loudest frame of each vowel


def draw_speech(
    bank: ClipBank, count: int, max_pause_seconds: float = 3, max_speed: float = 2
) -> torch.Tensor:
    """Return sentences with random speeds, pauses and levels. One in 12 has a much higher pitch."""
    speeds = torch.exp(0.11 * torch.randn(count, 1)) ** draw_flags(0.75, count, 1)
    speeds = torch.where(draw_flags(1 / 12, count, 1), draw_uniform(1.2, 2, count, 1), speeds)
    pause_scales = max_pause_seconds * torch.rand(count, 1) ** 2 * draw_flags(0.7, count, 1)
    is_one_clip = draw_flags(0.7, count, 1)
    indices = bank.draw_indices(count, EXCERPT_COUNT, 1)
    return bank.render(
        torch.where(is_one_clip, indices[:, :1], indices),
        speeds.clamp(0.72, max_speed),
        draw_gains(-18, 0, count, EXCERPT_COUNT) ** (torch.rand(count, 1) ** 2),
        draw_uniform(1.5, 12, count, EXCERPT_COUNT),
        pause_scales * torch.rand(count, EXCERPT_COUNT),
    )


def make_whisper(speech: torch.Tensor) -> torch.Tensor:
    """Return the speech with a noise excitation, and with less power at low frequencies."""
    count = len(speech)
    frequencies = torch.linspace(1, RATE / 2, BIN_COUNT)
    highpass = (1 + (draw_uniform(300, 1500, count, 1, 1) / frequencies) ** 4) ** -0.5
    power = compute_spectra(speech).abs().square() * highpass**2
    envelopes = _compute_envelopes(power, draw_uniform(1, 1.15, count, 1, 1))
    return invert_spectra(compute_spectra(torch.randn(speech.shape)) * envelopes)


def raise_pitch(speech: torch.Tensor) -> torch.Tensor:
    """Return the speech with its formants and timing, but with a pitch of about 220 to 650 Hz."""
    count = len(speech)
    analysis = _analyse(speech)
    semitones = draw_uniform(1, 4, count, 1) * draw_curves(count, 36)
    pitch = draw_log_uniform(220, 650, count, 1) * 2 ** (semitones / 12)
    formant_scales = draw_uniform(1, 1.3, count, 1, 1)
    return _vocode(analysis.power, analysis.voicing, _add_jitter(pitch), formant_scales)


def slow_down(speech: torch.Tensor) -> torch.Tensor:
    """Return the start of each signal at 0.68 to 0.85 times its speed and pitch."""
    count = len(speech)
    positions = draw_uniform(0.68, 0.85, count, 1).double() * torch.arange(SAMPLE_COUNT)
    return read_samples(speech.flatten(), positions + SAMPLE_COUNT * torch.arange(count)[:, None])


def add_breath(speech: torch.Tensor) -> torch.Tensor:
    """Add to a third of the signals the infrasound and pops of breath on a close microphone."""
    count = len(speech)
    frequencies = torch.fft.rfftfreq(SAMPLE_COUNT, 1 / RATE)
    lowpass = (1 + (frequencies / draw_log_uniform(10, 70, count, 1)) ** 4) ** -0.75
    rumble = torch.fft.irfft(torch.fft.rfft(torch.randn(speech.shape)) * lowpass)
    power = torch.nn.functional.avg_pool1d(speech.square(), RATE // 10)
    envelopes = interpolate_rows(power).sqrt().roll(-RATE // 40, 1) + draw_gains(-30, -6, count, 1)
    bursts = torch.exp(draw_uniform(0.3, 1.5, count, 1) * draw_curves(count, 60))
    gains = draw_gains(-24, -4, count, 1) * draw_flags(1 / 3, count, 1)
    return normalise_rms(speech + gains * normalise_rms(rumble * envelopes * bursts))


def sing_with_vocoder(
    speech: torch.Tensor, min_frames: int = MIN_NOTE_FRAMES, max_pitch_hz: float = 750
) -> torch.Tensor:
    """Return the speech with vowels that are sustained for about `min_frames` or more."""
    count = len(speech)
    analysis = _analyse(speech)
    positions, notes = _draw_timing(analysis, min_frames, max(600, 3 * min_frames))
    pitch = draw_log_uniform(80, max_pitch_hz, count, 1) * _draw_melody(notes)
    power, voicing = (_read_frames(track, positions) for track in analysis[:2])
    formant_scales = draw_uniform(0.85, 1.15, count, 1, 1)
    return _vocode(power, voicing, pitch.clamp(60, 1100), formant_scales) * _draw_dynamics(count)


def sing_with_periods(speech: torch.Tensor, min_frames: int = MIN_NOTE_FRAMES) -> torch.Tensor:
    """Return vowels that are sustained by overlap-add of their own pitch periods."""
    count = len(speech)
    analysis = _analyse(speech)
    positions, notes = _draw_timing(analysis, min_frames, max(600, 3 * min_frames))
    nuclei = notes.repeat_interleave(STFT.hop, 1)[:, :SAMPLE_COUNT]
    periods = analysis.periods.gather(1, nuclei).double()
    speeds = draw_log_uniform(0.8, 1.7, count, 1) * _draw_melody(notes).clamp(0.7, 1.4)
    phase = (speeds / periods).cumsum(1)
    cycles, fraction = phase.floor().long(), phase.frac()
    # Each cycle is read up to one period away from the nucleus, which varies the waveform.
    shifts = (0.6 * draw_curves(count, 1500, SAMPLE_COUNT // 8)).round().clamp(-1, 1)
    centres = SAMPLE_COUNT * torch.arange(count)[:, None] + nuclei * STFT.hop
    current, following = (
        read_samples(
            speech.flatten(),
            centres + (shifts.gather(1, cycles + step) + fraction - step) * periods,
        )
        for step in (0, 1)
    )
    vowels = torch.lerp(current, following, torch.sin(torch.pi / 2 * fraction.float()) ** 2)
    energy = analysis.power.sum(2)
    gains = _read_frames(energy * analysis.voicing, positions) / (energy.gather(1, notes) + 1e-6)
    return vowels * interpolate_rows(gains.clamp(max=1).sqrt()) * _draw_dynamics(count)


def make_cries(speech: torch.Tensor) -> torch.Tensor:
    """Return calls like those of an infant or an animal, whose formants are above any talker's."""
    count = len(speech)
    analysis = _analyse(speech)
    positions, _ = _draw_timing(analysis, MIN_NOTE_FRAMES, 70)
    power, voicing = (_read_frames(track, positions) for track in analysis[:2])
    semitones = draw_uniform(0.5, 3, count, 1) * (
        draw_curves(count, 24) + draw_curves(count, 80) / 3
    )
    pitch = _add_jitter(draw_uniform(330, 600, count, 1) * 2 ** (semitones / 12))
    cries = _vocode(power, voicing, pitch, draw_uniform(1.7, 2.8, count, 1, 1))
    emphasised = cries - draw_uniform(0.6, 1, count, 1) * cries.roll(1, 1)
    return emphasised * (3 * draw_curves(count, 20) + 1.5).clamp(0, 1)


def _analyse(speech: torch.Tensor) -> SpeechAnalysis:
    """Estimate the voicing and the pitch period from each frame's autocorrelation."""
    power = compute_spectra(speech).abs().square()
    correlation = torch.fft.irfft(power)
    window = torch.fft.irfft(torch.fft.rfft(torch.as_tensor(STFT.window)).abs().square())
    correlation = correlation / (correlation[..., :1] + 1e-6) / (window / window[0]) ** 0.75
    peaks, lags = correlation[..., MIN_PERIOD:MAX_PERIOD].max(2)
    lags += MIN_PERIOD
    before, after = (correlation.gather(2, lags[..., None] + step)[..., 0] for step in (-1, 1))
    periods = lags + ((after - before) / (2 * (2 * peaks - before - after) + 1e-6)).clamp(-1, 1)
    vowel_energy = power[..., 3:80].sum(2)
    voicing = (4 * peaks - 1).clamp(0, 1) * (vowel_energy > 0.5 * power.sum(2))
    scores = vowel_energy * (peaks > 0.6) * voicing
    local_maxima = torch.nn.functional.max_pool1d(scores, 13, 1, 6)
    is_nucleus = (scores == local_maxima) & (scores > 0.05 * scores.amax(1, keepdim=True))
    return SpeechAnalysis(power, voicing, periods, is_nucleus)


def _draw_timing(
    analysis: SpeechAnalysis, min_frames: int, max_frames: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Prolong each nucleus by about `min_frames` to `max_frames` frames.

    Return, for each output frame, its position in the source frames, and the nearest nucleus.
    """
    count, frame_count = analysis.voicing.shape
    extensions = draw_log_uniform(min_frames, max_frames, count, 1) * analysis.is_nucleus
    extensions *= draw_log_uniform(0.4, 2, count, frame_count)
    durations = 1 + (extensions + extensions.roll(-1, 1)) / 2
    ends = durations.cumsum(1)
    start = torch.rand(count, 1) * (ends[:, -1:] - frame_count)
    time = start + torch.arange(frame_count)
    frames = torch.searchsorted(ends, time).clamp(max=frame_count - 1)
    positions = frames + 1 - (ends.gather(1, frames) - time) / durations.gather(1, frames)
    distances = (positions[..., None] - torch.arange(frame_count)).abs()
    return positions, (distances + frame_count * ~analysis.is_nucleus[:, None]).argmin(2)


def _read_frames(track: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Return an (examples, frames, ...) track at fractional positions."""
    rows = torch.arange(len(track))[:, None]
    frames = positions.long().clamp(0, FRAME_COUNT - 1)
    fraction = (positions - frames).clamp(0, 1)
    fraction = fraction.reshape(*fraction.shape, *[1] * (track.ndim - 2))
    return torch.lerp(track[rows, frames], track[rows, frames + 1], fraction)


def _draw_melody(notes: torch.Tensor) -> torch.Tensor:
    """Return each sample's pitch ratio: notes with portamento, vibrato, drift and jitter."""
    count = len(notes)
    steps = (draw_uniform(0, 4, count, 1) * torch.randn(notes.shape)).round().gather(1, notes)
    semitones = interpolate_rows(
        torch.nn.functional.avg_pool1d(steps, 5, 1, 2, count_include_pad=False)
    )
    vibrato_hz = draw_uniform(4, 7.5, count, 1) * (1 + 0.06 * draw_curves(count, 24))
    depth = draw_log_uniform(0.08, 1.5, count, 1) * draw_flags(0.5, count, 1)
    depth = depth * (1 + 0.4 * draw_curves(count, 12))
    semitones += depth * torch.sin(2 * torch.pi * vibrato_hz.cumsum(1) / RATE)
    semitones += draw_log_uniform(0.02, 0.4, count, 1) * draw_curves(count, 20)
    semitones += draw_log_uniform(0.02, 0.2, count, 1) * draw_curves(count, 130)
    semitones += 4 * draw_flags(0.1, count, 1) * draw_curves(count, 6)  # glissando
    return _add_jitter(2 ** (semitones / 12))


def _add_jitter(pitch: torch.Tensor) -> torch.Tensor:
    count = len(pitch)
    return pitch * (1 + draw_log_uniform(0.0005, 0.015, count, 1) * draw_curves(count, 1500))


def _draw_dynamics(count: int) -> torch.Tensor:
    """Return each sample's gain: slow changes of level, tremor and shimmer."""
    ranges = (8, 0.5), (90, 0.12), (1500, 0.08)
    curves = [draw_uniform(0, std, count, 1) * draw_curves(count, knots) for knots, std in ranges]
    return torch.stack(curves).sum(0).exp()


def _vocode(
    power: torch.Tensor, voicing: torch.Tensor, pitch: torch.Tensor, formant_scales: torch.Tensor
) -> torch.Tensor:
    """Filter a pulse train and aspiration noise by the spectral envelopes of `power`."""
    count = len(pitch)
    half_phase = torch.pi * ((pitch.double() / RATE).cumsum(1).frac() - 0.5) + 1e-9
    harmonic_count = (RATE / 2 / pitch).floor()
    pulses = torch.sin((2 * harmonic_count + 1) * half_phase) / torch.sin(half_phase) - 1
    pulses = pulses.float() * (2 * harmonic_count).rsqrt()
    noise = torch.randn(pitch.shape) * (
        1 + torch.rand(count, 1) * torch.cos(2 * half_phase).float()
    )
    relative_frequencies = torch.linspace(0, RATE / 2, BIN_COUNT) / draw_log_uniform(
        2000, 16000, count, 1, 1
    )
    aspiration = (draw_gains(-45, -18, count, 1, 1) + relative_frequencies**2).clamp(max=0.95)
    periodicity = voicing[..., None] * (1 - aspiration**2)
    excitation = periodicity.sqrt() * compute_spectra(pulses)
    excitation += (1 - periodicity).sqrt() * compute_spectra(normalise_rms(noise))
    # A soft or high voice has a steep spectral slope, and may be almost sinusoidal.
    slopes = draw_uniform(0, 1.5, count, 1, 1) * draw_flags(0.4, count, 1, 1)
    lowpass = (1 + torch.linspace(0, 16, BIN_COUNT) ** 2) ** (-slopes / 2)
    return invert_spectra(excitation * lowpass * _compute_envelopes(power, formant_scales))


def _compute_envelopes(power: torch.Tensor, formant_scales: torch.Tensor) -> torch.Tensor:
    """Return minimum-phase spectral envelopes, whose frequency axis is scaled."""
    bins = (torch.arange(BIN_COUNT) / formant_scales).round().long().clamp(max=BIN_COUNT - 1)
    peaks = torch.nn.functional.max_pool1d(power, 5, 1, 2).gather(2, bins.expand(power.shape))
    cepstra = torch.fft.irfft(torch.log(peaks + 1e-8))[..., :CEPSTRUM_LENGTH]
    cepstra[..., 0] /= 2
    return torch.fft.rfft(cepstra, STFT.fft_size).exp()
