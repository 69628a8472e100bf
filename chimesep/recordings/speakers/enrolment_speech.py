"""Extraction of enrolment speech from recordings: denoising, and removal of long pauses."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from chimesep.dsp.levels import compute_rms
from chimesep.messages import InputError, log
from chimesep.neural.mask_network import STFT
from chimesep.recordings.chunks import MAX_CHUNK_SECONDS, Audio, split_into_chunks
from chimesep.recordings.speech_finder import SpeechFinder

RATE = STFT.rate
MAX_ENROLMENT_SECONDS = 600  # of speech per speaker
MAX_PAUSE_SECONDS = 0.2  # shorter pauses are kept, because the N-HMM must model them too
MIN_SNR_DB = 0  # as estimated by the speech finder
RECOMMENDED_SNR_DB = 10
TARGET_RMS = 1000  # of 16-bit samples, which leaves 30 dB of headroom


class EnrolmentUtterance(NamedTuple):
    """The speech of one recording."""

    source: str  # the recording's SHA-256 digest, which identifies duplicates
    samples: np.ndarray  # (samples,) int16 at 16 kHz, scaled to TARGET_RMS

    @property
    def signal(self) -> np.ndarray:
        """The samples as (samples,) float32."""
        return self.samples / np.float32(32768)


class StateLabels(NamedTuple):
    """The HMM state of each frame of a speaker's first utterances, or -1 outside words."""

    scheme: str  # a digest of the grammar and hop; labels survive retraining that keeps both
    utterances: list[np.ndarray]  # empty if the speech does not match the grammar


def extract_utterances(recordings: Iterable[tuple[str, Audio, float]]) -> list[EnrolmentUtterance]:
    """Return the speech of each (label, audio, rate). The label names the recording in messages.

    Unusable recordings are skipped with a warning. Raise InputError if none is usable.
    """
    utterances, problems = [], []
    for label, audio, rate in recordings:
        utterance, snr = _extract_utterance(audio, round(rate))
        if not len(utterance.samples):
            problems.append(f"{label}: no speech was found")
        elif snr < MIN_SNR_DB:
            problems.append(f"{label} is too noisy for enrolment (SNR about {snr:.0f} dB)")
        else:
            utterances.append(utterance)
            if snr < RECOMMENDED_SNR_DB:
                log.warning("%s is noisy (SNR about %.0f dB), which lowers accuracy", label, snr)
    if not utterances:
        remedy = "give a recording of the speaker alone, with little noise"
        raise InputError("\n".join([*problems, remedy]))
    for problem in problems:
        log.warning("%s, so it is skipped", problem)
    return utterances


def limit_duration(utterances: Sequence[EnrolmentUtterance]) -> list[EnrolmentUtterance]:
    """Truncate the longest utterances to one length, so the total is MAX_ENROLMENT_SECONDS or less.

    Every recording still contributes.
    """
    lengths = np.sort([len(utterance.samples) for utterance in utterances])
    remaining_budgets = MAX_ENROLMENT_SECONDS * RATE - (np.cumsum(lengths) - lengths)
    max_length = np.max(remaining_budgets // np.arange(len(utterances), 0, -1))
    return [EnrolmentUtterance(source, samples[:max_length]) for source, samples in utterances]


def _extract_utterance(audio: Audio, rate: int) -> tuple[EnrolmentUtterance, float]:
    """Return the recording's speech, and its estimated SNR in dB."""
    signals = [np.zeros(0, np.float32)]
    noise_energy = 1e-30
    for chunk in split_into_chunks(audio, rate, SpeechFinder.bundled()):
        enhanced = chunk.enhanced_signal
        channel = np.square(enhanced).sum(axis=0).argmax()  # averaging could cancel the speech
        segments = chunk.split_speech(
            max_seconds=MAX_CHUNK_SECONDS, max_pause_seconds=MAX_PAUSE_SECONDS
        )
        for segment in segments:
            signals.append(enhanced[segment.to_slice(RATE), channel])
            noise = chunk.signal[segment.to_slice(RATE), channel] - signals[-1]
            noise_energy += np.sum(np.square(noise), dtype=float)
        if sum(map(len, signals)) > MAX_ENROLMENT_SECONDS * RATE:
            break
    speech = np.concatenate(signals)
    if not speech.any():
        return EnrolmentUtterance("", speech[:0]), 0
    rms = compute_rms(speech)
    samples = np.clip(np.round(speech * (TARGET_RMS / rms)), -32767, 32767).astype(np.int16)
    snr = 10 * np.log10(rms**2 * len(speech) / noise_energy)
    return EnrolmentUtterance(_hash_audio(audio, MAX_CHUNK_SECONDS * rate), samples), snr


def _hash_audio(audio: Audio, block_length: int) -> str:
    digest = hashlib.sha256()
    for start in range(0, len(audio), block_length):
        digest.update(audio[start : start + block_length].tobytes())
    return digest.hexdigest()
