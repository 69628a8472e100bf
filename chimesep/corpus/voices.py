"""The reader for untranscribed speech with one directory per speaker, such as LibriSpeech."""

from pathlib import Path

from chimesep.corpus.kaldi import read_genders
from chimesep.corpus.manifest import Utterance, make_natural_sort_key
from chimesep.messages import InputError
from chimesep.store.audio import Clip
from chimesep.store.files import is_audio, is_system_file, list_files
from chimesep.store.text import read_text


def read_speaker_directories(root: Path) -> list[Utterance]:
    """Return an utterance for each audio file. Its speaker is its top-level directory's name."""
    speakers = [
        path.name for path in root.iterdir() if path.is_dir() and not is_system_file(path.name)
    ]
    genders = _read_librispeech_genders(root) | read_genders(root / "spk2gender")
    utterances = []
    for speaker in sorted(speakers, key=make_natural_sort_key):
        gender = genders.get(speaker, "")
        for path in filter(is_audio, list_files(root.absolute() / speaker)):
            name = str(path.relative_to(root.absolute()))
            utterances.append(Utterance(name, speaker, (), Clip(str(path)), gender=gender))
    if len({utterance.speaker for utterance in utterances}) < 2:
        raise InputError(
            f"{root} must contain a directory of recordings for each of at least two speakers"
        )
    return utterances


def _read_librispeech_genders(root: Path) -> dict[str, str]:
    paths = root.parent / "SPEAKERS.TXT", root / "SPEAKERS.TXT"
    text = "\n".join(read_text(path) for path in paths if path.is_file())
    rows = (line.replace("|", " ").split() for line in text.splitlines())
    return {row[0]: row[1].lower() for row in rows if row[1:2] in (["F"], ["M"], ["f"], ["m"])}
