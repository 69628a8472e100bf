"""export-data: the test audio, its references and the training data, for other toolkits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

lazy import numpy as np

from chimesep.messages import InputError, log
from chimesep.pipeline.results.outcomes import TRUTH_INPUT
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Arguments, Input, Output
lazy from chimesep.corpus.kaldi_tables import format_field, format_tables
lazy from chimesep.corpus.manifest import Utterance
lazy from chimesep.corpus.mixing import (
    MIX_DIRECTORY,
    SOURCE_DIRECTORIES,
    TALKERS_FILE,
    Mixture,
    collect_artefact_audio_paths,
    load_mixtures,
)
lazy from chimesep.corpus.references import NO_REFERENCES_MESSAGE, References
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.chime.enhance import get_utterance_audio_path
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import Clip, read_audio
lazy from chimesep.store.encoder import OutputFormat, write_blocks
lazy from chimesep.store.files import escape_filename
lazy from chimesep.store.output import OutputDirectory

INT16_SCALE = 2**15


def _locate_artefact(arguments: Arguments) -> Path:
    return arguments["output"] / f".{arguments['truth'].kind}.npz"


@declare_stage(
    "export-data",
    TRUTH_INPUT,
    Input("manifests", "manifest", required=False, count=-1),
    output=Output("export", "The directory to write.", _locate_artefact),
    deferred=True,
)
def export_data(stage: Stage, truth: Artefact, manifests: Sequence[Artefact], output: Path) -> None:
    """Write the test and training data for an external system.

    TRUTH is the test manifest or the mixtures. MANIFESTS are of the training speech, the
    background noise and the tuning speech. With make, give EXPORT=DIR instead.

    \b
    Example: chimesep export-data noisy/test.npz noisy/train.npz -o exported
    """
    get_test_set_info(truth)  # rejects a training manifest
    directory = OutputDirectory(output)
    root = output.absolute()
    input_paths = References.from_artefact(truth).paths
    for artefact in truth, *manifests:
        input_paths |= collect_artefact_audio_paths(artefact)
    # The cache must not hold hard links to files that users may edit.
    stage.context = replace(stage.context, versions=None)
    stage.add_dependencies(files=input_paths, directory=str(root))  # wav.scp has absolute paths
    if stage.is_current():
        return

    rate = truth.traits[RATE]
    plan = _ExportPlan(root, rate)
    plan.add_artefacts(truth, manifests)
    resolved_inputs = {Path(path).resolve() for path in input_paths}
    if overlap := resolved_inputs & {path.resolve() for path in plan.audio}:
        raise InputError(f"{min(overlap)} is also an input: export to another directory")
    source = truth.kind  # the exports of both papers may be in one directory

    def write_signal(path: Path) -> None:
        signal = plan.audio[path]()
        encoding = "PCM_16" if _is_16_bit(signal) else "FLOAT"
        output_format = OutputFormat(rate, len(signal), signal.shape[1], encoding)
        write_blocks(path, [signal], output_format, directory=directory, source=source)

    paths = [*plan.audio, *plan.texts]
    directory.check_paths_replaceable(paths, source)
    list(stage.context.local.parallel_map(write_signal, list(plan.audio), "exporting"))
    directory.write_contents(plan.texts, source)
    directory.remove_stale_files(source, paths)
    stage.save({}, files=paths, main_file=root)


class _ExportPlan:
    """The files to write. Each signal is a function, so that it is in memory only briefly."""

    def __init__(self, root: Path, rate: int) -> None:
        self._root = root
        self._rate = rate
        self.audio: dict[Path, Callable[[], np.ndarray]] = {}
        self.texts: dict[Path, str] = {}

    def add_artefacts(self, truth: Artefact, manifests: Sequence[Artefact]) -> None:
        if truth.kind == "mixtures":
            self._add_mixtures(load_mixtures(truth))
        else:
            self._add_test_set(load_utterances(truth), References.from_artefact(truth))
        for manifest in manifests:
            utterances = load_utterances(manifest)
            match manifest.info["set"]:
                case "train":
                    name = "mix-train" if truth.kind == "mixtures" else "train"
                    self._add_training_set(name, utterances)
                case "background":
                    for index, recording in enumerate(utterances):
                        self._add_16_bit_audio(self._root / f"noise/{index}.wav", recording.clip)
                case "tuning":
                    self._add_noisy_audio("tuning", utterances)
                case _:
                    raise InputError(f"{manifest.path} is a second test set: export one at a time")

    def _add_test_set(self, utterances: list[Utterance], references: References) -> None:
        paths = self._add_noisy_audio("noisy", utterances)
        # noisy/ is lossless, so resampled audio is floating point there. Kaldi needs a 16-bit copy.
        if not all(_is_16_bit(self.audio[path]()) for path in paths.values()):
            for utterance in utterances:
                paths[utterance] = get_utterance_audio_path(self._root / "test/wav", utterance)
                self._add_16_bit_audio(paths[utterance], utterance.clip)
        self._add_kaldi_tables("test", paths)
        if not references.sources:
            log.warning("clean/ is left out: %s", NO_REFERENCES_MESSAGE)
        for utterance in references.sources:
            path = get_utterance_audio_path(self._root / "clean", utterance)
            self.audio[path] = partial(references.read_signal, utterance, self._rate)

    def _add_noisy_audio(self, name: str, utterances: list[Utterance]) -> dict[Utterance, Path]:
        paths = {u: get_utterance_audio_path(self._root / name, u) for u in utterances}
        for utterance, path in paths.items():
            self.audio[path] = partial(read_audio, utterance.clip, self._rate)
        return paths

    def _add_training_set(self, name: str, utterances: list[Utterance]) -> None:
        paths = {u: self._root / name / f"wav/{escape_filename(u.name)}.wav" for u in utterances}
        for utterance, path in paths.items():
            self._add_16_bit_audio(path, utterance.clip)
        self._add_kaldi_tables(name, paths)

    def _add_mixtures(self, mixtures: list[Mixture]) -> None:
        if len({mixture.stem for mixture in mixtures}) < len(mixtures):
            raise InputError(
                "mixtures at several target-to-masker ratios have the same file names: "
                "export mixtures at one ratio"
            )
        lines = []
        for mixture in mixtures:
            filename = f"{mixture.stem}.wav"
            mixture_path = self._root / MIX_DIRECTORY / filename
            self.audio[mixture_path] = partial(mixture.read_signal, self._rate)
            for column, name in enumerate(SOURCE_DIRECTORIES):
                source_path = self._root / name / filename
                self.audio[source_path] = partial(_read_source, mixture, column, self._rate)
            lines.append(" ".join(map(format_field, (mixture.stem, *mixture.speakers))) + "\n")
        self.texts[self._root / TALKERS_FILE] = "".join(lines)

    def _add_16_bit_audio(self, path: Path, clip: Clip) -> None:
        self.audio[path] = partial(_read_16_bit_audio, clip, self._rate)

    def _add_kaldi_tables(self, name: str, paths: dict[Utterance, Path]) -> None:
        for filename, text in format_tables(paths).items():
            self.texts[self._root / name / filename] = text


def _read_source(mixture: Mixture, column: int, rate: int) -> np.ndarray:
    return mixture.read_sources(rate)[:, [column]]


def _read_16_bit_audio(clip: Clip, rate: int) -> np.ndarray:
    """Quantise to 16 bits, the only encoding that Kaldi reads. A peak above 1 is scaled to 1."""
    signal = read_audio(clip, rate)
    integers = np.rint(signal * (INT16_SCALE / max(np.abs(signal).max(), 1)))
    return np.clip(integers, -INT16_SCALE, INT16_SCALE - 1) / INT16_SCALE


def _is_16_bit(signal: np.ndarray) -> bool:
    scaled = signal * INT16_SCALE
    return np.array_equal(scaled, np.clip(np.rint(scaled), -INT16_SCALE, INT16_SCALE - 1))
