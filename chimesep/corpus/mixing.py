"""Two-talker mixtures, and additive noise for multi-condition training."""

from collections.abc import Callable, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from chimesep.corpus.context import draw_excerpt
from chimesep.corpus.manifest import (
    Utterance,
    collect_audio_paths,
    deserialise_utterances,
    group_indices_by_speaker,
    make_rng,
    serialise_utterances,
)
from chimesep.dsp.levels import average_channels, compute_rms, compute_snr_gain
from chimesep.store.artefact import Arrays, Artefact
from chimesep.store.audio import Clip, read_audio
from chimesep.store.files import escape_filename

SOURCE_RMS = 0.03
# The layout of a directory of mixtures, as in other toolkits.
MIX_DIRECTORY = "mix"
SOURCE_DIRECTORIES = ("s1", "s2")
TALKERS_FILE = "talkers.txt"  # chimesep's addition, which lists the speakers of each mixture

type PairPredicate = Callable[[Utterance, Utterance], bool]


def _count_genders(first: Utterance, second: Utterance) -> int:
    """Return the number of distinct genders, or 0 if either is unknown."""
    return len({first.gender, second.gender}) if first.gender and second.gender else 0


# For each condition: the predicate for its speakers, and the reason to report if it has no mixture.
MIXTURE_CONDITIONS: dict[str, tuple[PairPredicate, str]] = {
    "different-gender": (
        lambda first, second: _count_genders(first, second) == 2,
        "the corpus does not have both a man and a woman",
    ),
    "same-gender": (
        lambda first, second: (
            first.speaker != second.speaker and _count_genders(first, second) == 1
        ),
        "the corpus has no two speakers known to be of one gender",
    ),
    "unknown-gender": (
        lambda first, second: (
            first.speaker != second.speaker and _count_genders(first, second) == 0
        ),
        "",
    ),
    "same-talker": (
        lambda first, second: first.speaker == second.speaker,
        "no speaker has two different test sentences",
    ),
}


class Mixture(NamedTuple):
    """A mixture of two utterances. It is summed on demand, unless it has a `recording`."""

    first: Utterance
    second: Utterance
    condition: str
    ratio: int = 0  # the level of the first source relative to the second, in dB
    recording: str = ""  # the audio file of a premixed mixture

    @property
    def name(self) -> str:
        """The names of both utterances joined by "+", or the name of the recording."""
        return self.stem if self.recording else f"{self.first.name}+{self.second.name}"

    @property
    def stem(self) -> str:
        """The name of the mixture's audio files, without the suffix."""
        if self.recording:
            return Path(self.recording).stem
        return f"{escape_filename(self.first.name)}+{escape_filename(self.second.name)}"

    @property
    def speakers(self) -> tuple[str, str]:
        """The speakers, in the order of the sources."""
        return self.first.speaker, self.second.speaker

    @property
    def groups(self) -> tuple[str, str]:
        """The names of the two models that separate the mixture."""
        return self.first.group_name, self.second.group_name

    @property
    def has_ordered_outputs(self) -> bool:
        """Whether the first model's output must be the first source, as for two known speakers.

        Nothing verifies which source of an external mixture belongs to which speaker.
        """
        is_known = self.first.group is None and not self.recording
        return is_known and self.first.speaker != self.second.speaker

    def read_signal(self, rate: int) -> np.ndarray:
        """Return the (samples, 1) mixture: the recording, or the sum of the sources."""
        if self.recording:
            return average_channels(read_audio(Clip(self.recording), rate))[:, None]
        return self.read_sources(rate).sum(axis=1, keepdims=True)

    def read_sources(self, rate: int) -> np.ndarray:
        """Return the (samples, 2) sources, normalised by `equalise_levels` and scaled by `ratio`.

        The sources of a recording keep their levels, and are padded or truncated to its length.
        """
        signals = [read_audio(utterance.clip, rate) for utterance in (self.first, self.second)]
        if self.recording:
            sample_count = len(self.read_signal(rate))
            padded = [np.pad(average_channels(signal), (0, sample_count)) for signal in signals]
            return np.column_stack([signal[:sample_count] for signal in padded])
        return equalise_levels(signals) * np.array([10 ** (self.ratio / 20), 1], np.float32)


