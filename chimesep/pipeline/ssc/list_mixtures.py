"""list-mixtures: use a directory of existing mixtures as the test set."""

from pathlib import Path

import click

from chimesep.messages import InputError, raise_problems, suggest_name
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import DIRECTORY, SPLIT_OPTION, Input, Output
lazy from chimesep.corpus import kaldi_tables
lazy from chimesep.corpus.manifest import NO_GROUP, Utterance, make_natural_sort_key
lazy from chimesep.corpus.mixing import (
    MIX_DIRECTORY,
    MIXTURE_CONDITIONS,
    SOURCE_DIRECTORIES,
    TALKERS_FILE,
    Mixture,
    serialise_mixtures,
)
lazy from chimesep.corpus.readers import read_description
lazy from chimesep.models.traits import RATE
lazy from chimesep.pipeline.inputs import load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring.correspondence import compute_correlation, find_source_lag
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.audio import Clip, read_audio_format
lazy from chimesep.store.files import is_audio, list_files
lazy from chimesep.store.text import read_rows

DURATION_TOLERANCE_SECONDS = 0.001  # by which a source may be longer than its mixture
MAX_SOURCE_CORRELATION = 0.99

type AudioIndex = dict[str, dict[str, Path]]  # by subdirectory (mix, s1, s2), then by mixture name


@declare_stage(
    "list-mixtures",
    Input("manifest", "manifest"),
    click.Argument(["directory"], type=DIRECTORY),
    SPLIT_OPTION,
    output=Output("mixtures"),
    deferred=True,
)
def list_mixtures(stage: Stage, manifest: Artefact, directory: Path, split: str) -> None:
    """Use a directory of existing mixtures as the test set.

    MANIFEST is the training speech, which must include every speaker of the mixtures, unless
    its speakers are clustered. DIRECTORY holds mix/, s1/, s2/ and talkers.txt. Each line of that
    file has a mixture's name and its two speakers, in either order.

    \b
    Example: chimesep list-mixtures corpus/train.npz ~/mixtures -o mixtures.npz
    """
    directory = directory.resolve()
    audio_index = _index_audio_files(directory)
    name, notes = read_description(directory)
    audio_paths = [path for paths in audio_index.values() for path in paths.values()]
    stage.add_dependencies(
        files=[directory / TALKERS_FILE, *audio_paths], description=[name, *notes]
    )
    if stage.is_current():
        return
    mixtures = _read_mixtures(directory, audio_index, load_utterances(manifest))
    rate = manifest.traits[RATE]
    problems = [problem for mixture in mixtures for problem in _list_source_problems(mixture, rate)]
    raise_problems(problems, directory)
    mixtures.sort(key=lambda mixture: list(MIXTURE_CONDITIONS).index(mixture.condition))
    notes.append("The mixtures were made elsewhere, and not checked against the training speech.")
    notes.append("Every separation is matched to the sources by the best permutation.")
    stage.save(serialise_mixtures(mixtures), info={"set": split, "name": name, "notes": notes})


def _index_audio_files(directory: Path) -> AudioIndex:
    subdirectories = (MIX_DIRECTORY, *SOURCE_DIRECTORIES)
    missing = [name for name in (*subdirectories, TALKERS_FILE) if not (directory / name).exists()]
    if missing:
        raise InputError(
            f"{directory} lacks {' and '.join(missing)}: give a directory with mix/, s1/, s2/, and "
            f"{TALKERS_FILE}, whose lines are a mixture's name and its two speakers"
        )
    return {
        subdirectory: {
            kaldi_tables.format_field(path.stem): path
            for path in list_files(directory / subdirectory)
            if is_audio(path)
        }
        for subdirectory in subdirectories
    }


