"""The reader for CHiME-1, and for track 1 of CHiME-2."""

import re
from pathlib import Path

from chimesep.corpus import grid
from chimesep.corpus.manifest import (
    Corpus,
    format_condition_filename,
    format_snr_condition,
    make_noise_utterance,
)
from chimesep.settings import CHIME_SNRS
from chimesep.store.audio import Clip
from chimesep.store.files import is_audio

CONDITIONS_BY_DIRECTORY = {
    format_condition_filename(condition): condition
    for condition in map(format_snr_condition, CHIME_SNRS)
}
NOISY_SETS = ("devel", "test")

_TRAINING_PATH = re.compile(r"/train/reverberated/id(\d+)/[^/]+$")
_ISOLATED_PATH = re.compile(r"/(devel|test)/isolated/(m?\ddB)/[^/]+$")
_EMBEDDED_PATH = re.compile(r"/(devel|test)/embedded/")
_BACKGROUND_PATH = re.compile(r"background|(?:^|/)train/(?:embedded_)?noise")
_NON_BACKGROUND_DIRECTORIES = {*NOISY_SETS, "clean", "isolated", "reverberated"}


def matches_layout(files: list[Path]) -> bool:
    """Return whether any file has the path of CHiME's training speech or isolated speech."""
    paths = map(str, files)
    return any(_TRAINING_PATH.search(path) or _ISOLATED_PATH.search(path) for path in paths)


def read_corpus(root: Path, files: list[Path]) -> Corpus:
    """Return the sets train, devel, test and background, and any embedded recordings."""
    corpus = Corpus()
    for path in filter(is_audio, files):
        path_text = str(path)
        if match := _TRAINING_PATH.search(path_text):
            grid.add_sentence(corpus, "train", path, int(match[1]), path.stem.split("_")[-1])
        elif (match := _ISOLATED_PATH.search(path_text)) and match[2] in CONDITIONS_BY_DIRECTORY:
            stem_match = re.fullmatch(r"s(\d+)_(.*)", path.stem, re.IGNORECASE)
            talker_id, code = (int(stem_match[1]), stem_match[2]) if stem_match else (0, path.name)
            condition = CONDITIONS_BY_DIRECTORY[match[2]]
            grid.add_sentence(corpus, match[1], path, talker_id, code, condition)
        elif match := _EMBEDDED_PATH.search(path_text):
            corpus.recordings.setdefault(match[1], []).append(path_text)
        elif _is_background_directory(path.parent.relative_to(root)):
            corpus.add_utterance("background", make_noise_utterance(Clip(path_text), path.stem))

    for set_name in NOISY_SETS:
        _report_missing_conditions(corpus, set_name)
    return corpus


def _is_background_directory(directory: Path) -> bool:
    if _NON_BACKGROUND_DIRECTORIES.intersection(directory.parts):
        return False  # in particular, the noise of devel and test must not be used for training
    return bool(_BACKGROUND_PATH.search(str(directory).lower()))


def _report_missing_conditions(corpus: Corpus, set_name: str) -> None:
    present = {(utterance.name, utterance.condition) for utterance in corpus.sets.get(set_name, [])}
    for name in sorted({name for name, _ in present}):
        missing_directories = [
            directory
            for directory, condition in CONDITIONS_BY_DIRECTORY.items()
            if (name, condition) not in present
        ]
        if missing_directories:
            location = f"{set_name}/isolated/{' and '.join(missing_directories)}"
            corpus.problems.append(f"{name}.wav is missing from {location}: restore it")
