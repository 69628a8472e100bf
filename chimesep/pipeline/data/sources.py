"""The entries of stages/downloads.yaml, and the checksums and members of their archives."""

import hashlib
import zlib
from collections.abc import Iterator
from io import BufferedRandom
from pathlib import Path, PurePosixPath
from typing import NamedTuple
lazy import zipfile

lazy import msgspec

from chimesep.messages import InputError, suggest_name
lazy from chimesep.store.config import STAGES_DIRECTORY
lazy from chimesep.store.files import is_system_file
lazy from chimesep.store.text import read_yaml


class Source(NamedTuple):
    """One download. It has either `md5`, or `commit` and `sha256`. downloads.yaml explains them."""

    name: str
    credit: str
    size: str
    url: str
    keep: str | list[str]
    md5: dict[str, str]
    commit: str
    sha256: str
    sets: dict[str, str]
    grammar: str
    genders: dict[str, list[str]]

    @property
    def checksums(self) -> dict[str, str]:
        """The expected checksum of each archive, by file name."""
        return {f"{self.commit}.zip": self.sha256} if self.commit else self.md5

    @property
    def globs(self) -> list[str]:
        """The globs of `keep`, which may be a single one."""
        return [self.keep] if isinstance(self.keep, str) else self.keep

    @property
    def checksum_name(self) -> str:
        """The kind of checksum, for messages."""
        return "SHA-256 content checksum" if self.commit else "MD5 checksum"

    def compute_checksum(self, file: BufferedRandom) -> str:
        """Return the checksum of an archive, or "" if a commit's archive is unreadable.

        GitHub guarantees a commit's files, but not its archive's bytes or top directory. So that
        checksum covers `path NUL size NUL content` of each kept member, in the order of the paths.
        """
        file.seek(0)
        if not self.commit:
            return hashlib.file_digest(file, "md5").hexdigest()
        digest = hashlib.sha256()
        try:
            with zipfile.ZipFile(file) as archive:
                for path, member in sorted(self.list_members(archive).items()):
                    content = archive.read(member)
                    digest.update(f"{path}\0{len(content)}\0".encode() + content)
        except zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError:
            return ""
        return digest.hexdigest()

    def list_members(self, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
        """Return the files that match `keep`, by path. A commit's top directory is removed."""

        def iterate_members() -> Iterator[tuple[str, zipfile.ZipInfo]]:
            for member in archive.infolist():
                path = PurePosixPath(member.filename)
                if path.is_absolute() or ".." in path.parts:
                    raise InputError(
                        f"the archive of {self.name} would write {path}, outside the output "
                        "directory"
                    )
                if self.commit:
                    path = PurePosixPath(*path.parts[1:])
                is_excluded = member.is_dir() or any(map(is_system_file, path.parts))
                if any(map(path.match, self.globs)) and not is_excluded:
                    yield str(path), member

        return dict(iterate_members())

    def get_set_name(self, path: str) -> str:
        """Return the subdirectory for a member: the first set whose glob matches, or else ""."""
        matches = (name for name, glob in self.sets.items() if PurePosixPath(path).match(glob))
        return next(matches, "")


def read_source(name: str, path: Path) -> Source:
    """Return the validated entry `name` of a file in the format of stages/downloads.yaml."""
    entries = read_yaml(path)
    if not isinstance(entries, dict) or name not in entries:
        raise InputError(
            f"{path} has no download named {name}: {suggest_name(name, entries or [])}"
        )
    entry = entries[name]
    example = f"as in {STAGES_DIRECTORY}/downloads.yaml"
    optional = {"sets": {}, "grammar": "", "genders": {}}
    checksum_fields = {"md5": {}, "commit": "", "sha256": ""}
    required = [field for field in Source._fields if field not in optional | checksum_fields]
    fields = set(entry).difference(optional) if isinstance(entry, dict) else set()
    if fields not in ({*required, "md5"}, {*required, "commit", "sha256"}):
        raise InputError(
            f"{path}: {name} needs the fields {', '.join(required)}, and either md5 or commit and "
            f"sha256, {example}"
        )
    values = optional | checksum_fields | entry
    for field, value_type in Source.__annotations__.items():
        try:
            msgspec.convert(values[field], value_type)
        except msgspec.ValidationError as error:
            raise InputError(f"{path}: {name}.{field}: {error}. Write it {example}") from None
    source = Source(**values)
    if not source.checksums or not all([source.keep, *source.globs, *source.sets.values()]):
        raise InputError(f"{path}: {name} has an empty glob, md5 or commit. Write it {example}")
    return source