def _read_mixtures(
    directory: Path, audio_index: AudioIndex, training_utterances: list[Utterance]
) -> list[Mixture]:
    """Return the mixtures that TALKERS_FILE lists. Raise one InputError for all its problems."""
    speaker_examples = {
        kaldi_tables.format_field(utterance.speaker): utterance for utterance in training_utterances
    }
    mixture_paths = audio_index[MIX_DIRECTORY]
    mixtures = []
    listed_stems = set()
    problems = []
    for location, (name, *speakers) in read_rows(directory / TALKERS_FILE):
        stem = name if name in mixture_paths else name.removesuffix(".wav")
        try:
            if stem in listed_stems:
                raise InputError(f"{stem} is listed twice: keep one line")
            examples = _get_speaker_examples(speakers, speaker_examples)
            mixtures.append(_make_mixture(stem, examples, audio_index))
        except InputError as error:
            problems.append(f"{location}: {error}")
        listed_stems.add(stem)
    problems += [
        f"{path} is not in {TALKERS_FILE}: add a line with its speakers"
        for stem, path in mixture_paths.items()
        if stem not in listed_stems
    ]
    if not problems and not mixtures:
        problems.append(f"{TALKERS_FILE} lists nothing: add a line for each mixture")
    raise_problems(problems, directory)
    return mixtures


def _get_speaker_examples(speakers: list[str], examples: dict[str, Utterance]) -> list[Utterance]:
    """Return a training utterance of each speaker, which supplies the name and the gender."""
    if len(speakers) != 2:
        raise InputError("write a mixture's name and its two speakers, separated by spaces")
    if (example := next(iter(examples.values()))).group:
        unseen = example._replace(gender="")
        return [examples.get(name, unseen._replace(speaker=name)) for name in speakers]
    for speaker in speakers:
        if speaker not in examples:
            raise InputError(
                f"{speaker} is not among the trained speakers, whose number is limited by "
                f"corpus.separation_speakers: {suggest_name(speaker, examples)}"
            )
    return [examples[speaker] for speaker in speakers]


def _make_mixture(stem: str, examples: list[Utterance], audio_index: AudioIndex) -> Mixture:
    if missing := [f"{name}/" for name, paths in audio_index.items() if stem not in paths]:
        raise InputError(f"{stem} is missing from {' and '.join(missing)}: add it")
    mixture_path = audio_index[MIX_DIRECTORY][stem]
    max_seconds = read_audio_format(mixture_path).seconds + DURATION_TOLERANCE_SECONDS
    sources = []
    for subdirectory, example in zip(SOURCE_DIRECTORIES, examples, strict=True):
        path = audio_index[subdirectory][stem]
        if read_audio_format(path).seconds > max_seconds:
            raise InputError(f"{path} is longer than its mixture: give the source as it was mixed")
        name = f"{subdirectory}/{stem}"
        source = Utterance(name, example.speaker, (), Clip(str(path)), gender=example.gender)
        sources.append(source._replace(group=NO_GROUP) if example.group else source)
    # Sorted, so that the separators get the same input for either order of the speakers.
    first, second = sorted(sources, key=lambda u: (make_natural_sort_key(u.speaker), u.speaker))
    condition = next(
        name for name, (matches, _) in MIXTURE_CONDITIONS.items() if matches(first, second)
    )
    return Mixture(first, second, condition, recording=str(mixture_path))


def _list_source_problems(mixture: Mixture, rate: int) -> list[str]:
    """Return a message for each source that is absent from the mixture, or not aligned with it."""
    signal = mixture.read_signal(rate)[:, 0]
    sources = mixture.read_sources(rate).T
    if abs(compute_correlation(*sources)) > MAX_SOURCE_CORRELATION:
        return [f"{mixture.first.clip} is a copy of {mixture.second.clip}: give both sources"]
    problems = []
    for index, utterance in enumerate((mixture.first, mixture.second)):
        lag = find_source_lag(sources[index], sources[1 - index], signal, rate)
        if lag is None:
            problems.append(
                f"{utterance.clip} is not in its mixture: give the source that was mixed"
            )
        elif lag:
            direction = "ahead of" if lag > 0 else "behind"
            problems.append(
                f"{utterance.clip} is {1000 * abs(lag):.1f} ms {direction} its mixture: "
                "give the source with the mixture's timing"
            )
    return problems
