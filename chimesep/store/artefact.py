"""Artefacts: plain .npz files with a JSON header. docs/stages.md describes the format."""

import hashlib
import json
import threading
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.format import read_array, write_array

from chimesep.messages import InputError
from chimesep.store.output import is_artefact_file, write_file

FORMAT_VERSION = 3
_CORRUPTION_ERRORS = (zipfile.BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError)

Arrays = dict[str, np.ndarray]


class Artefact:
    """An artefact file, which must be of one of `kinds` if any are given. Arrays load on demand.

    The file stays open, so all reads are consistent even if another process replaces it.
    """

    def __init__(self, path: Path, *kinds: str) -> None:
        self.path = path.absolute()
        self._lock = threading.Lock()
        expected = " or ".join(map(repr, kinds))
        try:
            self._archive = zipfile.ZipFile(self.path)
            self.header: dict[str, Any] = json.loads(self["header"].item())
            self.kind: str = self.header["kind"]
            self.digest: str = self.header["digest"]
            self.traits: dict[str, Any] = self.header["traits"]
            self.info: dict[str, Any] = self.header["info"]
            is_newer = self.header["format"] > FORMAT_VERSION
        except _CORRUPTION_ERRORS:
            if is_artefact_file(self.path) or not self.path.stat().st_size:
                raise self._make_corruption_error() from None
            raise InputError(
                f"{self.path} is not a chimesep artefact: expected an .npz file"
                + (f" of the kind {expected}" if kinds else "")
                + ". --help names the stages that write each input"
            ) from None
        if is_newer:
            raise InputError(f"{self.path} was written by a newer chimesep: upgrade to read it")
        if "span" in self.traits.get("feature settings", {}):  # migration from format 1
            self.traits["span"] = self.traits["feature settings"].pop("span")
        if kinds and self.kind not in kinds:
            raise InputError(
                f"{self.path} is an artefact of the kind {self.kind!r}: give one of the kind "
                + expected
            )

    def __getitem__(self, name: str) -> np.ndarray:
        try:
            with self._lock, self._archive.open(f"{name}.npy") as member:
                array = read_array(member, allow_pickle=False)
                member.read()  # zipfile verifies the checksum at the member's end
                return array
        except (*_CORRUPTION_ERRORS, OSError, SyntaxError, TokenError):
            raise self._make_corruption_error() from None

    @property
    def names(self) -> list[str]:
        """The names of the arrays, without the header."""
        return [name.removesuffix(".npy") for name in self._archive.namelist()][1:]

    def read_arrays(self) -> Arrays:
        """Return all arrays, by name."""
        return {name: self[name] for name in self.names}

    def read_ragged(self, name: str) -> list[np.ndarray]:
        """Return one field of the records that `pack_records` concatenated."""
        return np.split(self[name], np.cumsum(self[f"{name}_lengths"])[:-1])

    def read_records(self, *names: str) -> list[Arrays]:
        """Return the records that `pack_records` concatenated, with these fields or with all."""
        all_names = [name for name in self.names if f"{name}_lengths" in self.names]
        fields = {name: self.read_ragged(name) for name in names or all_names}
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]

    def _make_corruption_error(self) -> InputError:
        return InputError(f"{self.path} is damaged: restore it, or rerun the stage that writes it")


def pack_records(records: Sequence[Arrays]) -> Arrays:
    """Concatenate each field of the records along axis 0, and add its lengths as NAME_lengths."""
    arrays = {}
    for name in records[0]:
        arrays[name] = np.concatenate([record[name] for record in records])
        arrays[f"{name}_lengths"] = np.array([len(record[name]) for record in records])
    return arrays


def write_artefact(
    path: Path,
    kind: str,
    arrays: Mapping[str, np.ndarray],
    *,
    traits: Mapping[str, Any] | None = None,
    info: Mapping[str, Any] | None = None,
    temporary_directory: Path | None = None,
    **provenance: Any,
) -> None:
    """Write an artefact. `provenance` goes into the header, but not into the digest.

    So a rerun that produces the same content does not invalidate later stages.
    """
    content = {"kind": kind, "traits": traits or {}, "info": info or {}}
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    header = {"format": FORMAT_VERSION, **content, "digest": digest.hexdigest(), **provenance}
    with (
        write_file(path, temporary_directory=temporary_directory) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
    ):
        for name, array in {"header": np.array(json.dumps(header).encode()), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)
