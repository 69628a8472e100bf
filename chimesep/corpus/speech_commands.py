"""Isolated words in the layout of Google's or the Arabic Speech Commands, arranged into strings."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path, PurePath, PureWindowsPath
from statistics import median, mode
from typing import Any

from chimesep.corpus import jsgf
from chimesep.corpus.grammar import Grammar, load_grammar
from chimesep.corpus.isolated import (
    WordRecording,
    WordString,
    WordStringPlan,
    make_long_string,
    make_word_strings,
)
from chimesep.corpus.kaldi import read_genders
from chimesep.corpus.lexicon import normalise_command, read_phone_counts
from chimesep.corpus.manifest import make_rng
from chimesep.corpus.readers import DESCRIPTION_FILE, read_description
from chimesep.corpus.slots import Slot, list_words
from chimesep.messages import InputError, format_examples, log, prefix_errors
from chimesep.store.audio import read_audio_format
from chimesep.store.files import list_audio_files
from chimesep.store.text import read_rows, read_yaml

MIN_REPETITIONS = 4  # of a word by the median speaker; with fewer, whole speakers are held out
TEST_FRACTION = 0.2
LIST_FILES = {"test": "testing_list.txt", "dev": "validation_list.txt"}  # the official split

type RecordingKey = tuple[str, str, int]  # the speaker, the word and the repetition number


def plan_word_strings(root: Path) -> WordStringPlan:
    """Return each speaker's strings, in the corpus's own split if it has one.

    The strings follow the corpus's slot grammar. Without one, the words are in any order.
    """
    paths = _find_recordings(root)
    all_words = sorted({word for _, word, _ in paths})
    grammar = _read_slot_grammar(root, all_words)
    slots = [list_words((slot,)) for slot in Grammar.parse(grammar).slots] if grammar else []
    words = sorted(set().union(*slots)) or all_words
    grammar.setdefault("slots", [{"words": words, "repeat": True}])
    lexicon_path = _find_metadata_file(root, "lexicon.txt")
    phone_counts = read_phone_counts(filter(Path.exists, [lexicon_path]), words)
    grammar["phones"] = phone_counts | (grammar.get("phones") or {})
    with prefix_errors(root):
        Grammar.parse(grammar)

    set_names = _read_official_split(root, paths) or _split_recordings(list(paths))
    selected: dict[tuple[str, str], list[WordRecording]] = defaultdict(list)
    for key, path in paths.items():
        speaker, word, _ = key
        if word in words:
            selected[set_names[key], speaker].append((word, path))
    strings = make_word_strings(selected, slots)
    if len({string.set_name for string in strings}) < 2:
        raise InputError(f"{root} has too few recordings to both train and test: add recordings")
    omissions = []
    if omitted_words := [word for word in all_words if word not in words]:
        omissions.append(
            f"Words that are not in the grammar are omitted: {', '.join(omitted_words)}."
        )
    if unused_count := sum(map(len, selected.values())) - sum(len(s.words) for s in strings):
        omissions.append(
            f"{unused_count} recordings are omitted, because the slots differ in size."
        )
    for omission in omissions:
        log.warning("%s", omission)
    description = _describe_corpus(root, "strings", omissions)
    return _make_plan(root, strings, {DESCRIPTION_FILE: description, "grammar.yaml": grammar})


def plan_long_recordings(root: Path) -> WordStringPlan:
    """Return a string for each speaker and repetition number, with all words of that repetition."""
    recordings: dict[tuple[str, int], list[WordRecording]] = defaultdict(list)
    for (speaker, word, repetition), path in _find_recordings(root).items():
        recordings[speaker, repetition].append((word, path))
    strings = [
        make_long_string(speaker, f"take{repetition:02d}", word_recordings)
        for (speaker, repetition), word_recordings in sorted(recordings.items())
    ]
    return _make_plan(root, strings, {DESCRIPTION_FILE: _describe_corpus(root, "recordings", [])})


def _make_plan(root: Path, strings: list[WordString], documents: dict[str, Any]) -> WordStringPlan:
    return WordStringPlan(
        strings,
        rate=mode(read_audio_format(string.recordings[0]).rate for string in strings),
        needs_trimming=True,
        genders=read_genders(_find_metadata_file(root, "spk2gender")),
        documents=documents,
    )


def _describe_corpus(root: Path, unit: str, notes: Sequence[str]) -> dict[str, str]:
    name, credit_lines = read_description(_find_metadata_file(root, DESCRIPTION_FILE).parent)
    description = {"name": f"{name} (joined into {unit})"}
    if credit := " ".join([*credit_lines, *notes]):
        description["credit"] = credit
    return description


def _find_recordings(root: Path) -> dict[RecordingKey, Path]:
    """Return the audio file of each (speaker, word, repetition number), sorted by that key."""
    paths = {
        (match[1], normalise_command(path.parent.name.split()), int(match[2])): path
        for path in list_audio_files(root)
        if (match := re.fullmatch(r"(\S+)_(?:NO|nohash)_(\d+)", path.stem, re.IGNORECASE))
    }
    if not paths:
        raise InputError(
            f"{root} is not in the Speech Commands layout: it has no file such as "
            "yes/ann_nohash_0.wav or yes/ann_NO_01.wav"
        )
    return dict(sorted(paths.items()))


def _read_slot_grammar(root: Path, words: Sequence[str]) -> dict[str, Any]:
    """Return the corpus's grammar as a YAML document, or {} unless its slots hold single words."""
    paths = (_find_metadata_file(root, f"grammar{suffix}") for suffix in (".yaml", *jsgf.SUFFIXES))
    if not (path := next(filter(Path.exists, paths), None)):
        return {}
    grammar = load_grammar(path)
    has_phrases = any(
        choice and not isinstance(choice, str) for slot in grammar.slots for choice in slot.choices
    )
    if has_phrases or (len(grammar.slots) == 1 and grammar.slots[0].repeat):
        log.warning("%s is not a sequence of slots of single words, and is not used", path)
        return {}
    if missing_words := sorted(set(grammar.words).difference(words)):
        raise InputError(
            f"{path} has words without recordings: {', '.join(missing_words)}. A word is the name "
            "of its directory, in lower case and with - for a space"
        )
    if path.suffix == ".yaml":
        return read_yaml(path)
    slots = [
        {
            "words": list(filter(None, slot.choices)),
            "optional": () in slot.choices,
            "repeat": slot.repeat,
            "keyword": slot.keyword,
        }
        | ({"weights": _order_weights(slot)} if slot.weights else {})
        for slot in grammar.slots
    ]
    return {"slots": slots}


