"""try-voices: separation and identification, as functions of the amount of enrolment speech."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

lazy import numpy as np
lazy from msgspec.structs import replace

from chimesep.messages import InputError, prefix_errors
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import NOISE_OPTION, Input, Output
lazy from chimesep.corpus import scenes
lazy from chimesep.corpus.manifest import (
    Utterance,
    collect_audio_paths,
    deserialise_utterances,
    format_snr_condition,
    group_indices_by_speaker,
    make_rng,
)
lazy from chimesep.corpus.mixing import Mixture, draw_mixtures
lazy from chimesep.corpus.readers import read_description
lazy from chimesep.dsp.levels import compute_rms
lazy from chimesep.dsp.masks import apply_oracle_masks
lazy from chimesep.models.ergodic_talker import FRONT_END, UNKNOWN_SPEAKER
lazy from chimesep.models.plca_size import select_component_count
lazy from chimesep.models.plca_talker import PlcaTalker
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.recordings.bundle import BUNDLED_DIRECTORY
lazy from chimesep.recordings.model_set import Models
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring.bss_eval import compute_bss_eval
lazy from chimesep.scoring.statistics import Outcome, serialise_outcomes
lazy from chimesep.settings import DEFAULTS, Plca
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import Clip, read_audio
lazy from chimesep.store.files import list_audio_files

CONDITIONS = ("different-gender", "same-gender", "unknown-gender")
SNRS_DB = (30, 10, 0)
PADDING_SECONDS = 2  # of noise alone, before and after an excerpt
BUNDLED_MODELS_NOTE = "Enrolment, identification and the row tuned use the bundled models."
SIZING_SEGMENT_SECONDS = 2  # the enrolment is cut into these to select the PLCA size


@declare_stage(
    "try-voices",
    Input("manifest", "manifest", reads_audio=True),
    NOISE_OPTION,
    output=Output("outcomes"),
    settings=["voices", "mix.seed", "plca", "nfhmm", "refine", "factorise", "noise"],
    deferred=True,
)
def evaluate_enrolled_speakers(stage: Stage, manifest: Artefact, noise: Path | None) -> None:
    """Enrol the speakers, and score separation and identification.

    MANIFEST is the output of pick-voices. The evaluation is repeated for each amount of enrolment
    speech in voices.minutes. Amounts that a speaker lacks are replaced by the largest whole number
    of minutes that every speaker has.

    \b
    Example: chimesep try-voices voices.npz -o outcomes.npz
    """
    if "enrolment" not in manifest.names:
        raise InputError(f"{manifest.path} has no enrolment speech: give the output of pick-voices")
    enrolment = deserialise_utterances(manifest["enrolment"])
    noise_paths = list_audio_files(noise) if noise else []
    noise_name, noise_credits = read_description(noise.resolve()) if noise else ("generated", [])
    notes = [f"Noise: {noise_name}.", *noise_credits, BUNDLED_MODELS_NOTE]
    stage.add_dependencies(
        files=[*BUNDLED_DIRECTORY.glob("*.npz"), *collect_audio_paths(enrolment), *noise_paths],
        notes=list(notes),
    )
    if stage.is_current():
        return

    settings = replace(stage.settings, recordings=DEFAULTS.recordings)
    rate = FRONT_END.stft.rate
    local_map = stage.make_local_map("voices")
    excerpts = load_utterances(manifest)
    mixtures = []
    for condition in CONDITIONS:
        mixtures += draw_mixtures(
            excerpts,
            condition,
            count=settings.voices.pairs,
            seed=settings.mix.seed,
            is_valid_pair=lambda *_: True,
        )
    noise_clips = scenes.select_noise_clips(manifest.info["set"], noise_paths)
    enrolment_signals = {
        speaker: np.concatenate(
            [read_audio(enrolment[index].clip, rate)[:, 0] for index in indices]
        )
        for speaker, indices in group_indices_by_speaker(enrolment).items()
    }
    max_minutes = min(map(len, enrolment_signals.values())) / rate / 60

    notes += [
        f"{minutes:g} minutes are left out: a speaker has only {max_minutes:.1f}."
        for minutes in settings.voices.minutes
        if minutes > max_minutes
    ]

    outcomes: list[Outcome] = []
    for minutes in _select_enrolment_minutes(settings.voices.minutes, max_minutes):
        sample_count = int(minutes * 60 * rate)
        signals = {speaker: signal[:sample_count] for speaker, signal in enrolment_signals.items()}
        segments = {speaker: _split_signal(signal, rate) for speaker, signal in signals.items()}
        plca = select_component_count(settings.plca, segments, FRONT_END, local_map)
        notes.append(f"At {minutes:g} min, PLCA has {plca.components} components per speaker.")
        trial = _EnrolmentEvaluator(Models(None, settings), plca, minutes)
        list(local_map(trial.enrol_speaker, list(signals.items())))
        outcomes += chain.from_iterable(local_map(trial.score_separation, mixtures))
        score_identification = partial(trial.score_identification, noise_clips=noise_clips)
        outcomes += chain.from_iterable(local_map(score_identification, excerpts))
    item_speakers = {mixture.name: list(mixture.speakers) for mixture in mixtures}
    item_speakers |= {excerpt.name: [excerpt.speaker] for excerpt in excerpts}
    info = {**get_test_set_info(manifest), "notes": notes, "item_speakers": item_speakers}
    stage.save(serialise_outcomes(outcomes), info=info)


def _select_enrolment_minutes(requested: Sequence[float], max_minutes: float) -> list[float]:
    """Return the `requested` amounts up to `max_minutes`.

    If some are larger, append floor(max_minutes), provided that it exceeds all the others.
    """
    selected = [minutes for minutes in requested if minutes <= max_minutes]
    if len(selected) < len(requested) and int(max_minutes) > max(selected, default=0):
        selected.append(int(max_minutes))
    return selected


def _split_signal(signal: np.ndarray, rate: int) -> list[np.ndarray]:
    """Cut the whole signal into (samples, 1) segments, for selecting the PLCA size."""
    segment_count = len(signal) // (SIZING_SEGMENT_SECONDS * rate)
    return np.array_split(signal[:, None], segment_count)


class _EnrolmentEvaluator:
    """The models of all speakers, each enrolled from the same amount of speech."""

    def __init__(self, models: Models, plca_options: Plca, minutes: float) -> None:
        self.models = models
        self.plca_options = plca_options
        self.plca_talkers: dict[str, PlcaTalker] = {}
        self.label = f"{minutes:g} min"
        self.rate = FRONT_END.stft.rate

    def enrol_speaker(self, item: tuple[str, np.ndarray]) -> None:
        """Train both the enrolled model and the PLCA baseline on a (speaker, signal) pair."""
        speaker, signal = item
        with prefix_errors(f"speaker {speaker}"):
            self.models.enrol(speaker, [signal], self.rate)
        counts = FRONT_END.counts(signal[:, None])
        self.plca_talkers[speaker] = PlcaTalker.fit(
            speaker, counts, front=FRONT_END, options=self.plca_options
        )

    def score_separation(self, mixture: Mixture) -> list[Outcome]:
        """Return each system's SDR on one mixture."""
        sources = mixture.read_sources(self.rate)
        signal = sources.sum(axis=1, keepdims=True)
        first, second = mixture.speakers
        voices = self.models.separate(signal, self.rate, mixture.speakers)
        first_plca, second_plca = self.plca_talkers[first], self.plca_talkers[second]
        estimates = {
            "nfhmm": self.models.loader.separator.separate(signal, first, second).signals,
            "tuned": [voice.audio for voice in voices] or [signal, signal],
            "plca": first_plca.separate(signal, second_plca, self.plca_options),
            "oracle": apply_oracle_masks(FRONT_END.stft, signal, sources),
        }
        condition = f"{mixture.condition}, {self.label}"
        outcomes = []
        for system, signals in estimates.items():
            sdr = compute_bss_eval(sources, np.hstack(signals), permute=False)[0]
            outcomes.append(Outcome("voices", system, condition, "sdr", mixture.name, sdr))
        return outcomes

    def score_identification(
        self, utterance: Utterance, noise_clips: Sequence[Clip]
    ) -> list[Outcome]:
        """Return the result of closed-set identification of one excerpt, at each SNR."""
        speech = read_audio(utterance.clip, self.rate)[:, 0]
        padded = np.pad(speech, PADDING_SECONDS * self.rate)
        rng = make_rng("voices", utterance.name)
        noise = scenes.generate_anechoic_background(len(padded), noise_clips, self.rate, rng)
        noise = noise * compute_rms(speech)
        outcomes = []
        for snr in SNRS_DB:
            ranking = self.models.identify(padded + noise * 10 ** (-snr / 20), self.rate)
            hypothesis = next((name for name, _ in ranking if name != UNKNOWN_SPEAKER), "")
            cell = "voices-sid", self.label, format_snr_condition(snr), "accuracy"
            points = int(hypothesis == utterance.speaker)
            outcomes.append(
                Outcome(*cell, utterance.name, points, 1, utterance.speaker, hypothesis)
            )
        return outcomes
