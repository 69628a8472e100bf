"""The stages that train the bundled models. All signals here are (samples,) at 16 kHz."""

from pathlib import Path

import click
lazy import numpy as np

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import DIRECTORY, Input, Output
lazy from chimesep.corpus.manifest import group_indices_by_speaker
lazy from chimesep.corpus.voices import read_speaker_directories
lazy from chimesep.dsp.levels import compute_rms
lazy from chimesep.models.ergodic_talker import UNKNOWN_SPEAKER, ErgodicTalker
lazy from chimesep.recordings.bundle import BUNDLED_DIRECTORY
lazy from chimesep.recordings.corrector import MaskCorrector
lazy from chimesep.recordings.speakers.ubm import UniversalBackgroundModel
lazy from chimesep.recordings.speech_finder import SpeechFinder
lazy from chimesep.recordings.training.selection import (
    MIN_SNR_DB,
    select_clean_speech,
    select_noise,
)
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import Clip, read_audio
lazy from chimesep.store.files import list_audio_files

SAMPLE_RATE = 16000
MIN_SECONDS_PER_SPEAKER = 60
UNKNOWN_SPEAKER_MINUTES = 16  # of training speech, summed over all speakers

SPEECH_ARGUMENT = click.Argument(["speech"], type=DIRECTORY)
NOISE_ARGUMENT = click.Argument(["noise"], type=DIRECTORY)


@declare_stage(
    "train-finder",
    SPEECH_ARGUMENT,
    NOISE_ARGUMENT,
    click.Option(
        ["--notes"], type=DIRECTORY, help="Single notes of instruments, for generating music."
    ),
    output=Output("finder"),
    settings=["finder"],
    deferred=True,
)
def train_speech_finder(stage: Stage, speech: Path, noise: Path, notes: Path | None) -> None:
    """Train the network that detects and enhances speech.

    SPEECH and NOISE are directories of clean speech and of noise. Speech files whose estimated SNR
    is below 32 dB are skipped. At most two minutes of each noise file are used.

    \b
    Example: chimesep train-finder ~/speech ~/noise -o finder.npz
    """
    speech_paths, noise_paths = list_audio_files(speech), list_audio_files(noise)
    note_paths = list_audio_files(notes) if notes else []
    stage.add_dependencies(files=speech_paths + noise_paths + note_paths)
    if stage.is_current():
        return
    map_files = stage.make_local_map("reading")
    signals = list(map(select_clean_speech, map_files(_read_first_channel, speech_paths)))
    if not any(map(len, signals)):
        raise InputError(f"{speech} has no speech with an estimated SNR of {MIN_SNR_DB} dB or more")
    noise_signals, note_signals = (
        list(map(select_noise, map_files(_read_first_channel, paths)))
        for paths in (noise_paths, note_paths)
    )
    finder = SpeechFinder.fit(
        signals, noise_signals, stage.settings.finder, stage.run_with_checkpoint, note_signals
    )
    stage.save(**finder.to_artefact())


@declare_stage(
    "train-background", SPEECH_ARGUMENT, NOISE_ARGUMENT, output=Output("background"), deferred=True
)
def train_background_model(stage: Stage, speech: Path, noise: Path) -> None:
    """Train the universal background model (UBM) for speaker identification.

    SPEECH has a subdirectory for each speaker. NOISE is a directory of noise.

    \b
    Example: chimesep train-background ~/speech ~/noise -o background.npz
    """
    audio_paths = list_audio_files(speech) + list_audio_files(noise)
    stage.add_dependencies(files=[*audio_paths, BUNDLED_DIRECTORY / "finder.npz"])
    if stage.is_current():
        return
    model = UniversalBackgroundModel.fit(
        _read_speaker_signals(stage, speech),
        _read_training_noise(stage, noise),
        stage.make_local_map("training the UBM"),
    )
    stage.save(**model.to_artefact())


@declare_stage("train-stranger", SPEECH_ARGUMENT, output=Output("ergodic-nhmm"), deferred=True)
def train_unknown_speaker(stage: Stage, speech: Path) -> None:
    """Train the speaker-independent N-HMM that models an unknown speaker.

    SPEECH has a subdirectory for each speaker.

    \b
    Example: chimesep train-stranger ~/speech -o stranger.npz
    """
    stage.add_dependencies(files=list_audio_files(speech))
    if stage.is_current():
        return
    signals = _read_speaker_signals(stage, speech)
    fraction = UNKNOWN_SPEAKER_MINUTES * 60 * SAMPLE_RATE / sum(map(len, signals))
    excerpts = [signal[: int(fraction * len(signal)), None] for signal in signals]
    stage.save(**ErgodicTalker.fit(UNKNOWN_SPEAKER, excerpts).to_artefact())


@declare_stage(
    "train-corrector",
    SPEECH_ARGUMENT,
    Input(
        "unknown_speaker", "ergodic-nhmm", flag="--stranger", help="The output of train-stranger."
    ),
    output=Output("corrector"),
    settings=["corrector"],
    deferred=True,
)
def train_mask_corrector(stage: Stage, speech: Path, unknown_speaker: Artefact) -> None:
    """Train the network that corrects the N-FHMM's separation masks.

    SPEECH has a subdirectory for each speaker.

    \b
    Example: chimesep train-corrector ~/speech --stranger stranger.npz -o corrector.npz
    """
    stage.add_dependencies(files=list_audio_files(speech))
    if stage.is_current():
        return
    corrector = MaskCorrector.fit(
        _read_speaker_signals(stage, speech),
        ErgodicTalker.from_artefact(unknown_speaker),
        stage.settings.corrector,
        stage.make_local_map("separating"),
        stage.run_with_checkpoint,
    )
    stage.save(**corrector.to_artefact())


def _read_first_channel(path: str | Path) -> np.ndarray:
    return read_audio(Clip(str(path)), SAMPLE_RATE)[:, 0]


def _read_training_noise(stage: Stage, directory: Path) -> list[np.ndarray]:
    """Return the first half of each noise file. Simulated corpora also train on that half."""
    paths = list_audio_files(directory)
    signals = stage.context.local.parallel_map(_read_first_channel, paths, "reading noise")
    return [signal[: len(signal) // 2] for signal in signals]


def _read_speaker_signals(stage: Stage, directory: Path) -> list[np.ndarray]:
    """Return one signal for each speaker with enough speech. Each file is scaled to unit RMS."""
    recordings = read_speaker_directories(directory)

    def concatenate_recordings(indices: list[int]) -> np.ndarray:
        signals = (_read_first_channel(recordings[index].clip.path) for index in indices)
        return np.concatenate([signal / (compute_rms(signal) or 1) for signal in signals])

    index_groups = list(group_indices_by_speaker(recordings).values())
    signals = stage.context.local.parallel_map(concatenate_recordings, index_groups, "reading")
    min_samples = MIN_SECONDS_PER_SPEAKER * SAMPLE_RATE
    long_signals = [signal for signal in signals if len(signal) > min_samples]
    if len(long_signals) < 2:
        raise InputError(
            f"{directory} needs subdirectories of several speakers, each with more than "
            f"{MIN_SECONDS_PER_SPEAKER} s of speech"
        )
    return long_signals
