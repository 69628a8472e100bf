"""pick-voices: split untranscribed recordings into test excerpts and enrolment speech."""

from __future__ import annotations  # evaluating field annotations would load the lazy imports

from pathlib import Path
from typing import NamedTuple

import click

from chimesep.messages import InputError
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import DIRECTORY, SPLIT_OPTION, Output
lazy from chimesep.corpus.manifest import (
    Utterance,
    collect_audio_paths,
    group_indices_by_speaker,
    serialise_utterances,
)
lazy from chimesep.corpus.readers import read_description
lazy from chimesep.corpus.splits import draw_balanced_speakers, shuffle_utterances
lazy from chimesep.corpus.voices import read_speaker_directories
lazy from chimesep.pipeline.inputs import read_duration
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.audio import Clip

SPLITS = ("test", "devel")
EXCERPTS_PER_SPLIT = 6  # for each speaker
EXCERPT_SECONDS = 4
GAP_SECONDS = 0.5  # skipped before each excerpt
PART_GAP_SECONDS = 10  # skipped between the parts of a recording that two sets share


class _SpeakerPartition(NamedTuple):
    """One speaker's speech, divided into test excerpts, development excerpts and enrolment."""

    excerpts: dict[str, list[Utterance]]  # by split
    enrolment: list[Utterance]

    @property
    def enrolment_seconds(self) -> float:
        """The total duration of `enrolment`."""
        return sum(map(read_duration, self.enrolment))

    @property
    def has_shared_recording(self) -> bool:
        """Whether a recording supplies more than one of the three sets."""
        paths = list(map(collect_audio_paths, [*self.excerpts.values(), self.enrolment]))
        return len(set().union(*paths)) < sum(map(len, paths))


@declare_stage(
    "pick-voices",
    click.Argument(["directory"], type=DIRECTORY),
    SPLIT_OPTION,
    output=Output("manifest"),
    settings=["corpus.seed", "corpus.separation_speakers", "voices.minutes"],
    deferred=True,
)
def select_speakers(stage: Stage, directory: Path, split: str) -> None:
    """Split untranscribed recordings into test excerpts and enrolment speech.

    DIRECTORY has a subdirectory for each speaker. The manifest lists the excerpts. Its array
    `enrolment` lists other speech of the same speakers, in a random order. The test excerpts, the
    development excerpts and the enrolment speech come from different recordings. If a speaker has
    too few recordings, they come from separate parts, and a note names the speaker.

    \b
    Example: chimesep pick-voices ~/LibriSpeech/dev-clean -o voices.npz
    """
    recordings = read_speaker_directories(directory)
    name, notes = read_description(directory)
    genders = sorted({(recording.speaker, recording.gender) for recording in recordings})
    stage.add_dependencies(
        files=collect_audio_paths(recordings), description=[name, *notes, *genders]
    )
    if stage.is_current():
        return

    seed = stage.settings.corpus.seed
    min_seconds = 60 * min(stage.settings.voices.minutes)
    max_seconds = 60 * max(stage.settings.voices.minutes)
    speakers = draw_balanced_speakers(recordings, stage.settings.corpus.separation_speakers, seed)
    test_excerpts = []
    enrolment = []
    excluded_speakers = []
    sharing_speakers = []
    for speaker, indices in group_indices_by_speaker(recordings).items():
        if speaker not in speakers:
            continue
        shuffled = shuffle_utterances([recordings[index] for index in indices], ("voices", seed))
        partition = _select_partition(shuffled, min_seconds, max_seconds)
        if partition is None:
            excluded_speakers.append(speaker)
            continue
        test_excerpts += partition.excerpts[split]
        enrolment += partition.enrolment
        if partition.has_shared_recording:
            sharing_speakers.append(speaker)
    if len(speakers) - len(excluded_speakers) < 2:
        raise InputError(f"{directory} has too little speech: give two minutes of several speakers")
    if excluded_speakers:
        notes.append(f"Left out, for too little speech: {', '.join(excluded_speakers)}.")
    if sharing_speakers:
        notes.append(
            f"Too few recordings of {', '.join(sharing_speakers)}: test, development and enrolment "
            f"speech are parts of the same recordings, at least {PART_GAP_SECONDS} s apart."
        )
    arrays = {
        "utterances": serialise_utterances(test_excerpts),
        "enrolment": serialise_utterances(enrolment),
    }
    stage.save(arrays, info={"set": split, "name": name, "notes": notes})


def _select_partition(
    recordings: list[Utterance], min_seconds: float, max_seconds: float
) -> _SpeakerPartition | None:
    """Return a partition with at least `min_seconds` of enrolment speech, or None if none exists.

    Disjoint recordings are preferred to shared ones. If the given order leaves less than
    `max_seconds` for enrolment, the excerpts may come from the shortest recordings instead.
    """
    for share_recordings in False, True:
        partition = _partition_recordings(recordings, max_seconds, share_recordings)
        if partition.enrolment_seconds < max_seconds:
            shortest_first = sorted(recordings, key=read_duration)
            alternative = _partition_recordings(shortest_first, max_seconds, share_recordings)
            partition = max(partition, alternative, key=lambda item: item.enrolment_seconds)
        if partition.enrolment_seconds >= min_seconds:
            return partition
    return None


def _partition_recordings(
    recordings: list[Utterance], max_seconds: float, share_recordings: bool
) -> _SpeakerPartition:
    """Fill each split's excerpts in turn, and then the enrolment until it has `max_seconds`.

    The remainder of an excerpted recording is discarded, unless `share_recordings` is set. If the
    recordings run out before the excerpts are complete, the enrolment is empty.
    """
    excerpts: dict[str, list[Utterance]] = {split: [] for split in SPLITS}
    enrolment: list[Utterance] = []
    missing_seconds = max_seconds
    for recording in recordings:
        path = recording.clip.path
        duration = read_duration(recording)
        offset = 0.0  # the start of the part that is still available
        for split_excerpts in excerpts.values():
            missing_count = EXCERPTS_PER_SPLIT - len(split_excerpts)
            if new_excerpts := _cut_excerpts(recording, offset, duration, missing_count):
                split_excerpts += new_excerpts
                stop = new_excerpts[-1].clip.start + EXCERPT_SECONDS
                offset = stop + PART_GAP_SECONDS if share_recordings else duration
        if duration - offset > (GAP_SECONDS if offset else 0):
            enrolment.append(recording._replace(clip=Clip(path, offset, duration)))
            missing_seconds -= duration - offset
        if missing_seconds <= 0 and len(excerpts[SPLITS[-1]]) == EXCERPTS_PER_SPLIT:
            break
    is_complete = len(excerpts[SPLITS[-1]]) == EXCERPTS_PER_SPLIT
    return _SpeakerPartition(excerpts, enrolment if is_complete else [])


def _cut_excerpts(
    recording: Utterance, start: float, stop: float, max_count: int
) -> list[Utterance]:
    """Return up to `max_count` consecutive excerpts between the times `start` and `stop`."""
    stride = GAP_SECONDS + EXCERPT_SECONDS
    count = min(int((stop - start) // stride), max_count)
    return [
        recording._replace(
            name=f"{recording.name} at {time:g}",
            clip=Clip(recording.clip.path, time, time + EXCERPT_SECONDS),
        )
        for time in (start + GAP_SECONDS + index * stride for index in range(count))
    ]
