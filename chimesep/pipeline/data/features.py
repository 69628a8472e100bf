"""features: the mel magnitude spectrogram of each utterance, and of its noise context."""

from functools import partial

import click
lazy import numpy as np

from chimesep.messages import InputError, log, prefix_errors
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, Output
lazy from chimesep import settings
lazy from chimesep.corpus.context import (
    WindowedClip,
    draw_background_windows,
    select_context_windows,
)
lazy from chimesep.corpus.manifest import CLEAN, Utterance, make_rng
lazy from chimesep.corpus.mixing import add_noise
lazy from chimesep.dsp.mel import MelBank
lazy from chimesep.models.traits import RATE, SPAN, get_mel_traits, mel_bank
lazy from chimesep.pipeline.inputs import FEATURE_DTYPE, load_speech_utterances, load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import Clip, read_audio
lazy from chimesep.tuned.beamformer import Beamformer, apply_beamformer
lazy from chimesep.tuned.steering_vector import SteeringVector

# The beamformer estimates the noise covariance from the nearest 2 s of noise context.
BEAMFORMER_WINDOW_COUNT = 20
BEAMFORMER_WINDOW_SECONDS = 0.1


@declare_stage(
    "features",
    Input("manifest", "manifest", reads_audio=True),
    Input(
        "background",
        "manifest",
        flag="--background",
        help="A manifest of noise recordings.",
        required=False,
        reads_audio=True,
    ),
    click.Option(
        ["--add-noise", "with_noise"],
        is_flag=True,
        help="Mix the background into the speech, for multi-condition training.",
    ),
    Input(
        "beamformer",
        "beamformer",
        flag="--beamformer",
        help="Apply this beamformer, from train-beamformer.",
        required=False,
    ),
    output=Output("features"),
    settings=["features.bands", "features.frame_ms", "features.hop_ms"],
    deferred=True,  # the other settings apply only to some inputs
)
def extract_features(
    stage: Stage,
    manifest: Artefact,
    background: Artefact | None,
    with_noise: bool,
    beamformer: Artefact | None,
) -> None:
    """Compute mel magnitude spectrograms.

    For a noisy utterance, also compute the spectrogram of its noise context, which supplies the
    noise atoms. If the context is too short, the background supplies the remainder.

    \b
    Example: chimesep features corpus/train.npz -o train.npz
    """
    utterances = load_speech_utterances(manifest)
    background_clips = [noise.clip for noise in load_utterances(background)] if background else []
    is_noisy = any(utterance.condition != CLEAN for utterance in utterances)
    if is_noisy:
        stage.add_dependencies(settings=["features.span", "noise"])
    if with_noise:
        stage.add_dependencies(settings=["multi_condition"])
    if beamformer:
        stage.add_dependencies(settings=["beamformer"])
    if stage.is_current():
        return
    if with_noise and not background_clips:
        raise InputError("--add-noise needs a manifest of noise: give it with --background")

    options = stage.settings
    steering_vector = SteeringVector.from_artefact(beamformer) if beamformer else None
    extractor = _FeatureExtractor(
        mel=mel_bank(manifest.traits[RATE], options.features),
        span=options.features.span,
        noise_options=options.noise,
        background=background_clips,
        snrs=options.multi_condition.snrs if with_noise else (),
        beamformer=steering_vector.make_beamformer(options.beamformer) if steering_vector else None,
    )
    max_copies = max(options.multi_condition.max_sentences // len(utterances), 1)
    copy_count = min(options.multi_condition.copies, max_copies) if with_noise else 1
    extract_copies = partial(extractor.extract_copies, copy_count=copy_count)
    records = stage.map_items(extract_copies, utterances, "features")
    arrays = {name: np.concatenate([record[name] for record in records]) for name in records[0]}
    atom_count = options.noise.atoms
    needs_atoms = np.repeat([utterance.condition != CLEAN for utterance in utterances], copy_count)
    if short_count := np.sum(arrays["context_starts_lengths"][needs_atoms] < atom_count):
        log.warning("%d utterances have noise for fewer than %d atoms", short_count, atom_count)
    traits = get_mel_traits(extractor.mel) | ({SPAN: options.features.span} if is_noisy else {})
    utterance_rows = np.repeat(manifest["utterances"], copy_count)
    stage.save({"utterances": utterance_rows, **arrays}, traits=traits)


def read_noisy_signal(
    utterance: Utterance, record: Arrays, mel: MelBank
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (samples, channels) signal from which a feature record was computed, and its STFT.

    Raise InputError if the audio file has changed since the features were computed.
    """
    signal = _read_beamformed_signal(utterance.clip, record.get("beam"), mel.stft.rate)
    spectra = mel.stft(signal)
    actual = mel.compute_magnitudes(spectra)
    expected = record["mel"].astype(np.float32)
    if actual.shape != expected.shape or np.any(np.abs(actual - expected) > 0.01 * (1 + expected)):
        raise InputError(f"{utterance.clip} no longer matches its features: compute them again")
    return signal, spectra


def _read_beamformed_signal(clip: Clip, weights: np.ndarray | None, rate: int) -> np.ndarray:
    return apply_beamformer(read_audio(clip, rate), weights, rate)


class _FeatureExtractor:
    def __init__(
        self,
        mel: MelBank,
        span: int,
        noise_options: settings.Noise,
        background: list[Clip],
        snrs: tuple[int, ...],
        beamformer: Beamformer | None,
    ) -> None:
        self.mel = mel
        self.span = span  # frames per atom
        self.noise_options = noise_options
        self.background = background
        self.snrs = snrs  # at which the background is added; empty to add no noise
        self.beamformer = beamformer

    def extract_copies(self, utterance: Utterance, copy_count: int) -> Arrays:
        """Return the packed records of `copy_count` copies, each with different added noise."""
        signal = read_audio(utterance.clip, self.mel.stft.rate)
        return pack_records([self._extract_record(utterance, signal, i) for i in range(copy_count)])

    def _extract_record(self, utterance: Utterance, signal: np.ndarray, copy_index: int) -> Arrays:
        rate = self.mel.stft.rate
        rng = make_rng(utterance.label, copy_index)
        if self.snrs:
            # The copies of a sentence cycle through its random permutation of the SNRs.
            snr = np.roll(make_rng(utterance.name).permutation(self.snrs), copy_index)[0]
            signal = add_noise(signal, self.background, rng, snr=snr, rate=rate)
        noise_clips = [] if utterance.condition == CLEAN else self._select_noise(utterance, rng)
        weights = self._compute_beamformer_weights(utterance, signal)
        record = {"mel": self.mel(apply_beamformer(signal, weights, rate)).astype(FEATURE_DTYPE)}
        record |= self._compute_noise_context(noise_clips, weights)
        # The weights are stored because enhancement must apply the same beamformer.
        return record if weights is None else {"beam": weights, **record}

    def _select_noise(self, utterance: Utterance, rng: np.random.Generator) -> list[WindowedClip]:
        """Return a window per noise atom: from the noise context, and then from the background."""
        atom_count = self.noise_options.atoms
        length = self.span * self.mel.stft.hop_seconds
        step = self.noise_options.step * self.mel.stft.hop_seconds
        clips = select_context_windows(utterance, count=atom_count, length=length, step=step)
        missing_count = atom_count - sum(window_count for _, window_count in clips)
        if missing_count and self.background:
            clips += draw_background_windows(
                self.background, rng, count=missing_count, length=length, step=step
            )
        return clips

    def _compute_beamformer_weights(
        self, utterance: Utterance, signal: np.ndarray
    ) -> np.ndarray | None:
        if self.beamformer is None:
            return None
        clips = select_context_windows(
            utterance,
            count=BEAMFORMER_WINDOW_COUNT,
            length=BEAMFORMER_WINDOW_SECONDS,
            step=BEAMFORMER_WINDOW_SECONDS,
        )
        noises = [read_audio(clip, self.beamformer.rate) for clip, _ in clips]
        with prefix_errors(utterance.clip):
            return self.beamformer.compute_weights(signal, noises)

    def _compute_noise_context(
        self, clips: list[WindowedClip], weights: np.ndarray | None
    ) -> Arrays:
        """Return the clips' concatenated (frames, bands) spectrogram, and the windows' starts."""
        spectrograms = [np.empty((0, self.mel.bands))]
        window_starts = [np.arange(0)]
        for clip, window_count in clips:
            first_frame = sum(map(len, spectrograms))
            window_starts.append(first_frame + self.noise_options.step * np.arange(window_count))
            signal = _read_beamformed_signal(clip, weights, self.mel.stft.rate)
            spectrograms.append(self.mel(signal))
        return {
            "context": np.concatenate(spectrograms).astype(FEATURE_DTYPE),
            "context_starts": np.concatenate(window_starts).astype(np.int32),
        }
