"""One run of a stage: its fingerprint, its checkpoints and its output artefact."""

import copy
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from msgspec.structs import asdict

from chimesep.code_digest import compute_code_digest
from chimesep.messages import InputError, log
from chimesep.runner.workers import RunContext
from chimesep.store.artefact import Arrays, Artefact, pack_records, write_artefact
from chimesep.store.config import flatten_settings, get_changed_settings
from chimesep.store.files import hash_file_metadata
from chimesep.store.output import OutputDirectory, check_not_input

CHECKPOINT_SECONDS = 20
NUMERICAL_LIBRARIES = ("numba", "numpy", "scipy")


class Stage:
    """The computation of one artefact of a `kind`, by the code in `module`.

    The fingerprint covers the module with all that it imports from chimesep, the versions of the
    numerical libraries, and everything given to `add_dependencies`.
    """

    def __init__(self, kind: str, output: Path, context: RunContext, module: str) -> None:
        self.kind, self.output, self.context = kind, output.absolute(), context
        self.settings = context.settings
        self.fingerprint = ""  # set by `is_current`
        self._module = module
        self._inputs: list[Artefact] = []
        self._files: list[str | Path] = []
        self._setting_keys: list[str] = []
        self._options: dict[str, object] = {}
        self._start_time = time.monotonic()

    def add_dependencies(
        self,
        *,
        inputs: Iterable[Artefact] = (),
        files: Iterable[str | Path] = (),
        settings: Iterable[str] = (),
        **options: object,
    ) -> None:
        """Add to the fingerprint.

        `inputs` count by their digests, and `files` by their metadata. `settings` are sections, or
        keys such as features.span. `options` are any JSON values, and are stored in the header.
        """
        self._inputs = [*self._inputs, *inputs]
        self._files = [*self._files, *files]
        self._setting_keys = [*self._setting_keys, *settings]
        self._options = self._options | options

    def derive_stage(self, output: Path, kind: str = "") -> Self:
        """Return a stage with the same dependencies and another output, such as a speaker's."""
        derived = copy.copy(self)
        derived.output, derived.kind = output.absolute(), kind or self.kind
        return derived

    @property
    def traits(self) -> dict[str, Any]:
        """The traits that the inputs share, and that the output inherits."""
        return merge_traits(self._inputs)

    def is_current(self) -> bool:
        """Return whether the artefact, and the files written with it, are up to date.

        If make's cache holds a version with this fingerprint, that version is restored.
        """
        self.context.check_overrides_used(self._setting_keys)
        merge_traits(self._inputs)  # incompatible inputs must fail before the work
        check_not_input(self.output, [artefact.path for artefact in self._inputs])
        OutputDirectory(self.output.parent).check_paths_replaceable([self.output])
        self.fingerprint = self._compute_fingerprint()
        if self.context.force:
            self._remove_checkpoints()
            return False
        if self._has_intact_output():
            log.info("%s is up to date", self.output)
            return True
        versions = self.context.versions
        if versions and versions.restore_version(self.fingerprint, self.output):
            log.info("restored %s", self.output)
            return True
        for checkpoint in self._checkpoint_directory.glob("*"):
            if not checkpoint.name.startswith((self.fingerprint, ".")):
                checkpoint.unlink(missing_ok=True)
        return False

    def map_items[Item](
        self, function: Callable[[Item], Arrays], items: Sequence[Item], label: str
    ) -> list[Arrays]:
        """Compute a record for each item in parallel, resuming from earlier checkpoints."""
        records: list[Arrays] = []
        with suppress(InputError, FileNotFoundError):
            while len(records) < len(items):
                path = self._get_checkpoint_path(f"{label} {len(records)}")
                records += Artefact(path).read_records()
        if records:
            log.info("%s: resuming after %d of %d", label, len(records), len(items))
        saved_count, save_time = len(records), time.monotonic()
        for record in self.context.parallel_map(function, items[saved_count:], label):
            records.append(record)
            if time.monotonic() - save_time > CHECKPOINT_SECONDS:
                path = self._get_checkpoint_path(f"{label} {saved_count}")
                write_artefact(path, "part", pack_records(records[saved_count:]))
                saved_count, save_time = len(records), time.monotonic()
        return records

    def make_local_map(self, label: str) -> Callable[..., Iterable[Any]]:
        """Return a parallel `map` for a model's `fit`. It shows progress, and uses no cluster."""
        return partial(self.context.local.parallel_map, label=label)

    def run_with_checkpoint(self, label: str, compute: Callable[[], Arrays]) -> Arrays:
        """Return `compute()`, or its stored result if an interrupted run got this far."""
        with suppress(InputError, FileNotFoundError):
            return Artefact(self._get_checkpoint_path(label)).read_arrays()
        arrays = compute()
        write_artefact(self._get_checkpoint_path(label), "part", arrays)
        return arrays

    def open_audio_directory(self, root: Path) -> OutputDirectory:
        """Return the directory for the audio that a stage writes beside its artefact."""
        in_cache = self.context.is_make_run
        return OutputDirectory(root.absolute(), force=self.context.force, tracked=not in_cache)

    def save(
        self,
        arrays: Arrays,
        *,
        traits: Mapping[str, Any] | None = None,
        info: Mapping[str, Any] | None = None,
        files: Iterable[str | Path] = (),
        main_file: Path | None = None,
    ) -> None:
        """Write the artefact, with `traits` in addition to those of the inputs.

        `files` are the other files that the stage wrote. The log names `main_file`, if it is given,
        in place of the artefact.
        """
        directory = self.output.parent
        names = sorted({os.path.relpath(file, directory) for file in files})
        paths = [os.path.normpath(directory / name) for name in names]
        if missing := [path for path in paths if not Path(path).exists()]:
            self._remove_checkpoints()  # a checkpoint records the file as written
            raise InputError(f"{missing[0]} was deleted while the stage ran: run it again")
        settings = self._collect_settings()
        changed = {
            key: value
            for key, value in get_changed_settings(self.settings).items()
            if key in settings or key.split(".")[0] in settings
        }
        write_artefact(
            self.output,
            self.kind,
            arrays,
            traits=self.traits | dict(traits or {}),
            info=info,
            temporary_directory=self._checkpoint_directory,
            settings=settings,
            changes=collect_changed_settings(self._inputs) | changed,
            fingerprint=self.fingerprint,
            files=names,
            files_stamp=hash_file_metadata(paths, names),
        )
        self._remove_checkpoints()
        if self.context.versions:
            self.context.versions.store_version(self.fingerprint, self.output, paths)
        log.info(
            "wrote %s in %.1f s", main_file or self.output, time.monotonic() - self._start_time
        )

    def _collect_settings(self) -> dict[str, Any]:
        values = flatten_settings(self.settings)
        return {
            key: values[key] if "." in key else asdict(getattr(self.settings, key))
            for key in self._setting_keys
        } | self._options

    def _compute_fingerprint(self) -> str:
        parts = [
            self.kind,
            compute_code_digest(self._module),
            _get_library_versions(),
            self._collect_settings(),
            [artefact.digest for artefact in self._inputs],
            hash_file_metadata(sorted(set(map(str, self._files)))),
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _has_intact_output(self) -> bool:
        with suppress(InputError, FileNotFoundError, KeyError):
            header = Artefact(self.output).header
            if header["fingerprint"] == self.fingerprint:
                paths = [os.path.normpath(self.output.parent / name) for name in header["files"]]
                return header["files_stamp"] == hash_file_metadata(paths, header["files"])
        return False

    @property
    def _checkpoint_directory(self) -> Path:
        return self.output.with_name(f".{self.output.name}.partial")

    def _get_checkpoint_path(self, label: str) -> Path:
        return self._checkpoint_directory / f"{self.fingerprint} {label}.npz"

    def _remove_checkpoints(self) -> None:
        shutil.rmtree(self._checkpoint_directory, ignore_errors=True)


def collect_changed_settings(artefacts: Iterable[Artefact]) -> dict[str, str]:
    """Return the non-default settings of all stages that led to these artefacts."""
    return {**artefact.header.get("changes", {}) for artefact in artefacts}


def merge_traits(artefacts: Sequence[Artefact]) -> dict[str, Any]:
    """Return the traits of all artefacts, such as the sample rate. A conflict is an InputError."""
    first_holders: dict[str, Artefact] = {}
    for artefact in artefacts:
        for name, value in artefact.traits.items():
            first = first_holders.setdefault(name, artefact)
            if first.traits[name] != value:
                raise InputError(
                    f"{artefact.path} and {first.path} differ in their {name}"
                    f"{_format_difference(value, first.traits[name])}: "
                    f"compute both with the same {name}"
                )
    return {name: artefact.traits[name] for name, artefact in first_holders.items()}


def _format_difference(first: Any, second: Any) -> str:
    if isinstance(first, dict):
        key = next(key for key in first | second if first.get(key) != second.get(key))
        text = f" ({key} is {first.get(key)} and {second.get(key)})"
    else:
        text = f" ({first} and {second})"
    return text if len(text) < 80 else ""


@cache
def _get_library_versions() -> list[str]:
    return [version(library) for library in NUMERICAL_LIBRARIES]
