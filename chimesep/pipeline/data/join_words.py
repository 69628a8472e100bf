"""join-digits, join-commands and join-recordings: concatenating isolated words into a corpus."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
lazy import numpy as np
lazy import yaml

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import DIRECTORY, Arguments, Output
lazy from chimesep.corpus import fsdd, speech_commands
lazy from chimesep.corpus.isolated import MARGIN_FRAMES, WordString, WordStringPlan, trim_silence
lazy from chimesep.dsp.levels import average_channels
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.audio import Clip, read_audio, write_audio
lazy from chimesep.store.files import escape_filename, list_files
lazy from chimesep.store.output import OutputDirectory


def _locate_artefact(arguments: Arguments) -> Path:
    return arguments["output"] / ".joined.npz"


@declare_stage(
    "join-digits",
    click.Argument(["directory"], type=DIRECTORY),
    output=Output(
        "word-strings",
        "The directory for the Kaldi data directories train and test.",
        _locate_artefact,
    ),
    deferred=True,
)
def join_digits(stage: Stage, directory: Path, output: Path) -> None:
    """Concatenate FSDD's digits into strings.

    \b
    Example: chimesep join-digits ~/free-spoken-digit-dataset -o digits
    """
    _write_kaldi_corpus(stage, fsdd.plan_word_strings(directory), output)


@declare_stage(
    "join-commands",
    click.Argument(["directory"], type=DIRECTORY),
    output=Output(
        "word-strings",
        "The directory for the grammar and the Kaldi data directories train and test.",
        _locate_artefact,
    ),
    deferred=True,
)
def join_commands(stage: Stage, directory: Path, output: Path) -> None:
    """Concatenate isolated commands into strings.

    DIRECTORY contains WORD/SPEAKER_nohash_N.wav or WORD/SPEAKER_NO_N.wav, where N is the
    repetition number. If it has a grammar of slots, each string has one word from each slot.
    testing_list.txt and validation_list.txt give the split, if they exist.

    \b
    Example: chimesep join-commands ~/speech_commands -o strings
    """
    _write_kaldi_corpus(stage, speech_commands.plan_word_strings(directory), output)


@declare_stage(
    "join-recordings",
    click.Argument(["directory"], type=DIRECTORY),
    output=Output(
        "word-strings", "The directory, with a subdirectory for each speaker.", _locate_artefact
    ),
    deferred=True,
)
def join_recordings(stage: Stage, directory: Path, output: Path) -> None:
    """Concatenate isolated commands into long recordings.

    DIRECTORY is as for join-commands. Each recording has all the words of one speaker and one
    repetition number, in a random order. The output is an input for pick-voices.

    \b
    Example: chimesep join-recordings ~/speech_commands -o recordings
    """
    plan = speech_commands.plan_long_recordings(directory)
    audio_paths = [
        output / escape_filename(string.speaker) / f"{string.name}.wav" for string in plan.strings
    ]
    texts = _format_documents(plan, output)
    for speaker in sorted({string.speaker for string in plan.strings} & set(plan.genders)):
        texts[output / "spk2gender"] += f"{escape_filename(speaker)} {plan.genders[speaker]}\n"
    _write_corpus(stage, plan, output, audio_paths, texts, stale_globs=["spk2gender", "*/*.wav"])


def _write_kaldi_corpus(stage: Stage, plan: WordStringPlan, root: Path) -> None:
    audio_paths = [root / string.set_name / _format_audio_path(string) for string in plan.strings]
    texts = _format_kaldi_files(plan, root)
    _write_corpus(
        stage,
        plan,
        root,
        audio_paths,
        texts,
        stale_globs=["*/spk2gender", "*/wav.scp", "*/text", "*/utt2spk"],
    )


def _write_corpus(
    stage: Stage,
    plan: WordStringPlan,
    root: Path,
    audio_paths: Sequence[Path],
    texts: dict[Path, str],
    *,
    stale_globs: Sequence[str],
) -> None:
    """Write each string to its audio path. Delete earlier outputs that match `stale_globs`."""
    in_cache = stage.context.is_make_run
    # Even --force does not replace an edited file, which may be a corrected grammar or transcript.
    directory = OutputDirectory(root, tracked=not in_cache)
    recordings = [path for string in plan.strings for path in string.recordings]
    stage.add_dependencies(files=recordings, genders=plan.genders, documents=plan.documents)
    if stage.is_current():
        return
    # `prepare` would read unrelated files in `root` as a part of the corpus.
    if not in_cache and root.exists() and list_files(root) and not directory.list_generated_files():
        raise InputError(f"{root} contains other files: give an empty or a new directory to -o")
    output_paths = [*audio_paths, *texts]
    directory.check_paths_replaceable(output_paths)

    def write_string(index: int) -> None:
        signal = _concatenate_words(plan.strings[index], plan)
        write_audio(audio_paths[index], signal[:, None], plan.rate, directory=directory)

    list(stage.make_local_map("joining words")(write_string, range(len(plan.strings))))
    directory.write_contents(texts)
    for path in {path for glob in stale_globs for path in root.glob(glob)}.difference(output_paths):
        if in_cache or directory.is_generated(path):
            path.unlink()
    stage.save({}, files=output_paths)


def _concatenate_words(string: WordString, plan: WordStringPlan) -> np.ndarray:
    words = [average_channels(read_audio(Clip(str(path)), plan.rate)) for path in string.recordings]
    if plan.needs_trimming:
        margins = string.margins or [MARGIN_FRAMES] * len(words)
        words = [
            trim_silence(word, plan.rate, margin)
            for word, margin in zip(words, margins, strict=True)
        ]
    return np.concatenate(words)


def _format_audio_path(string: WordString) -> str:
    """Return the path relative to the string's Kaldi data directory."""
    return f"audio/{escape_filename(string.name)}.wav"


def _format_documents(plan: WordStringPlan, root: Path) -> dict[Path, str]:
    texts: dict[Path, str] = defaultdict(str)
    for filename, document in plan.documents.items():
        texts[root / filename] = yaml.safe_dump(document, allow_unicode=True, sort_keys=False)
    return texts


def _format_kaldi_files(plan: WordStringPlan, root: Path) -> dict[Path, str]:
    texts = _format_documents(plan, root)
    for string in plan.strings:
        set_directory = root / string.set_name
        texts[set_directory / "wav.scp"] += f"{string.name} {_format_audio_path(string)}\n"
        texts[set_directory / "text"] += f"{string.name} {' '.join(string.words)}\n"
        texts[set_directory / "utt2spk"] += f"{string.name} {string.speaker}\n"
    for set_name, speaker in sorted({(string.set_name, string.speaker) for string in plan.strings}):
        if speaker in plan.genders:
            texts[root / set_name / "spk2gender"] += f"{speaker} {plan.genders[speaker]}\n"
    return texts
