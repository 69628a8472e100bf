"""try-recordings: score the commands for users' audio on simulated long recordings."""

from __future__ import annotations  # evaluating field annotations would load the lazy imports

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

lazy import numpy as np
lazy from msgspec.structs import replace

from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import NOISE_OPTION, Input, ModelInput, Output
lazy from chimesep.corpus import scenes
lazy from chimesep.corpus.manifest import (
    CLEAN,
    Utterance,
    collect_audio_paths,
    deserialise_utterances,
    format_snr_condition,
    make_rng,
)
lazy from chimesep.corpus.references import (
    NO_REFERENCES_MESSAGE,
    References,
    find_recorded_references,
    get_reference_path,
)
lazy from chimesep.corpus.splits import draw_stratified_sample, shuffle_utterances
lazy from chimesep.dsp.levels import compute_rms
lazy from chimesep.models.bases import Bases
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.recordings.bundle import BUNDLED_DIRECTORY
lazy from chimesep.recordings.model_set import Models
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring.metrics import compute_si_sdr, count_correct_words
lazy from chimesep.scoring.statistics import Outcome, serialise_outcomes
lazy from chimesep.settings import DEFAULTS
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import Clip, read_audio
lazy from chimesep.store.files import list_audio_files

SNRS_DB = (30, 20, 10, 0)  # measured over the whole recording
UTTERANCES_PER_RECORDING = 3
MAX_ATTENUATION_DB = 12  # each utterance is attenuated by a random amount
# This ratio keeps the table's run time below a tenth of that of the other tables.
TEST_SENTENCES_PER_RECORDING = 30
MIN_RECORDINGS = 3
TRAINING_NOISE_NOTE = (
    "The test set has no noise context, so the long recordings use the background noise, "
    "which gmm-mc was also trained on."
)


class _SimulatedRecording(NamedTuple):
    """One speaker's utterances with pauses between them, and noise at 0 dB SNR."""

    utterances: Sequence[Utterance]
    speech: np.ndarray  # (samples,)
    noise: np.ndarray  # (samples,)


