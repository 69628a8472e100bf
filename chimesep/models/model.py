"""The base class of the models, which stores each model as an artefact, and shared types."""

import os
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypedDict

from chimesep.messages import InputError, suggest_name
from chimesep.store.artefact import Arrays, Artefact, write_artefact
from chimesep.store.files import expand_path

# The built-in `map`, or a parallel equivalent that keeps the order of the items.
type MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
# `checkpoint(label, compute)` returns `compute()`, or its stored result from an interrupted run.
type Checkpointer = Callable[[str, Callable[[], Arrays]], Arrays]

SETTINGS_HEADER_KEYS = ("settings", "changes")


class ArtefactContent(TypedDict):
    """The content of an artefact. docs/stages.md describes the format."""

    arrays: Arrays
    traits: dict[str, Any]
    info: dict[str, Any]


class Model(ABC):
    """A trained model that is stored as one artefact of the given `kind`."""

    kind: ClassVar[str]

    @abstractmethod
    def to_artefact(self) -> ArtefactContent:
        """Return the arrays and metadata that represent the model."""

    @classmethod
    @abstractmethod
    def from_artefact(cls, artefact: Artefact) -> Self:
        """Return the model that is stored in an open artefact."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically to one .npz file. A leading ~ in `path` is expanded."""
        self._write_artefact(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` or a stage wrote, in this release or an earlier one.

        A leading ~ in `path` is expanded.
        """
        artefact = Artefact(expand_path(os.fspath(path)), cls.kind)
        model = cls.from_artefact(artefact)
        # A stage stores its settings and the traits of its inputs, which `save` must preserve.
        # The models are frozen dataclasses, so plain assignment is not possible.
        vars(model)["_loaded_header"] = artefact.header
        return model

    def _write_artefact(self, path: str | os.PathLike[str], **header_fields: Any) -> None:
        loaded_header = vars(self).get("_loaded_header", {})
        content = self.to_artefact()
        write_artefact(
            expand_path(os.fspath(path)),
            self.kind,
            content["arrays"],
            traits=loaded_header.get("traits", {}) | content["traits"],
            info=loaded_header.get("info", {}) | content["info"],
            **{key: loaded_header[key] for key in SETTINGS_HEADER_KEYS if key in loaded_header},
            **header_fields,
        )


def run_without_checkpoint(_label: str, compute: Callable[[], Arrays]) -> Arrays:
    """Return `compute()`. This is the `Checkpointer` that stores nothing."""
    return compute()


def get_speaker_entry[Value](values: Mapping[str, Value], speaker: str) -> Value:
    """Return `values[speaker]`, or raise an InputError that suggests a known speaker.

    Names that differ only in their Unicode normal form match. An exact match has priority.
    """
    if speaker in values:
        return values[speaker]
    normalised_name = unicodedata.normalize("NFC", str(speaker))
    for name in values:
        if unicodedata.normalize("NFC", name) == normalised_name:
            return values[name]
    raise InputError(f"the model has no speaker {speaker}: {suggest_name(normalised_name, values)}")


def get_speaker_index(speakers: Sequence[str], speaker: str) -> int:
    """Return the index of `speaker` in `speakers`. Names match as in `get_speaker_entry`."""
    return get_speaker_entry({name: index for index, name in enumerate(speakers)}, speaker)
