"""Word times as CTM or Praat TextGrids, and speaker turns as RTTM."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from praatio import textgrid

from chimesep.messages import InputError, log
from chimesep.store.files import MAX_ESCAPED_LENGTH, escape_filename
from chimesep.store.output import check_output_path, write_content


class Word(NamedTuple):
    """A word, with its start and end in seconds."""

    start: float
    end: float
    word: str


class Turn(NamedTuple):
    """A speaker turn, with its start and end in seconds."""

    start: float
    end: float
    speaker: str


class Transcript(NamedTuple):
    """The words of one recording, with its name and duration."""

    name: str
    seconds: float
    words: list[Word]


def make_timed_words(
    rows: np.ndarray, vocabulary: Sequence[str], hop_seconds: float, seconds: float
) -> list[Word]:
    """Convert rows of (word index, start frame, stop frame) to words within [0, seconds].

    The boundary between two frames is half a hop from their centres.
    """
    times = np.clip((rows[:, 1:] - 0.5) * hop_seconds, 0, seconds).round(3).tolist()
    pairs = zip(rows[:, 0], times, strict=True)
    return [Word(start, end, vocabulary[index]) for index, (start, end) in pairs]


def format_ctm(transcripts: Sequence[Transcript]) -> str:
    """Return a CTM line for each word, sorted by the bytes of the recording ID, then by time."""
    ids = _assign_ids(transcript.name for transcript in transcripts)
    rows = [(ids[name], word) for name, _, words in transcripts for word in words]
    rows.sort(key=lambda row: (os.fsencode(row[0]), row[1].start))
    return "".join(
        f"{recording_id} 1 {start:.3f} {end - start:.3f} {word}\n"
        for recording_id, (start, end, word) in rows
    )


def format_rttm(turns_by_recording: Mapping[str, Sequence[Turn]]) -> str:
    """Return an RTTM line for each turn."""
    recording_ids = _assign_ids(turns_by_recording)
    speaker_ids = _assign_ids(
        speaker for turns in turns_by_recording.values() for _, _, speaker in turns
    )
    return "".join(
        f"SPEAKER {recording_ids[name]} 1 {start:.3f} {end - start:.3f} <NA> <NA> "
        f"{speaker_ids[speaker]} <NA> <NA>\n"
        for name, turns in turns_by_recording.items()
        for start, end, speaker in turns
    )


def format_textgrid(transcript: Transcript) -> bytes:
    """Return a TextGrid in Praat's long format, with the one tier "words"."""
    grid = textgrid.Textgrid(0, transcript.seconds)
    intervals = [(start, end, word) for start, end, word in transcript.words if start < end]
    grid.addTier(textgrid.IntervalTier("words", intervals, 0, transcript.seconds))
    with tempfile.NamedTemporaryFile() as file:  # praatio can only save to a path
        grid.save(file.name, "long_textgrid", includeBlankSpaces=True)
        return Path(file.name).read_bytes()


def write_transcripts(transcripts: Sequence[Transcript], path: Path) -> None:
    """Write a .ctm file, or a .TextGrid file if there is only one transcript."""
    is_ctm = path.suffix.lower() == ".ctm"
    write_content(path, format_ctm(transcripts) if is_ctm else format_textgrid(transcripts[0]))


def is_textgrid_directory(output: Path, transcript_count: int) -> bool:
    """Return whether `output` names a directory. Raise InputError if it names no valid file."""
    suffix = output.suffix.lower()
    if suffix == ".ctm" or (suffix == ".textgrid" and transcript_count == 1):
        check_output_path(output)
        return False
    if suffix and not output.is_dir():
        raise InputError(
            f"{output} must be a .ctm file, a directory, or a .TextGrid for one utterance"
        )
    return True


def escape_separators(name: str) -> str:
    """Return a file name that keeps `name` readable, with its spaces and non-ASCII letters.

    Only slashes, control characters, percent signs and a leading dot are percent-encoded.
    """
    escaped = re.sub(r"[/%\x00-\x1f]|^\.", lambda match: f"%{ord(match[0]):02X}", name)
    return escaped if len(os.fsencode(escaped)) <= MAX_ESCAPED_LENGTH else escape_filename(name)


def hash_source_path(command: str, path: Path) -> str:
    """Return the `source` of a command's outputs for the input `path`, without revealing it."""
    return hashlib.sha256(os.fsencode(f"{command} {path.resolve()}")).hexdigest()[:16]


def _assign_ids(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct ID without whitespace or a leading `;`, which starts a comment.

    A name that is a valid ID is unchanged. Other names get a numeric suffix if they would collide.
    """
    base_ids = {name: re.sub("^;", "_", "_".join(name.split())) or "_" for name in names}
    ids = {name: name for name, base_id in base_ids.items() if name == base_id}
    used_ids = set(ids)
    for name in sorted(base_ids.keys() - ids.keys()):
        candidate = base_ids[name]
        index = 1
        while candidate in used_ids:
            index += 1
            candidate = f"{base_ids[name]}-{index}"
        if index > 1:
            log.warning(
                "%r is written as %s, because %s is in use", name, candidate, base_ids[name]
            )
        ids[name] = candidate
        used_ids.add(candidate)
    return ids
