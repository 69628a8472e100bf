"""simulate: adding reverberation to one set of a clean corpus, and noise to an evaluation set."""

from itertools import pairwise
from pathlib import Path

import click
lazy import numpy as np

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import EXISTING_PATH, NOISE_OPTION, Input, Output
lazy from chimesep.corpus import scenes
lazy from chimesep.corpus.checks import NO_BACKGROUND_MESSAGE
lazy from chimesep.corpus.context import attach_noise_context
lazy from chimesep.corpus.manifest import (
    CLEAN,
    Utterance,
    collect_audio_paths,
    deserialise_utterances,
    format_condition_filename,
    format_snr_condition,
    make_noise_utterance,
    make_rng,
    serialise_utterances,
)
lazy from chimesep.corpus.readers import read_description
lazy from chimesep.corpus.references import (
    find_recorded_references,
    get_reference_path,
    serialise_references,
)
lazy from chimesep.corpus.splits import draw_stratified_sample
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.inputs import load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Arrays, Artefact, pack_records
lazy from chimesep.store.audio import Clip, read_audio, write_audio
lazy from chimesep.store.files import escape_filename, list_audio_files
lazy from chimesep.store.output import OutputDirectory, check_not_input

UTTERANCES_PER_SCENE = 10
BACKGROUND_RECORDING_COUNT = 20
BACKGROUND_RECORDING_SECONDS = 60

type ScenePlan = tuple[int | str, int, list[Utterance]]  # SNR or CLEAN, first index, utterances


@declare_stage(
    "simulate",
    Input("manifest", "manifest", reads_audio=True),
    NOISE_OPTION,
    click.Option(
        ["--room"],
        type=EXISTING_PATH,
        help="Room impulse responses. The default is a generated room.",
    ),
    output=Output("manifest", "The new manifest. NAME.npz has its audio in NAME-audio."),
    deferred=True,
)
def simulate_corpus(
    stage: Stage, manifest: Artefact, noise: Path | None, room: Path | None
) -> None:
    """Simulate a noisy corpus from clean speech.

    Run it on each manifest from prepare. Training speech is reverberated. Evaluation speech is also
    embedded in noise, at every SNR. The background manifest becomes recordings of noise only. The
    sets of a corpus that is already noisy keep their audio.

    \b
    Example: chimesep simulate corpus/test.npz --noise ~/noise -o noisy/test.npz
    """
    utterances = load_utterances(manifest)
    info = dict(manifest.info)
    set_name = info["set"]
    is_evaluation = set_name in ("devel", "test")
    noise_paths = list_audio_files(noise) if noise and set_name != "train" else []
    response_paths = list_audio_files(room) if room else []
    notes = _describe_simulation(noise, room) if is_evaluation else []
    if is_evaluation and info["noisy_corpus"]:
        stage.add_dependencies(files=map(get_reference_path, utterances))
    stage.add_dependencies(
        files=[*noise_paths, *response_paths],
        settings=["simulate" if is_evaluation else "simulate.seed"],
        room=[str(path) for path in response_paths],
        notes=notes,
    )
    if stage.is_current():
        return
    if info["noisy_corpus"] and utterances:
        if room or (noise and set_name == "background"):
            raise InputError("the corpus already has noisy recordings: omit NOISE and ROOM")
        references = find_recorded_references(utterances) if is_evaluation else {}
        stage.save({"utterances": manifest["utterances"], **references}, info=info)
        return
    if info["noisy_corpus"] and not noise:
        raise InputError(NO_BACKGROUND_MESSAGE)

    options = stage.settings.simulate
    rate = manifest.traits[RATE]
    noise_set_name = "train" if set_name == "background" else set_name
    simulator = _Simulator(
        directory=stage.open_audio_directory(stage.output.with_name(f"{stage.output.stem}-audio")),
        room=(
            scenes.Room.load(response_paths, rate)
            if room
            else scenes.Room.generate(rate, options.seed)
        ),
        noises=scenes.select_noise_clips(noise_set_name, noise_paths),
        rate=rate,
        seed=(set_name, options.seed),
    )
    if set_name == "train":
        records = stage.map_items(simulator.reverberate_utterance, utterances, "reverberating")
    elif set_name == "background":
        indices = range(BACKGROUND_RECORDING_COUNT)
        records = stage.map_items(simulator.simulate_background, indices, "simulating noise")
    else:
        selected = draw_stratified_sample(
            utterances, options.test_sentences, f"simulate {options.seed}"
        )
        plans = [
            (snr, first_index, selected[first_index : first_index + UTTERANCES_PER_SCENE])
            for snr in options.snrs
            for first_index in range(0, len(selected), UTTERANCES_PER_SCENE)
        ]
        records = stage.map_items(simulator.simulate_scene, plans, "simulating scenes")
        info |= {"name": f"{info['name']}, simulated noisy corpus", "notes": info["notes"] + notes}
    # A manifest is a flat list, so the arrays with the lengths of the records are dropped.
    arrays = {name: array for name, array in pack_records(records).items() if name in records[0]}
    if "clean" in arrays:
        arrays["response"] = simulator.room.target_response
    audio_paths = collect_audio_paths(deserialise_utterances(arrays["utterances"]))
    stage.save(arrays, info=info | {"noisy_corpus": True}, files=audio_paths)