def equalise_levels(signals: Sequence[np.ndarray]) -> np.ndarray:
    """Return (samples, sources) mono versions of (samples, channels) signals, with equal RMS.

    Each RMS is measured before the shorter signals are zero-padded at the end.
    """
    sources = np.zeros((max(map(len, signals)), len(signals)), np.float32)
    for source, signal in zip(sources.T, map(average_channels, signals), strict=True):
        source[: len(signal)] = SOURCE_RMS / (compute_rms(signal) or 1) * signal
    return sources


def draw_mixtures(
    utterances: Sequence[Utterance],
    condition: str,
    *,
    count: int,
    seed: int,
    is_valid_pair: PairPredicate,
) -> list[Mixture]:
    """Return up to `count` distinct valid mixtures, drawn round-robin from the speaker pairs."""
    rng = make_rng(condition, seed)
    matches_condition, _ = MIXTURE_CONDITIONS[condition]
    speaker_groups = [
        [utterances[index] for index in indices]
        for indices in group_indices_by_speaker(utterances).values()
    ]
    group_pairs = [*combinations(speaker_groups, 2), *((group, group) for group in speaker_groups)]
    ranked_pairs = []
    for first_group, second_group in group_pairs:
        if not matches_condition(first_group[0], second_group[0]):
            continue
        is_same_speaker = first_group is second_group
        candidates = (
            combinations(first_group, 2) if is_same_speaker else product(first_group, second_group)
        )
        pairs = [
            (first, second) if is_valid_pair(first, second) else (second, first)
            for first, second in candidates
            if is_valid_pair(first, second) or is_valid_pair(second, first)
        ]
        order = rng.permutation(len(pairs))[:count]
        # The random fraction shuffles the speaker pairs within each round.
        ranked_pairs += [(rank + rng.random(), pairs[index]) for rank, index in enumerate(order)]
    return [
        Mixture(first, second, condition) for _, (first, second) in sorted(ranked_pairs)[:count]
    ]


def list_source_utterances(mixtures: Sequence[Mixture]) -> list[Utterance]:
    """Return both utterances of every mixture, including duplicates."""
    return [source for mixture in mixtures for source in (mixture.first, mixture.second)]


def collect_mixture_paths(mixtures: Sequence[Mixture]) -> set[str]:
    """Return the audio files of the mixtures and of their sources."""
    recordings = {mixture.recording for mixture in mixtures if mixture.recording}
    return collect_audio_paths(list_source_utterances(mixtures)) | recordings


def serialise_mixtures(mixtures: Sequence[Mixture]) -> Arrays:
    """Return a (mixtures,) array for each field, to be stored in an artefact."""
    first, second, conditions, ratios, recordings = zip(*mixtures, strict=True)
    return {
        "first": serialise_utterances(first),
        "second": serialise_utterances(second),
        "conditions": np.array(conditions),
        "ratios": np.array(ratios),
        "recordings": np.array(recordings),
    }


def load_mixtures(artefact: Artefact) -> list[Mixture]:
    """Return the mixtures that an artefact lists."""
    sources = [deserialise_utterances(artefact[name]) for name in ("first", "second")]
    names = [name for name in ("conditions", "ratios", "recordings") if name in artefact.names]
    return list(map(Mixture, *sources, *(artefact[name].tolist() for name in names), strict=True))


def add_noise(
    speech: np.ndarray,
    background: Sequence[Clip],
    rng: np.random.Generator,
    *,
    snr: float,
    rate: int,
) -> np.ndarray:
    """Return (samples, channels) speech plus a random excerpt of the background, at `snr` dB."""
    noise = read_audio(draw_excerpt(background, len(speech) / rate, rng), rate)
    noise = np.resize(noise, (len(speech), noise.shape[1]))  # repeats a short excerpt
    if noise.shape[1] != speech.shape[1]:
        noise = noise[:, :1]
    return speech + noise / compute_snr_gain(speech, noise, snr=snr, rate=rate)


def collect_artefact_audio_paths(artefact: Artefact) -> set[str]:
    """Return the audio files of the mixtures or utterances that an artefact lists."""
    if artefact.kind == "mixtures":
        return collect_mixture_paths(load_mixtures(artefact))
    return collect_audio_paths(deserialise_utterances(artefact["utterances"]))