def _order_weights(slot: Slot) -> list[float]:
    """Return the weights of the words, and then that of omitting an optional slot."""
    pairs = zip(slot.choices, slot.weights, strict=True)
    return [weight for _, weight in sorted(pairs, key=lambda pair: not pair[0])]


def _read_official_split(root: Path, paths: dict[RecordingKey, Path]) -> dict[RecordingKey, str]:
    """Return each recording's set, or {} without lists. Unlisted recordings are for training.

    A line is WORD/FILE. The file's suffix is ignored, so that the audio may be transcoded.
    """
    keys_by_id = {_get_recording_id(path): key for key, path in paths.items()}
    set_names: dict[RecordingKey, str] = {}
    for set_name, filename in LIST_FILES.items():
        list_path = _find_metadata_file(root, filename)
        rows = list(read_rows(list_path, maxsplit=0)) if list_path.exists() else []
        missing = []
        for location, (text,) in rows:
            key = keys_by_id.get(_get_recording_id(PureWindowsPath(text)))
            if not key:
                missing.append(text)
            elif set_names.setdefault(key, set_name) != set_name:
                raise InputError(f"{location}: {text} is also in {LIST_FILES['test']}: keep one")
        if rows and len(missing) == len(rows):
            raise InputError(
                f"{list_path} names none of the recordings, but {missing[0]}: write lines such as "
                "yes/ann_nohash_0.wav"
            )
        if missing:
            log.warning("%s lists files that are absent: %s", list_path, format_examples(missing))
    return {key: set_names.get(key, "train") for key in paths} if set_names else {}


def _get_recording_id(path: PurePath) -> tuple[str, str]:
    return normalise_command(path.parent.name.split()), normalise_command([path.stem])


def _split_recordings(keys: Sequence[RecordingKey]) -> dict[RecordingKey, str]:
    """Return each recording's set. The test has each word's last repetitions, or whole speakers."""
    repetitions = [list(group) for _, group in groupby(keys, key=lambda key: key[:2])]
    speakers = sorted({speaker for speaker, _, _ in keys})
    if median(map(len, repetitions)) < MIN_REPETITIONS and len(speakers) > 1:
        test_count = max(round(TEST_FRACTION * len(speakers)), 1)
        test_speakers = set(make_rng("test speakers").permutation(speakers)[:test_count])
        return {key: "test" if key[0] in test_speakers else "train" for key in keys}
    return {
        key: "train" if index < len(group) - round(TEST_FRACTION * len(group)) else "test"
        for group in repetitions
        for index, key in enumerate(group)
    }


def _find_metadata_file(root: Path, filename: str) -> Path:
    """Return the file in `root`, or in root/dataset if it exists only there."""
    nested_path = root / "dataset" / filename
    return (
        nested_path if nested_path.exists() and not (root / filename).exists() else root / filename
    )