def _describe_simulation(noise: Path | None, room: Path | None) -> list[str]:
    noise_name, noise_credits = read_description(noise.resolve()) if noise else ("generated", [])
    room_name, room_credits = read_description(room.resolve()) if room else ("generated", [])
    summary = f"The noisy corpus is simulated. Noise: {noise_name}. Room: {room_name}."
    return [summary, *noise_credits, *room_credits]


class _Simulator:
    """Each public method writes one audio file, and returns the manifest's arrays for that file."""

    def __init__(
        self,
        directory: OutputDirectory,
        room: scenes.Room,
        noises: list[Clip],
        rate: int,
        seed: tuple[str, int],
    ) -> None:
        self.directory = directory
        self.room = room
        self.noises = noises
        self.rate = rate
        self.seed = seed

    def reverberate_utterance(self, utterance: Utterance) -> Arrays:
        signal = read_audio(utterance.clip, self.rate)
        reverberant = scenes.convolve_rir(signal, self.room.target_response)
        path = self._write_signal(escape_filename(utterance.name), reverberant, [utterance])
        return {"utterances": serialise_utterances([utterance._replace(clip=Clip(path))])}

    def simulate_background(self, index: int) -> Arrays:
        name = f"noise{index}"
        sample_count = BACKGROUND_RECORDING_SECONDS * self.rate
        rng = make_rng(*self.seed, index)
        signal = scenes.generate_background(sample_count, self.noises, self.room, self.rate, rng)
        clip = Clip(self._write_signal(name, signal, []), 0, BACKGROUND_RECORDING_SECONDS)
        return {"utterances": serialise_utterances([make_noise_utterance(clip, name)])}

    def simulate_scene(self, plan: ScenePlan) -> Arrays:
        snr, first_index, utterances = plan
        if isinstance(snr, str):
            return self._simulate_clean_scene(first_index, utterances)
        condition = format_snr_condition(snr)
        speech_signals = [read_audio(utterance.clip, self.rate) for utterance in utterances]
        rng = make_rng(*self.seed, snr, first_index)
        recording, placements = scenes.generate_scene(
            speech_signals, self.noises, self.room, rng, snr=snr, rate=self.rate
        )
        name = f"{format_condition_filename(condition)}-{first_index}"
        path = self._write_signal(name, recording, utterances)
        noisy_utterances = [
            utterance._replace(clip=Clip(path, start, stop), condition=condition)
            for utterance, (start, stop, _) in zip(utterances, placements, strict=True)
        ]
        segments = {utterance.clip: utterance.clip for utterance in noisy_utterances}
        peak_gain = scenes.compute_peak_gain(recording)
        gains = [peak_gain * placement.gain for placement in placements]
        return {
            "utterances": serialise_utterances(attach_noise_context(noisy_utterances, segments)),
            **serialise_references(utterances, gains),
        }

    def _simulate_clean_scene(self, first_index: int, utterances: list[Utterance]) -> Arrays:
        """Concatenate the reverberant utterances, without noise."""
        signals = [
            scenes.convolve_rir(read_audio(utterance.clip, self.rate), self.room.target_response)
            for utterance in utterances
        ]
        gains = list(map(scenes.compute_peak_gain, signals))
        recording = np.concatenate([gain * x for gain, x in zip(gains, signals, strict=True)])
        path = self._write_signal(f"{CLEAN}-{first_index}", recording, utterances)
        times = (np.cumsum([0, *map(len, signals)]) / self.rate).tolist()
        clean_utterances = [
            utterance._replace(clip=Clip(path, *interval))
            for utterance, interval in zip(utterances, pairwise(times), strict=True)
        ]
        return {
            "utterances": serialise_utterances(clean_utterances),
            **serialise_references(utterances, gains),
        }

    def _write_signal(self, name: str, signal: np.ndarray, sources: list[Utterance]) -> str:
        path = self.directory.root / f"{name}.wav"
        check_not_input(path, collect_audio_paths(sources))
        normalised = signal * scenes.compute_peak_gain(signal)
        write_audio(path, normalised, self.rate, "PCM_16", directory=self.directory)
        return str(path)
