"""Utterances and corpora. After a reader has run, nothing depends on the directory layout."""

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chimesep.store.audio import Clip

CLEAN = "clean"
NO_GROUP = ""  # the group of an unseen speaker, whose identity no system may use


class Utterance(NamedTuple):
    """One sentence in one noise condition, and the location of its audio."""

    name: str  # unique within a condition
    speaker: str
    words: tuple[str, ...]
    clip: Clip
    condition: str = CLEAN  # or an SNR, such as "-6dB"
    gender: str = ""  # "f", "m", or empty if unknown
    embedded: Clip | None = None  # the utterance's segment of a longer recording
    context: tuple[Clip, ...] = ()  # the segments of that recording that contain no utterance
    group: str | None = None  # a cluster's name or NO_GROUP; None if the speaker is a group

    @property
    def group_name(self) -> str:
        """The name of the models that apply: the speaker's, a cluster's, or NO_GROUP."""
        return self.speaker if self.group is None else self.group

    @property
    def label(self) -> str:
        """The name in messages, such as "s1_bbaf2n at -6dB"."""
        return self.name if self.condition == CLEAN else f"{self.name} at {self.condition}"

    @property
    def key(self) -> str:
        """The identifier in text tables, such as "s1_bbaf2n_m6dB"."""
        if self.condition == CLEAN:
            return self.name
        return f"{self.name}_{format_condition_filename(self.condition)}"


@dataclass
class Corpus:
    """A reader's result. Problems are collected, not raised, so that all are reported together."""

    # The keys are train, devel, test and background. A corpus without a split has only train.
    sets: dict[str, list[Utterance]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    # For each set: the paths of the long recordings in which its utterances are embedded.
    recordings: dict[str, list[str]] = field(default_factory=dict)

    def add_utterance(self, set_name: str, utterance: Utterance) -> None:
        """Append the utterance to a set, creating the set if necessary."""
        self.sets.setdefault(set_name, []).append(utterance)


def format_snr_condition(snr: int) -> str:
    """Return the condition for an SNR in dB, such as "-6dB"."""
    return f"{snr}dB"


def format_condition_filename(condition: str) -> str:
    """Return the condition as in CHiME's file names, where -6dB is m6dB."""
    return condition.replace("-", "m")


def make_noise_utterance(clip: Clip, name: str) -> Utterance:
    """Return the manifest entry for background noise, which has no speaker and no words."""
    return Utterance(name, speaker="", words=(), clip=clip)


def make_natural_sort_key(name: str) -> list[tuple[int, str]]:
    """Return a key that sorts s2 before s10."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d*)(\D*)", name)]


def group_indices_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices at which each name occurs. The keys are in natural sort order."""
    sorted_names = sorted(set(names), key=lambda name: (make_natural_sort_key(name), name))
    indices: dict[str, list[int]] = {name: [] for name in sorted_names}
    for index, name in enumerate(names):
        indices[name].append(index)
    return indices


def group_indices_by_speaker(utterances: Iterable[Utterance]) -> dict[str, list[int]]:
    """Return the indices of each speaker's utterances. The keys are in natural sort order."""
    return group_indices_by_name([utterance.speaker for utterance in utterances])


def group_indices_by_group(utterances: Iterable[Utterance]) -> dict[str, list[int]]:
    """Return the indices of the utterances of each `group_name`, in natural sort order."""
    return group_indices_by_name([utterance.group_name for utterance in utterances])


def list_speakers(utterances: Iterable[Utterance]) -> list[str]:
    """Return the distinct speakers, in natural sort order."""
    return list(group_indices_by_speaker(utterances))


def collect_audio_paths(utterances: Iterable[Utterance]) -> set[str]:
    """Return the audio files that contain the utterances and their noise context."""
    return {clip.path for u in utterances for clip in (u.clip, *u.context)}


def make_rng(*seed_parts: object) -> np.random.Generator:
    """Return a generator that depends only on `seed_parts`, not on the order of files or workers.

    Equal seed parts give equal random sequences, so every independent draw needs distinct ones.
    """
    return np.random.default_rng([zlib.crc32(str(part).encode()) for part in seed_parts])


def serialise_utterances(utterances: Iterable[Utterance]) -> np.ndarray:
    """Return an (utterances,) array of byte strings, each of which is a JSON object."""
    return np.array([json.dumps(utterance._asdict()) for utterance in utterances], dtype=bytes)


def deserialise_utterances(rows: np.ndarray) -> list[Utterance]:
    """Return the utterances that `serialise_utterances` serialised."""
    return list(_parse_utterances(b"[%b]" % b",".join(rows.tolist())))


@lru_cache(4)  # consecutive stages read the same list
def _parse_utterances(json_array: bytes) -> tuple[Utterance, ...]:
    return tuple(map(_build_utterance, json.loads(json_array)))


def _build_utterance(fields: dict) -> Utterance:
    fields["words"] = tuple(fields["words"])
    fields["clip"] = Clip(*fields["clip"])
    fields["embedded"] = fields["embedded"] and Clip(*fields["embedded"])
    fields["context"] = tuple(Clip(*clip) for clip in fields["context"])
    return Utterance(**fields)
