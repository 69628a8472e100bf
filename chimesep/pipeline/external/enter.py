"""enter: score external systems, as rows of every table that their output applies to."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from chimesep.messages import InputError, log, raise_problems, suggest_name
from chimesep.pipeline.external.enhanced import write_enhanced_features
from chimesep.pipeline.results.outcomes import (
    TRUTH_INPUT,
    ScoredOutcomes,
    score_artefact,
    score_speaker_hypotheses,
    score_word_hypotheses,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, LineSeparatedText, ModelInput, Output
lazy from chimesep.corpus.kaldi_tables import format_field, make_utterance_ids
lazy from chimesep.corpus.manifest import list_speakers
lazy from chimesep.corpus.mixing import SOURCE_DIRECTORIES
lazy from chimesep.models.traits import load_artefact_grammar
lazy from chimesep.pipeline.chime.gmm import decode_with_gmms
lazy from chimesep.pipeline.chime.quality import measure_quality
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.pipeline.ssc.bss_eval import evaluate_separation
lazy from chimesep.runner.stage import Stage
lazy from chimesep.runner.systems import parse_system_directories
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.scoring import challenge
lazy from chimesep.scoring.catalogue import list_builtin_systems
lazy from chimesep.scoring.challenge import Hypothesis
lazy from chimesep.scoring.statistics import Row, serialise_outcomes
lazy from chimesep.scoring.tokens import TokenMatcher, is_number
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.files import escape_filename
lazy from chimesep.store.text import read_rows

TRANSCRIPTS_FILE = "text"
SPEAKERS_FILE = "utt2spk"
TUNING_DIRECTORY = "tuning"


@dataclass(frozen=True)
class ExternalSystem:
    """An external system's name, and the kinds of output in its directory."""

    name: str
    directory: Path
    has_enhanced_audio: bool
    has_separated_audio: bool
    transcript_paths: list[Path]
    speaker_paths: list[Path]

    @classmethod
    def from_directory(cls, name: str, directory: Path) -> ExternalSystem:
        """Inspect `directory`. A reserved name, or nothing to score, is an InputError."""
        if name.lower() in list_builtin_systems():
            raise InputError(f"{name} is the name of a built-in system: choose another name")
        if not directory.is_dir():
            raise InputError(f"{directory} is not a directory: give the output directory of {name}")
        subdirectories = {path.name for path in directory.iterdir() if path.is_dir()}
        files = sorted(path for path in directory.glob("[!.]*") if path.is_file())
        system = cls(
            name,
            directory.absolute(),
            has_enhanced_audio=any(subdirectory.endswith("dB") for subdirectory in subdirectories),
            has_separated_audio=bool(subdirectories & set(SOURCE_DIRECTORIES)),
            transcript_paths=[
                path
                for path in files
                if path.name == TRANSCRIPTS_FILE or challenge.is_result_file(path)
            ],
            speaker_paths=[path for path in files if path.name == SPEAKERS_FILE],
        )
        if not (system.has_separated_audio or system.has_chime_output):
            raise InputError(
                f"{directory} contains nothing to score: give a directory with the layout of the "
                f"exported noisy/, with s1/ and s2/, or with a file {TRANSCRIPTS_FILE} or "
                f"{SPEAKERS_FILE}"
            )
        return system

    @property
    def has_chime_output(self) -> bool:
        """Whether the system has output for the first paper's tables."""
        return bool(self.has_enhanced_audio or self.transcript_paths or self.speaker_paths)


