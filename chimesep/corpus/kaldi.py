"""The reader for one Kaldi data directory, or for several that are named train, dev and test."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from chimesep.corpus import grid
from chimesep.corpus.manifest import CLEAN, Corpus, Utterance, format_snr_condition
from chimesep.messages import InputError, log
from chimesep.store.audio import Clip, read_audio_format
from chimesep.store.files import expand_path
from chimesep.store.text import read_rows

SET_NAMES = {"train": "train", "dev": "devel", "devel": "devel", "test": "test"}  # by directory
MAX_OVERSHOOT_SECONDS = 0.5  # of a segment beyond the end of its recording, as in Kaldi

_SNR_PATTERN = re.compile(r"(?:snr)?(?:([m-])|[p+])?(\d+)dB", re.IGNORECASE)
_GRID_NAME_PATTERN = re.compile(r"(s(\d+))_([^_]+)(?:_.*)?", re.IGNORECASE)


class _TableEntry(NamedTuple):
    location: str  # the file and the line number, for messages
    value: str


type _Table = dict[str, _TableEntry]
type _ClipTable = dict[str, Clip | None]  # None for an invalid entry, which is already reported


def matches_layout(files: list[Path]) -> bool:
    """Return whether any file is named wav.scp."""
    return any(path.name == "wav.scp" for path in files)


def read_corpus(root: Path, files: list[Path]) -> Corpus:
    """Read a set from each directory: wav.scp, text, utt2spk, and any segments and spk2gender."""
    corpus = Corpus()
    directories = [path.parent for path in files if path.name == "wav.scp"]
    set_directories = _select_set_directories(root, directories)
    _check_ignored_directories(root, files, set_directories)
    for set_name, directory in set_directories.items():
        utterances = _read_data_directory(directory, corpus.problems)
        utterances = _infer_speakers(utterances, directory, has_test_set="test" in set_directories)
        corpus.sets[set_name] = _infer_conditions(utterances, directory, set_name)
    return corpus


def read_genders(path: Path) -> dict[str, str]:
    """Return "f" or "m" for each speaker in a spk2gender file, or nothing if it does not exist."""
    genders: dict[str, str] = {}
    for location, (speaker, *fields) in read_rows(path) if path.exists() else []:
        gender = " ".join(fields).lower()
        if gender not in ("f", "m", "female", "male"):
            raise InputError(f"{location}: the gender must be f or m, got {gender!r}")
        if genders.setdefault(speaker, gender[0]) != gender[0]:
            raise InputError(f"{location}: {speaker} is listed with two genders: keep only one")
    return genders


def _get_set_name(directory: Path) -> str | None:
    return SET_NAMES.get(directory.name.lower())


def _select_set_directories(root: Path, directories: list[Path]) -> dict[str, Path]:
    """Return the directory of each set. A split in subdirectories overrides the root's tables."""
    if len(directories) == 1:
        return {"train": directories[0]}
    subdirectories = directories
    if root in directories:
        subdirectories = [directory for directory in directories if directory.parent == root]
    set_directories = list(filter(_get_set_name, subdirectories))
    by_set_name = {SET_NAMES[directory.name.lower()]: directory for directory in set_directories}
    is_ambiguous = len(by_set_name) < len(set_directories)
    if root in directories and not is_ambiguous:
        if subdirectories == [by_set_name.get("train")]:
            return {"train": root}  # a subset alone is not a split
        by_set_name.setdefault("train", root)
    if "train" not in by_set_name or is_ambiguous:
        raise InputError(
            f"{root} contains {len(directories)} Kaldi data directories: give one of them, or a "
            "parent directory with exactly one train, one test and optionally one dev"
        )
    return by_set_name


def _check_ignored_directories(root: Path, files: list[Path], selected: dict[str, Path]) -> None:
    """Log the data directories that are not read. Raise InputError if one may be a needed set."""
    train = selected["train"]
    parent = root if train == root else train.parent
    directories = {path.parent for path in files if path.name in ("wav.scp", "utt2spk")}
    for directory in sorted(directories - set(selected.values())):
        if parent not in (directory, directory.parent):
            continue
        if not (directory / "wav.scp").exists():
            if directory != parent and _get_set_name(directory):
                raise InputError(f"{directory} has utt2spk, but no wav.scp: add or link one")
        elif root in (directory, train) or directory == parent or "test" in selected:
            log.info("%s is ignored: the sets are %s", directory, _format_sets(selected))
        else:
            raise InputError(
                f"{root} contains {directory.name}, but no directory named test: rename or "
                f"link the test set, or give {train} to hold out a test set"
            )


def _format_sets(directories: dict[str, Path]) -> str:
    return ", ".join(f"{name} in {directory}" for name, directory in directories.items())


def _read_data_directory(directory: Path, problems: list[str]) -> list[Utterance]:
    clips = _parse_recordings(_read_table(directory / "wav.scp", problems), directory, problems)
    if (directory / "segments").exists():
        clips = _parse_segments(_read_table(directory / "segments", problems), clips, problems)
    transcripts = _read_table(directory / "text", problems)
    speakers = _read_table(directory / "utt2spk", problems)
    genders = read_genders(directory / "spk2gender")

    utterances = []
    tables: dict[str, dict] = {
        "segments or wav.scp": clips,
        "text": transcripts,
        "utt2spk": speakers,
    }
    for name in sorted({*clips, *transcripts, *speakers}):
        if missing := [filename for filename, table in tables.items() if name not in table]:
            problems.append(f"{directory}: {name} is missing from {' and '.join(missing)}: add it")
        elif clip := clips[name]:
            speaker = speakers[name].value
            words = tuple(transcripts[name].value.split())
            gender = genders.get(speaker, "")
            utterances.append(Utterance(name, speaker, words, clip, gender=gender))
    return utterances


