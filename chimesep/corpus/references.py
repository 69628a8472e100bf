"""Reference signals: the clean speech of noisy utterances, with identical gain and timing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from chimesep.corpus.manifest import CLEAN, Utterance, deserialise_utterances, serialise_utterances
from chimesep.corpus.scenes import convolve_rir
from chimesep.dsp.levels import average_channels
from chimesep.store.artefact import Arrays, Artefact
from chimesep.store.audio import Clip, read_audio, read_audio_format

NO_REFERENCES_MESSAGE = (
    "the corpus lacks the clean speech of its noisy sentences (in CHiME, isolated/clean or "
    "reverberated in the set's directory, with a file of the same length for each)"
)
CHIME2_ROOT_NAME = "chime2-grid"  # may be unpacked next to the root of the noisy speech


@dataclass(frozen=True)
class References:
    """Reference signals, computed on demand as gain * source, convolved with the room response."""

    sources: Mapping[Utterance, tuple[Clip, float]]  # the clean clip and gain of each utterance
    response: np.ndarray | None  # (samples, channels), or None if the sources are reverberant

    @classmethod
    def from_artefact(cls, manifest: Artefact) -> Self:
        """Return a manifest's references. It has them either for all utterances or for none."""
        if "clean" not in manifest.names:
            return cls({}, None)
        utterances = deserialise_utterances(manifest["utterances"])
        clips = (source.clip for source in deserialise_utterances(manifest["clean"]))
        sources = zip(clips, manifest["clean_gains"].tolist(), strict=True)
        response = manifest["response"] if "response" in manifest.names else None
        return cls(dict(zip(utterances, sources, strict=True)), response)

    @property
    def paths(self) -> set[str]:
        """The audio files of the sources."""
        return {clip.path for clip, _ in self.sources.values()}

    def read_signal(self, utterance: Utterance, rate: int, *, averaged: bool = False) -> np.ndarray:
        """Return the (samples, channels) reference, or its (samples, 1) mean if `averaged`."""
        clip, gain = self.sources[utterance]
        source = gain * read_audio(clip, rate)
        if self.response is None:
            return average_channels(source)[:, None] if averaged else source
        return convolve_rir(source, self.response, averaged=averaged)


def serialise_references(sources: Sequence[Utterance], gains: Sequence[float]) -> Arrays:
    """Return the sources and gains as (utterances,) arrays, to be stored in a manifest."""
    return {"clean": serialise_utterances(sources), "clean_gains": np.array(gains, float)}


def get_reference_path(utterance: Utterance) -> Path:
    """Return the path of the noise-free reverberant speech. It may not exist.

    For SET/isolated/6dB/s1_bbaf2n.wav, CHiME-1 has SET/isolated/clean/s1_bbaf2n.wav, and CHiME-2
    has SET/reverberated/1_bbaf2n.wav.
    """
    noisy_path = Path(utterance.clip.path)
    isolated_directory = noisy_path.parent.parent
    set_directory = isolated_directory.parent
    directories = (
        isolated_directory / CLEAN,
        set_directory / "reverberated",
        set_directory.parent.parent / CHIME2_ROOT_NAME / set_directory.name / "reverberated",
    )
    names = noisy_path.name, re.sub(r"^[sS](?=\d+_)", "", noisy_path.name)
    candidates = [directory / name for directory in directories for name in names]
    return next(filter(Path.is_file, candidates), candidates[0])


def find_recorded_references(utterances: Sequence[Utterance]) -> Arrays:
    """Return the serialised references of a noisy corpus, or no arrays if any is missing."""
    sources = []
    for utterance in utterances:
        path = get_reference_path(utterance)
        if utterance.condition == CLEAN or not path.is_file():
            return {}
        if read_audio_format(path)[:2] != read_audio_format(utterance.clip.path)[:2]:
            return {}  # the sample rate or the length differs
        clip = utterance.clip._replace(path=str(path))
        sources.append(utterance._replace(clip=clip, context=()))
    return serialise_references(sources, [1.0] * len(sources))
