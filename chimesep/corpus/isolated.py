"""Isolated-word recordings, arranged into word strings."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import label, maximum_filter1d

from chimesep.corpus.manifest import make_rng
from chimesep.dsp.activity import estimate_noise_floor

WORDS_PER_STRING = 4
FRAME_SECONDS = 0.01
MARGIN_FRAMES = 3
PAUSE_MARGIN_FRAMES = (3, 13)  # the range of margins in a long recording: pauses of 60 to 240 ms
MAX_GAP_FRAMES = 25  # the longest silence within a word

type WordRecording = tuple[str, Path]  # a word, and its audio file


class WordString(NamedTuple):
    """One speaker's isolated-word recordings, in the order of concatenation."""

    set_name: str
    name: str
    speaker: str
    words: list[str]
    recordings: list[Path]
    margins: tuple[int, ...] = ()  # the frames kept around each trimmed word, if not MARGIN_FRAMES


class WordStringPlan(NamedTuple):
    """The specification of a corpus of concatenated words."""

    strings: list[WordString]
    rate: int  # Hz
    needs_trimming: bool  # whether the recordings have silence around the word
    genders: dict[str, str]  # by speaker
    documents: dict[str, Any]  # the contents of the corpus's YAML files, by file name


def make_word_strings(
    recordings: Mapping[tuple[str, str], Sequence[WordRecording]],
    slots: Sequence[Sequence[str]] = (),
) -> list[WordString]:
    """Arrange the recordings of each (set name, speaker) into strings. None is used twice.

    `slots` lists the words that each position allows. Without it, words are in a random order.
    """
    strings = []
    for (set_name, speaker), speaker_recordings in sorted(recordings.items()):
        rng = make_rng(set_name, speaker)
        if slots:
            partition = _fill_slots([word for word, _ in speaker_recordings], slots, rng)
        else:
            order = rng.permutation(len(speaker_recordings))
            partition = np.array_split(order, max(len(order) // WORDS_PER_STRING, 1))
        for string_index, indices in enumerate(partition):
            name = f"{speaker}_{set_name}{string_index:03d}"
            words = [speaker_recordings[index][0] for index in indices]
            paths = [speaker_recordings[index][1] for index in indices]
            strings.append(WordString(set_name, name, speaker, words, paths))
    return strings


def _fill_slots(
    words: Sequence[str], slots: Sequence[Sequence[str]], rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the indices into `words` of each sentence, which has one word per slot.

    The slot with the fewest recordings limits the sentence count. The other slots use their words'
    earliest repetitions, so that each word occurs about equally often.
    """
    columns: list[list[tuple[float, int]]] = [[] for _ in slots]
    repetition_counts: Counter[str] = Counter()
    for index, word in enumerate(words):
        # A word that several slots allow is assigned to each of them in turn.
        candidates = [column for column, slot in zip(columns, slots, strict=True) if word in slot]
        rank, candidate_index = divmod(repetition_counts[word], len(candidates))
        candidates[candidate_index].append((rank + rng.random(), index))
        repetition_counts[word] += 1
    sentence_count = min(map(len, columns))
    selected = [[index for _, index in sorted(column)[:sentence_count]] for column in columns]
    return list(rng.permuted(selected, axis=1).T)


def make_long_string(speaker: str, name: str, recordings: Sequence[WordRecording]) -> WordString:
    """Return one string of all the recordings, in a random order and with random short pauses.

    A pause is the recordings' own background noise, because digital silence is unnatural.
    """
    rng = make_rng("long string", speaker, name)
    shuffled = [recordings[index] for index in rng.permutation(len(recordings))]
    margins = tuple(rng.integers(*PAUSE_MARGIN_FRAMES, len(recordings)).tolist())
    words = [word for word, _ in shuffled]
    return WordString("", name, speaker, words, [path for _, path in shuffled], margins)


def trim_silence(signal: np.ndarray, rate: int, margin_frames: int = MARGIN_FRAMES) -> np.ndarray:
    """Return the word in a (samples,) signal, with a margin, by energy-based endpoint detection.

    Only the active region with the largest total amplitude is kept, which excludes isolated clicks.
    """
    hop = round(FRAME_SECONDS * rate)
    emphasised = np.diff(signal, prepend=signal[0])  # raises weak fricatives above hum
    power = np.add.reduceat(emphasised**2, np.arange(0, len(signal), hop))
    noise_floor = estimate_noise_floor(power[:, None])[0]
    peak = power.max()
    # The threshold is 10 dB above the noise floor, limited to between 20 and 40 dB below the peak.
    is_active = power >= np.clip(10 * noise_floor, 1e-4 * peak, 1e-2 * peak)
    region_labels = label(maximum_filter1d(is_active, MAX_GAP_FRAMES))[0] * is_active
    word_label = 1 + np.bincount(region_labels, np.sqrt(power))[1:].argmax()
    word_frames = np.flatnonzero(region_labels == word_label)
    start_frame = max(word_frames[0] - margin_frames, 0)
    stop_frame = word_frames[-1] + 1 + margin_frames
    return signal[start_frame * hop : stop_frame * hop]
