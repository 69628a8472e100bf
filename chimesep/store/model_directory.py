"""The layout of a models directory: an artefact per model, or a subdirectory of speaker models."""

import filecmp
import shutil
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from chimesep.messages import InputError, log, suggest_name
from chimesep.store.artefact import Artefact
from chimesep.store.files import escape_filename, is_system_file
from chimesep.store.output import write_file

VOICES_DIRECTORY = "voices"  # the subdirectory of enrolled speakers
SPEAKER_MODEL_KINDS = ("nhmm", "plca", "exemplars")  # each kind is also a subdirectory's name
SHARED_MODEL_KINDS = (
    "bases",
    "beamformer",
    "gmm",
    "mapping",
    "network",
    "sid-model",
    "speaker-network",
)


def open_model(path: Path, name: str, kind: str) -> Artefact:
    """Open the model file `path`, or `name`.npz if `path` is a models directory."""
    if path.is_dir() and not (path := path / f"{name}.npz").exists():
        raise InputError(
            f"{path.parent} has no {path.name}: give the models directory that a make target "
            "wrote, such as data/cache/demo/models. Tuned methods need PRESET=tuned there, and "
            "speaker identification needs a corpus without unseen speakers"
        )
    return Artefact(path, kind)


def open_speaker_models(
    models: Path, speakers: Sequence[str] | None, kind: str
) -> dict[str, Artefact]:
    """Open the models of one kind for `speakers`, or for all speakers, and return them by name."""
    directory = models / kind if (models / kind).is_dir() else models
    if not any(Artefact(path).kind == kind for path in list_speaker_paths(directory)):
        raise InputError(
            f"{directory} holds no {kind} models: give the models directory that make ssc wrote. "
            "Tuned methods need PRESET=tuned there"
        )
    index = SpeakerIndex(directory, kind)
    artefacts = {}
    for speaker in speakers or index.names:
        if not (path := index.find_path(speaker)):
            hint = suggest_name(speaker, index.names)
            raise InputError(f"{directory} has no model of speaker {speaker}: {hint}")
        artefacts[speaker] = Artefact(path, kind)
    return artefacts


class SpeakerIndex:
    """The artefacts of one kind in a directory, indexed by the speaker name in their headers.

    File names are not reliable: users copy and rename files, and earlier releases did not shorten
    long names. Only an unreadable file is indexed by its file name.
    """

    def __init__(self, directory: Path, kind: str) -> None:
        self._directory = directory
        self._names: dict[Path, str] = {}
        self._unreadable_paths: set[Path] = set()
        for path in list_speaker_paths(directory):
            try:
                self._names[path] = Artefact(path, kind).info["speaker"]
            except InputError, KeyError, OSError:
                self._names[path] = unquote(path.stem, errors="surrogateescape")
                self._unreadable_paths.add(path)

    @property
    def names(self) -> list[str]:
        """The speakers' names, in the order of their file names."""
        return list(dict.fromkeys(self._names.values()))

    def find_path(self, speaker: str) -> Path | None:
        """Return the speaker's file, or None. Raise InputError if there are several."""
        speaker = normalise_speaker_name(speaker)
        default_path = get_speaker_path(self._directory, speaker)
        paths = [
            path
            for path, name in self._names.items()
            if normalise_speaker_name(name) == speaker
            or (path == default_path and path in self._unreadable_paths)
        ]
        if len(paths) > 1:
            raise InputError(
                f"{self._directory} has {len(paths)} files of speaker {speaker} "
                f"({', '.join(path.name for path in paths)}): keep one, and move or delete the rest"
            )
        return paths[0] if paths else None


def normalise_speaker_name(name: str) -> str:
    """Return the name in Unicode NFC, in which a letter and its accent are one code point."""
    return unicodedata.normalize("NFC", name)


def resolve_speaker_name(name: str, known_names: Collection[str]) -> str:
    """Return the member of `known_names` that is canonically equivalent to `name`, or `name`."""
    if name in known_names:
        return name
    by_normal_form = {normalise_speaker_name(known): known for known in known_names}
    return by_normal_form.get(normalise_speaker_name(name), name)


def list_corpus_speakers(directory: Path) -> set[str]:
    """Return the names of the speakers that have atoms or an N-HMM from a corpus."""
    names = {Artefact(path).info["speaker"] for path in list_speaker_paths(directory / "nhmm")}
    bases_path = directory / "bases.npz"
    return names.union(Artefact(bases_path)["speakers"].tolist() if bases_path.exists() else [])


def plan_model_copies(source: Path, destination: Path) -> dict[Path, Path]:
    """Return the destination path of each corpus model in `source` that `destination` lacks.

    Enrolled speakers, other artefacts and other subdirectories, such as backups, are excluded.
    Raise InputError if a copy would replace a different file.
    """
    if source.resolve() == destination.resolve():
        return {}
    paths = _list_models(source, SHARED_MODEL_KINDS + SPEAKER_MODEL_KINDS)
    for kind in SPEAKER_MODEL_KINDS:
        paths += _list_models(source / kind, [kind])
    copies = {}
    for path in paths:
        copy_path = destination / path.relative_to(source)
        if not copy_path.exists():
            copies[path] = copy_path
        elif not filecmp.cmp(path, copy_path):
            raise InputError(f"{copy_path} is a different model: save to a new directory")
    return copies


def copy_models(copies: Mapping[Path, Path]) -> None:
    """Carry out the result of `plan_model_copies`, preserving permissions and times."""
    for path, copy_path in copies.items():
        with write_file(copy_path) as temporary:
            temporary.touch(0o600)  # the source may be private
            shutil.copy2(path, temporary)


def _list_models(directory: Path, kinds: Collection[str]) -> list[Path]:
    paths = []
    for path in list_speaker_paths(directory):
        try:
            if Artefact(path).kind in kinds:
                paths.append(path)
        except InputError, IsADirectoryError:
            log.warning("%s is not a readable model, so it is not copied", path)
    return paths


def list_speaker_paths(directory: Path) -> list[Path]:
    """Return the sorted .npz files of a directory, without hidden files."""
    return [path for path in sorted(directory.glob("*.npz")) if not is_system_file(path.name)]


def get_speaker_path(directory: Path, speaker: str) -> Path:
    """Return the path for a new artefact of a speaker, whose name may contain any character."""
    return directory / f"{escape_filename(speaker)}.npz"