@declare_stage(
    "try-recordings",
    Input("manifest", "manifest"),
    ModelInput("bases", "bases", help="The models directory."),
    ModelInput("identifier", "sid-model", filename="sid-ms-group"),
    ModelInput("mapping", "mapping", filename="mapping-ms-group"),
    ModelInput("gmm", "gmm", filename="gmm-mc"),
    NOISE_OPTION,
    output=Output("outcomes"),
    settings=["simulate.test_sentences", "factorise", "noise", "classify"],
    deferred=True,
)
def evaluate_recordings(
    stage: Stage, manifest: Artefact, models: Path, bases: Artefact, noise: Path | None
) -> None:
    """Score enhance, sc-decode and sid on simulated long recordings.

    MANIFEST is a test set from prepare. The recordings are made of its clean speech. A noisy corpus
    supplies the clean references of its test sentences, and without them no outcome is written.
    Its noise is the noise context, or else background.npz in the directory of MANIFEST.

    \b
    Example: chimesep try-recordings corpus/test.npz -m models -o recordings.npz
    """
    split = get_test_set_info(manifest)["split"]
    utterances = load_utterances(manifest)
    noise_paths = list_audio_files(noise) if noise else []
    context_clips = sorted({clip for utterance in utterances for clip in utterance.context})
    background = None
    if manifest.info["noisy_corpus"]:
        stage.add_dependencies(files=map(get_reference_path, utterances))
        if not noise_paths and not context_clips:
            background = Artefact(manifest.path.with_name("background.npz"), "manifest")
            stage.add_dependencies(inputs=[background])
    audio_paths = collect_audio_paths(utterances) | References.from_artefact(manifest).paths
    stage.add_dependencies(files=[*BUNDLED_DIRECTORY.glob("*.npz"), *audio_paths, *noise_paths])
    if stage.is_current():
        return

    clean_utterances = _find_clean_utterances(manifest)
    if not clean_utterances:
        notes = [f"The table of long recordings is left out: {NO_REFERENCES_MESSAGE}."]
        info = {"split": split, "notes": notes, "item_speakers": {}}
        stage.save(serialise_outcomes([]), info=info)
        return

    noise_clips = scenes.select_noise_clips(split, noise_paths) or context_clips
    notes = []
    if background:
        noise_clips = [recording.clip for recording in load_utterances(background)]
        notes.append(TRAINING_NOISE_NOTE)
    training_names = set(Bases.from_artefact(bases).trained_on)
    held_out = [utterance for utterance in clean_utterances if utterance.name not in training_names]
    sentence_count = min(len(clean_utterances), stage.settings.simulate.test_sentences)
    recording_count = max(sentence_count // TEST_SENTENCES_PER_RECORDING, MIN_RECORDINGS)
    first_utterances = draw_stratified_sample(held_out, recording_count, "recordings")
    model_set = Models(models, replace(stage.settings, recordings=DEFAULTS.recordings))
    model_set.loader.enrolled_speakers = {}  # a user's enrolments must not affect the table
    rate = manifest.traits[RATE]

    def evaluate_recording(first: Utterance) -> list[Outcome]:
        candidates = [
            utterance
            for utterance in held_out
            if utterance.speaker == first.speaker and utterance != first
        ]
        following = shuffle_utterances(candidates, first.name)[: UTTERANCES_PER_RECORDING - 1]
        recording = _simulate_recording([first, *following], noise_clips, rate)
        return [
            outcome
            for snr in SNRS_DB
            for outcome in _score_recording(model_set, recording, snr, rate)
        ]

    results = stage.context.local.parallel_map(evaluate_recording, first_utterances, "recordings")
    outcomes = list(chain.from_iterable(results))
    item_speakers = {first.name: [first.speaker] for first in first_utterances}
    info = {"split": split, "notes": notes, "item_speakers": item_speakers}
    stage.save(serialise_outcomes(outcomes), info=info)


def _find_clean_utterances(manifest: Artefact) -> list[Utterance]:
    """Return each test sentence once, without noise. Return [] if there is no clean test speech."""
    utterances = load_utterances(manifest)
    clean = [utterance for utterance in utterances if utterance.condition == CLEAN]
    if "clean" in manifest.names:
        clean = deserialise_utterances(manifest["clean"])
    elif not clean and (references := find_recorded_references(utterances)):
        clean = deserialise_utterances(references["clean"])
    return list({utterance.name: utterance for utterance in clean}.values())


def _simulate_recording(
    utterances: Sequence[Utterance], noise_clips: Sequence[Clip], rate: int
) -> _SimulatedRecording:
    rng = make_rng("recording", utterances[0].name)
    signals = []
    for utterance in utterances:
        signal = read_audio(utterance.clip, rate)[:, 0]
        target_rms = 10 ** (-rng.uniform(0, MAX_ATTENUATION_DB) / 20)
        signals.append(target_rms / (compute_rms(signal) or 1) * signal)
    speech, noise = scenes.generate_anechoic_scene(signals, noise_clips, rate, rng)
    return _SimulatedRecording(utterances, speech, noise)


def _score_recording(
    models: Models, recording: _SimulatedRecording, snr: int, rate: int
) -> Iterator[Outcome]:
    """Yield the outcomes of enhance, sc-decode and sid on a recording at `snr` dB."""
    noisy = recording.speech + recording.noise * 10 ** (-snr / 20)
    first = recording.utterances[0]

    def make_outcome(system: str, metric: str, points: float) -> Outcome:
        return Outcome("recordings", system, format_snr_condition(snr), metric, first.name, points)

    for system, signal in ("noisy", noisy), ("enhance", models.enhance(noisy, rate)):
        yield make_outcome(system, "si-sdr", compute_si_sdr(recording.speech, signal))

    reference = [word for utterance in recording.utterances for word in utterance.words]
    hypothesis = [word for *_, word in models.transcribe(noisy, rate)]
    correct_count = count_correct_words(reference, hypothesis, keywords=False)
    yield make_outcome("sc-decode", "accuracy", correct_count)._replace(
        out_of=len(reference), reference=" ".join(reference), result=" ".join(hypothesis)
    )

    if len(models.loader.bases.speakers) > 1:
        ranking = models.identify(noisy, rate)
        speaker = ranking[0].speaker if ranking else ""
        yield make_outcome("sid", "accuracy", int(speaker == first.speaker))._replace(
            reference=first.speaker, result=speaker
        )