@declare_stage(
    "enter",
    TRUTH_INPUT,
    click.Option(
        ["--system", "systems"],
        metavar="NAME=DIR",
        type=LineSeparatedText(),
        multiple=True,
        required=True,
        envvar="CHIMESEP_SYSTEMS",
        callback=lambda _context, _parameter, texts: parse_system_directories(texts),
        help="A system's name, and the directory that holds its output.",
    ),
    ModelInput(
        "gmm",
        "gmm",
        filename="gmm-mc",
        required=False,
        tracked=False,
        help="For enhanced audio: the GMMs, or the models directory.",
    ),
    Input(
        "tuning",
        "features",
        flag="--tuning",
        required=False,
        tracked=False,
        help="Features of the mix-tuning manifest, on which the word penalty is selected.",
    ),
    Input(
        "tuning_gmm",
        "gmm",
        flag="--tuning-model",
        required=False,
        tracked=False,
        help="As for gmm-decode.",
    ),
    output=Output("outcomes", "The outcomes, which score reads."),
    settings=["decode"],
    deferred=True,
)
def score_external_systems(
    stage: Stage,
    truth: Artefact,
    systems: Mapping[str, Path],
    *,
    gmm: Artefact | None,
    tuning: Artefact | None,
    tuning_gmm: Artefact | None,
) -> None:
    """Score the audio, transcripts and speaker labels of external systems.

    TRUTH is the test manifest or the mixtures. Each system's intermediate artefacts are written
    to a directory beside the output. With make, give SYSTEMS="mine=DIR" instead.

    \b
    Example: chimesep enter noisy/test.npz --system mine=enhanced -m models -o systems.npz
    """
    test_set = get_test_set_info(truth)
    stage.context.check_overrides_used(["decode"])
    context = replace(stage.context, override_keys=frozenset())  # only gmm-decode uses them
    external_systems = [ExternalSystem.from_directory(*item) for item in systems.items()]
    row_paths: dict[Row, Path] = {}
    chime_systems = []
    notes = []
    for system in external_systems:
        directory = stage.output.parent / f"{stage.output.stem}-rows" / escape_filename(system.name)
        if truth.kind == "mixtures" and system.has_separated_audio:
            row_paths["separation", system.name] = ratios_path = directory / "ratios.npz"
            evaluate_separation.run_command(
                context, mixtures=truth.path, estimates=system.directory, output=ratios_path
            )
        elif truth.kind == "mixtures" or not system.has_chime_output:
            notes.append(f"{system.name} is left out: its output is for the other paper.")
            log.warning("%s", notes[-1])
        else:
            chime_systems.append(system)
            if system.has_enhanced_audio:
                row_paths["enhancement", system.name] = words_path = directory / "words.npz"
                row_paths["quality", system.name] = quality_path = directory / "quality.npz"
                measure_quality.run_command(  # first, because it rejects another test set's audio
                    context, manifest=truth.path, estimates=system.directory, output=quality_path
                )
                notes += _recognise_enhanced_audio(
                    system,
                    truth,
                    words_path,
                    context,
                    gmm=gmm,
                    tuning=tuning,
                    tuning_gmm=tuning_gmm,
                )

    artefacts = {row: Artefact(path) for row, path in row_paths.items()}
    stage.add_dependencies(
        inputs=artefacts.values(),
        files=[path for s in chime_systems for path in s.transcript_paths + s.speaker_paths],
        # Hashed, because the header must not hold an absolute path.
        systems=hashlib.sha256(ascii(external_systems).encode()).hexdigest(),
        rows=list(row_paths),
        notes=notes,
    )
    if stage.is_current():
        return
    parts = [score_artefact(row, truth, artefact) for row, artefact in artefacts.items()]
    parts += [part for system in chime_systems for part in _score_text_files(system, truth)]
    all_notes = notes + [note for part in parts for note in part.notes]
    outcomes = (outcome for part in parts for outcome in part.outcomes)
    stage.save(serialise_outcomes(outcomes), info={**test_set, "notes": all_notes})