def _infer_speakers(
    utterances: list[Utterance], directory: Path, *, has_test_set: bool
) -> list[Utterance]:
    """Take the speakers from GRID utterance names, if utt2spk maps each utterance to itself.

    Speaker-independent Kaldi recipes write such a mapping. With other names, it is kept.
    """
    if any(utterance.speaker != utterance.name for utterance in utterances):
        return utterances
    labelled = []
    for utterance in utterances:
        match = _GRID_NAME_PATTERN.fullmatch(utterance.name)
        if not match or not grid.parse_sentence_code(match[3]):
            if has_test_set:
                return utterances
            raise InputError(
                f"{directory / 'utt2spk'} maps each utterance to itself, so no speaker can be held "
                "out: list the speaker of each utterance, or give a test set"
            )
        labelled.append(utterance._replace(speaker=match[1], gender=grid.get_gender(int(match[2]))))
    return labelled


def _infer_conditions(
    utterances: list[Utterance], directory: Path, set_name: str
) -> list[Utterance]:
    """Label noisy utterances with their SNR, so that noise is not added to them a second time."""
    noisy = [u for u in map(_infer_condition, utterances) if u.condition != CLEAN]
    ambiguous = [u for u in utterances if re.search(r"\d_?dB", u.name)]
    if not noisy and 2 * len(ambiguous) > len(utterances):
        raise InputError(
            f"{directory} seems to be noisy, but the SNR in names such as {ambiguous[0].name} is "
            "unclear: use a suffix such as _6dB or _m6dB, or remove dB if the speech is clean"
        )
    if noisy and set_name == "train":
        raise InputError(
            f"{directory} contains noisy speech, such as {noisy[0].label}, but training needs "
            "clean speech: give a directory with clean speech in train and noisy speech in test"
        )
    if 0 < len(noisy) < len(utterances):
        ignored_count = len(utterances) - len(noisy)
        log.info("%s: %d utterances without an SNR are not used", directory, ignored_count)
    return noisy or utterances


def _infer_condition(utterance: Utterance) -> Utterance:
    """Take the SNR from the name's suffix, as in s01_bbal8p_m6dB, or from the audio's directory."""
    name, _, suffix = utterance.name.rpartition("_")
    match = _SNR_PATTERN.fullmatch(suffix) if name else None
    if not match:
        name = utterance.name
        match = _SNR_PATTERN.fullmatch(Path(utterance.clip.path).parent.name)
    if not match:
        return utterance
    snr = -int(match[2]) if match[1] else int(match[2])
    return utterance._replace(name=name, condition=format_snr_condition(snr))


def _read_table(path: Path, problems: list[str]) -> _Table:
    table: _Table = {}
    for location, (key, *values) in read_rows(path, maxsplit=1):
        if key in table:
            problems.append(f"{location}: {key} is listed twice: keep only one")
        elif not values:
            problems.append(f"{location}: {key} has no value: complete or remove the line")
        else:
            table[key] = _TableEntry(location, values[0])
    return table


def _parse_recordings(table: _Table, directory: Path, problems: list[str]) -> _ClipTable:
    paths = {}
    for name, (location, value) in table.items():
        if value.endswith("|"):
            problems.append(
                f"{location}: commands are not run: convert the audio, and give its path"
            )
        else:
            paths[name] = expand_path(value.strip("\"'"))
    base_directory = _find_base_directory(directory, paths.values())
    return {
        name: Clip(str(base_directory / paths[name])) if name in paths else None for name in table
    }


def _find_base_directory(directory: Path, paths: Iterable[Path]) -> Path:
    """Return the nearest of `directory` and its ancestors in which any relative path exists.

    Kaldi resolves relative paths in the recipe's directory, an ancestor of the data directory. With
    one base for all paths, a missing file is not replaced by another file of the same name.
    """
    relative_paths = [path for path in paths if not path.is_absolute()]
    for base_directory in directory, *directory.parents:
        if any((base_directory / path).exists(follow_symlinks=False) for path in relative_paths):
            if base_directory != directory:
                log.info("the paths in %s/wav.scp are relative to %s", directory, base_directory)
            return base_directory
    return directory


def _parse_segments(table: _Table, recordings: _ClipTable, problems: list[str]) -> _ClipTable:
    clips: _ClipTable = dict.fromkeys(table)
    read_cached_format = cache(read_audio_format)
    for name, (location, value) in table.items():
        recording_id, *fields = value.split()
        try:
            start, stop = map(float, fields[:2])
        except ValueError:
            start = stop = math.nan
        # An end time of -1 is the end of the recording.
        has_valid_times = 0 <= start < stop < math.inf or (0 <= start < math.inf and stop == -1)
        if not has_valid_times or fields[3:] or not all(map(str.isdecimal, fields[2:])):
            problems.append(
                f"{location}: expected the utterance, the recording, the start and end in "
                "seconds, and optionally a channel index from 0"
            )
        elif recording_id not in recordings:
            problems.append(f"{location}: wav.scp has no recording {recording_id}: add it")
        elif recording := recordings[recording_id]:
            with suppress(InputError):  # `inspect_audio` reports an unreadable recording
                duration = read_cached_format(recording.path).seconds
                if start < duration < stop <= duration + MAX_OVERSHOOT_SECONDS:
                    stop = duration
            channel = int(fields[2]) if fields[2:] else None
            clips[name] = Clip(recording.path, start, None if stop == -1 else stop, channel)
    return clips
