"""The reader for SphinxTrain's layout, as in CMU AN4.

etc/NAME_SET.fileids lists the audio files under wav/, and etc/NAME_SET.transcription their words.
A file's directory is its speaker.
"""

import re
from pathlib import Path, PurePosixPath

from chimesep.corpus.kaldi import SET_NAMES, read_genders
from chimesep.corpus.manifest import Corpus, Utterance
from chimesep.messages import InputError
from chimesep.store.audio import Clip
from chimesep.store.files import is_audio
from chimesep.store.text import read_rows

FILLER_PATTERN = re.compile(r"<(/?s|sil)>|\+\+.*\+\+", re.IGNORECASE)
VARIANT_PATTERN = re.compile(r"(?<=.)\(\d+\)$")  # the number of a pronunciation, as in AND(2)


def matches_layout(files: list[Path]) -> bool:
    """Return whether any file has the suffix .fileids."""
    return any(path.suffix == ".fileids" for path in files)


def read_corpus(root: Path, files: list[Path]) -> Corpus:
    """Read a set from each file whose name ends in train, dev or test, and then .fileids."""
    audio_paths = {path.with_suffix(""): path for path in files if is_audio(path)}
    corpus = Corpus()
    for path in files:
        set_name = SET_NAMES.get(re.split(r"[_.-]", path.stem.lower())[-1])
        if path.suffix == ".fileids" and set_name:
            if set_name in corpus.sets:
                raise InputError(f"{root} has several lists of the set {set_name}: keep only one")
            base_directory = path.parent if path.parent == root else path.parent.parent
            corpus.sets[set_name] = _read_set(path, base_directory, audio_paths, corpus.problems)
    if "train" not in corpus.sets:
        raise InputError(f"{root} has no training list: name it such as etc/an4_train.fileids")
    return corpus


def _read_set(
    list_path: Path, base_directory: Path, audio_paths: dict[Path, Path], problems: list[str]
) -> list[Utterance]:
    text_path = list_path.with_suffix(".transcription")
    file_rows, text_rows = list(read_rows(list_path, maxsplit=0)), list(read_rows(text_path))
    if len(file_rows) != len(text_rows):
        raise InputError(
            f"{list_path} has {len(file_rows)} lines, but {text_path} has {len(text_rows)}: "
            "give one transcript for each file, in the same order"
        )
    fillers = {
        fields[0] for path in list_path.parent.glob("*.filler") for _, fields in read_rows(path)
    }
    genders = read_genders(base_directory / "spk2gender")
    file_ids = [PurePosixPath(text.replace("\\", "/")) for _, (text,) in file_rows]
    has_unique_names = len({file_id.name for file_id in file_ids}) == len(file_ids)
    utterances = []
    for file_id, (location, tokens) in zip(file_ids, text_rows, strict=True):
        speaker = file_id.parent.name
        audio_path = audio_paths.get(base_directory / "wav" / file_id)
        label = tokens.pop()[1:-1] if re.fullmatch(r"\(.*\)", tokens[-1]) else file_id.name
        words = [VARIANT_PATTERN.sub("", token) for token in tokens]
        words = [word for word in words if not (word in fillers or FILLER_PATTERN.fullmatch(word))]
        if PurePosixPath(label).name.casefold() != file_id.name.casefold():
            problems.append(
                f"{location} is the transcript of {label}, but the same line of {list_path.name} "
                f"is {file_id}: put both files in the same order"
            )
        elif not audio_path:
            problems.append(
                f"{base_directory / 'wav' / file_id} has no audio file: add it, or remove its lines"
            )
        elif not speaker:
            problems.append(
                f"{list_path} has {file_id}, without a speaker: put each speaker's files in a "
                "directory"
            )
        else:
            name = file_id.name if has_unique_names else f"{speaker}_{file_id.name}"
            gender = genders.get(speaker, "")
            clip = Clip(str(audio_path))
            utterances.append(Utterance(name, speaker, tuple(words), clip, gender=gender))
    return utterances
