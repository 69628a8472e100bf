"""Writing files. Every output goes through `write_file`; `OutputDirectory` protects users' files.

A path that the user names is replaced. A path that chimesep derives, such as a file in an output
directory, is replaced only if chimesep wrote it and it has not been edited since.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from chimesep.messages import InputError, raise_problems

MANIFEST_NAME = ".chimesep-outputs"
MAX_FILENAME_BYTES = 255
# An artefact is a ZIP archive whose first member has this name, which ends at byte 40.
ARTEFACT_SIGNATURE = b"header.npy"
ARTEFACT_SIGNATURE_END = 40


@contextmanager
def write_file(
    path: Path, *, sync: bool = True, temporary_directory: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path, and atomically move it to `path` if the block succeeds.

    A replaced file keeps its permissions. `sync` flushes the data to the disk before the move, so
    that delayed write errors are raised; turn it off only for files that can be recomputed.
    """
    check_output_path(path)
    directory = temporary_directory or path.parent
    directory.mkdir(parents=True, exist_ok=True)
    temporary = directory / f".{secrets.token_hex(8)}.tmp"
    try:
        if is_replacing := path.exists():
            temporary.touch(0o600)  # `path` may be private
        yield temporary
        if sync:
            with temporary.open("rb") as file:
                os.fsync(file.fileno())
        if is_replacing:
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path.absolute())) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_content(path: Path, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8 with unchanged line endings, through `write_file`."""
    with write_file(path) as temporary:
        temporary.write_bytes(_encode_content(content))


def check_output_path(path: Path) -> None:
    """Raise InputError unless `path` can name a regular file. Call this before long work."""
    if path == Path("-") or path.absolute().parent == Path("/dev"):
        raise InputError(f"cannot write to the stream {path}: give a file or directory to -o")
    if (size := len(os.fsencode(path.name))) > MAX_FILENAME_BYTES:
        raise InputError(
            f"the name of {path} has {size} bytes, and the limit is {MAX_FILENAME_BYTES}: "
            "use a shorter name"
        )
    if path.exists() and not path.is_file():
        raise InputError(f"{path} exists and is not a regular file: give another path to -o")


def check_not_input(output: Path, inputs: Iterable[str | Path]) -> None:
    """Raise InputError if `output` is one of `inputs`, under any name or link."""
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is also an input: give another path to -o")


def is_artefact_file(path: Path) -> bool:
    """Return whether a file starts as an artefact does, even if the rest is damaged."""
    with path.open("rb") as file:
        return file.read(ARTEFACT_SIGNATURE_END).endswith(ARTEFACT_SIGNATURE)


class OutputDirectory:
    """A directory that may hold both chimesep's outputs and the user's files.

    A hidden manifest lists the relative path, SHA-256 and source of every file written. It is only
    appended to, so threads and processes can share a directory. A `source` identifies the input
    that a file was computed from: the output of one source does not replace that of another.

    `force` is the value of --force, or None if the command never replaces users' files.
    `tracked=False` is for make's cache, where every file is chimesep's.
    """

    def __init__(self, root: Path, *, force: bool | None = None, tracked: bool = True) -> None:
        if root == Path("-"):
            check_output_path(root)
        if root.exists() and not root.is_dir():
            raise InputError(f"{root} exists and is not a directory: give another path")
        self.root, self._force, self._tracked = root, force, tracked

    def is_generated(self, path: Path, source: str = "") -> bool:
        """Return whether chimesep wrote `path` from `source`, and it is unchanged since.

        An artefact identifies itself, so it needs no manifest entry.
        """
        if not path.is_file():
            return False
        if is_artefact_file(path):
            return True
        entries = self._manifest.get(self._get_name(path))
        return entries is not None and (_hash_file(path), source) in entries

    def check_paths_replaceable(self, paths: Iterable[Path], source: str = "") -> None:
        """Raise one InputError for all `paths` whose replacement would lose data."""
        problems = []
        for path in paths:
            check_output_path(path)
            if self._force or not self._tracked or not path.exists() or not path.stat().st_size:
                continue
            if not self.is_generated(path, source):
                problems.append(self._describe_conflict(path))
        if len(problems) == 1:
            raise InputError(problems[0])
        raise_problems(problems, self.root)

    @contextmanager
    def write_file(self, path: Path, source: str = "") -> Iterator[Path]:
        """Check `path`, write it as the function `write_file` does, and add it to the manifest."""
        self.check_paths_replaceable([path], source)
        with write_file(path, sync=False) as temporary:
            yield temporary
            if self._tracked and not is_artefact_file(temporary):
                self._record_file(path, _hash_file(temporary), source)

    def write_contents(self, contents: Mapping[Path, str | bytes], source: str = "") -> None:
        """Write every file, or none if one of them is not replaceable."""
        self.check_paths_replaceable(contents, source)
        for path, content in contents.items():
            with self.write_file(path, source) as temporary:
                temporary.write_bytes(_encode_content(content))

    def list_generated_files(self, source: str = "") -> list[Path]:
        """Return the unchanged files that were written from `source`."""
        paths = [
            self.root / name
            for name, entries in list(self._manifest.items())
            if any(entry_source == source for _, entry_source in tuple(entries))
        ]
        return [path for path in paths if self.is_generated(path, source)]

    def remove_stale_files(self, source: str, current: Iterable[Path]) -> None:
        """Delete the unchanged files of `source` that are not among the `current` ones."""
        current_names = set(map(self._get_name, current))
        for path in self.list_generated_files(source):
            if self._get_name(path) not in current_names:
                path.unlink()
                with suppress(OSError):  # the directory is not empty
                    path.parent.rmdir()

    def import_manifest(self, other_root: Path) -> None:
        """Add another directory's manifest entries, for files that move here from it."""
        self.root.mkdir(parents=True, exist_ok=True)
        for name, entries in OutputDirectory(other_root)._manifest.items():
            for digest, source in sorted(entries):
                self._record_file(self.root / name, digest, source)

    @cached_property
    def _manifest(self) -> dict[str, set[tuple[str, str]]]:
        """The (digest, source) pairs of every version of each file, by relative path."""
        manifest: dict[str, set[tuple[str, str]]] = defaultdict(set)
        with suppress(FileNotFoundError):
            for line in (self.root / MANIFEST_NAME).read_bytes().splitlines():
                with suppress(TypeError, ValueError):  # a line truncated by a full disk
                    name, digest, source = json.loads(line)
                    if not Path(name).is_absolute() and ".." not in Path(name).parts:
                        manifest[name].add((digest, source))
        return manifest

    def _record_file(self, path: Path, digest: str, source: str) -> None:
        name = self._get_name(path)
        if (digest, source) not in self._manifest[name]:
            self._manifest[name].add((digest, source))
            with (self.root / MANIFEST_NAME).open("a", encoding="ascii") as file:
                # The newline comes first, so that a truncated entry cannot corrupt the next.
                file.write("\n" + json.dumps([name, digest, source]))

    def _describe_conflict(self, path: Path) -> str:
        digests = {digest for digest, _ in self._manifest.get(self._get_name(path), ())}
        if not digests:
            cause = "was not written by chimesep"
        elif _hash_file(path) in digests:
            cause = "is the output of another input"
        else:
            cause = "was edited after chimesep wrote it"
        remedy = "choose another output path" if self._force is None else "use --force"
        return f"{path} {cause}, so it is not replaced: move or delete it, or {remedy}"

    def _get_name(self, path: Path) -> str:
        return path.absolute().relative_to(self.root.absolute()).as_posix()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _encode_content(content: str | bytes) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content