def _recognise_enhanced_audio(
    system: ExternalSystem,
    truth: Artefact,
    words_path: Path,
    context: RunContext,
    *,
    gmm: Artefact | None,
    tuning: Artefact | None,
    tuning_gmm: Artefact | None,
) -> list[str]:
    """Decode the system's audio as for the built-in enhancement, and return the notes on it."""
    if not gmm:
        raise InputError(f"{system.directory} holds enhanced audio: give GMMs for it with -m")
    features_path = words_path.with_name("features.npz")
    write_enhanced_features(truth, system.directory, gmm, features_path, context)
    notes = Artefact(features_path).info["notes"]

    tuning_path = tuning.path if tuning else None
    is_penalty_tuned = (
        context.settings.decode.word_penalty == "auto"
        and not load_artefact_grammar(truth).has_fixed_length
    )
    if tuning and is_penalty_tuned:
        tuning_directory = system.directory / TUNING_DIRECTORY
        if tuning_directory.is_dir():
            tuning_path = words_path.with_name("tuning.npz")
            write_enhanced_features(tuning, tuning_directory, gmm, tuning_path, context)
        else:
            notes.append(
                f"It has the word penalty of gmm-mc, as its directory has no {TUNING_DIRECTORY}/."
            )
    decode_with_gmms.run_command(
        context,
        features=features_path,
        models=gmm.path,
        tuning=tuning_path,
        tuning_gmm=tuning_gmm.path if tuning_gmm else None,
        output=words_path,
    )
    return [f"{system.name}: {note}" for note in notes]


def _score_text_files(system: ExternalSystem, truth: Artefact) -> Iterator[ScoredOutcomes]:
    if system.transcript_paths:
        name = f"{system.name}, own words" if system.has_enhanced_audio else system.name
        hypotheses = _read_transcripts(system.transcript_paths, truth)
        outcomes = score_word_hypotheses(("enhancement", name), truth, hypotheses, system.directory)
        note = f"{name}: The hypotheses are from the system's own recogniser."
        yield ScoredOutcomes(list(outcomes), [note])
    for path in system.speaker_paths:
        hypotheses = _read_speaker_labels(path, truth)
        outcomes = score_speaker_hypotheses(("sid", system.name), truth, hypotheses, path)
        yield ScoredOutcomes(list(outcomes), [])


def _read_transcripts(paths: Sequence[Path], truth: Artefact) -> list[Hypothesis]:
    grammar = load_artefact_grammar(truth)
    hypotheses = []
    for path in paths:
        if path.name == TRANSCRIPTS_FILE:
            hypotheses += challenge.expand_tokens(_read_kaldi_table(path, truth), grammar.words)
        else:
            hypotheses += challenge.read_result_file(path, grammar.words)
    return hypotheses


def _read_speaker_labels(path: Path, truth: Artefact) -> list[Hypothesis]:
    """Read utt2spk. A speaker may be written as export-data writes it, or with spaces.

    An unknown label is an identification error, unless all are unknown or it includes a score.
    """
    speakers = list_speakers(load_utterances(truth))
    matcher = TokenMatcher({s: s for s in speakers} | {format_field(s): s for s in speakers})
    hypotheses: list[Hypothesis] = []
    for name, condition, fields in _read_kaldi_table(path, truth):
        label = " ".join(fields)
        speaker = matcher.find_value(label)
        for number, other_fields in (fields[-1:], fields[:-1]), (fields[:1], fields[1:]):
            if not speaker and matcher.find_value(" ".join(other_fields)) and is_number(*number):
                raise InputError(
                    f"{path}: {name} at {condition} has the label {label!r}: "
                    "give only the speaker, without a score"
                )
        hypotheses.append((name, condition, (speaker or label,)))
    labels = [label for *_, (label,) in hypotheses]
    if labels and set(labels).isdisjoint(speakers):
        raise InputError(
            f"{path} names no speaker of the test set, and its first label is {labels[0]!r}: "
            + suggest_name(labels[0], speakers)
        )
    return hypotheses


def _read_kaldi_table(path: Path, truth: Artefact) -> list[Hypothesis]:
    """Read a table whose keys are the IDs of the exported test/, or have the form `name_m6dB`."""
    ids = make_utterance_ids(load_utterances(truth))
    utterances = {utterance.key: utterance for utterance in ids}
    utterances |= {key: utterance for utterance, key in ids.items()}
    rows = list(read_rows(path))
    problems = [
        f"{location}: {key} is not a test utterance: use the keys of the exported test/wav.scp"
        for location, (key, *_) in rows
        if key not in utterances
    ]
    raise_problems(problems, path)
    return [
        (utterances[key].name, utterances[key].condition, tuple(fields))
        for _, (key, *fields) in rows
    ]
