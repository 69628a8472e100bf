"""Earlier versions of a cache's artefacts, so that returning to a setting recomputes nothing."""

import hashlib
import os
import re
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chimesep.messages import InputError
from chimesep.store.artefact import Artefact
from chimesep.store.files import hash_file_metadata
from chimesep.store.output import MANIFEST_NAME, OutputDirectory

VERSIONS_DIRECTORY = ".versions"
ARTEFACT_LINK = "0"  # the files written with the artefact are numbered from 1


@dataclass(frozen=True)
class VersionStore:
    """One directory of hard links for each version.

    A link takes no space while its version is in use. It also preserves the modification time,
    on which the fingerprints of later stages depend.
    """

    cache: Path

    def store_version(self, fingerprint: str, output: Path, files: Sequence[str]) -> None:
        """Link a finished artefact, and the files that were written with it."""
        entry = self._get_entry_path(fingerprint, output if files else output.name)
        shutil.rmtree(entry, ignore_errors=True)
        entry.mkdir(parents=True)
        try:
            # The artefact comes last, so that its presence implies a complete entry.
            for index, path in reversed(list(enumerate([str(output), *files]))):
                os.link(path, entry / str(index))
        except OSError:  # another file system, or one without hard links
            shutil.rmtree(entry)

    def restore_version(self, fingerprint: str, output: Path) -> bool:
        """Restore the version with this fingerprint, and return whether there was an intact one.

        An artefact without other files can be restored to any directory.
        """
        for key in output, output.name:
            with suppress(InputError, OSError, zipfile.BadZipFile):
                self._restore_entry(self._get_entry_path(fingerprint, key), output)
                return True
        return False

    def measure_disk_usage(self) -> tuple[int, int]:
        """Return the bytes in the cache, and the bytes that `remove_unused` would free."""
        sizes = {status.st_ino: status.st_size for status in _stat_files([self.cache])}
        unused = _stat_files(self._list_unused_entries())
        link_counts = Counter(status.st_ino for status in unused)
        freed = {
            status.st_ino for status in unused if status.st_nlink == link_counts[status.st_ino]
        }
        return sum(sizes.values()), sum(sizes[inode] for inode in freed)

    def remove_unused(self) -> None:
        """Delete the versions that are not in use."""
        for entry in self._list_unused_entries():
            shutil.rmtree(entry)

    def _restore_entry(self, entry: Path, output: Path) -> None:
        header = Artefact(entry / ARTEFACT_LINK).header
        links = [entry / str(index) for index in range(1 + len(header["files"]))]
        paths = [Path(os.path.normpath(output.parent / name)) for name in header["files"]]
        # Editing a file in place also changes its link here.
        is_edited = header["files_stamp"] != hash_file_metadata(links[1:], header["files"])
        with zipfile.ZipFile(links[0]) as archive:
            if is_edited or archive.testzip():
                raise InputError(f"{entry} is damaged")
        # Tables and reports are beside their artefact, where users may have edited them.
        has_manifest = (output.parent / MANIFEST_NAME).exists()
        is_results = has_manifest or not output.is_relative_to(self.cache)
        directory = OutputDirectory(output.parent, tracked=is_results)
        directory.check_paths_replaceable(paths)
        for link, path in reversed(list(zip(links, [output, *paths], strict=True))):
            with directory.write_file(path) as temporary:
                temporary.unlink(missing_ok=True)
                os.link(link, temporary)

    def _list_unused_entries(self) -> list[Path]:
        return [
            entry
            for entry in (self.cache / VERSIONS_DIRECTORY).glob("*")
            if re.fullmatch("[0-9a-f]{64}", entry.name)
            and not ((link := entry / ARTEFACT_LINK).exists() and link.stat().st_nlink > 1)
        ]

    def _get_entry_path(self, fingerprint: str, key: Path | str) -> Path:
        digest = hashlib.sha256(f"{fingerprint} {key!a}".encode()).hexdigest()
        return self.cache / VERSIONS_DIRECTORY / digest


def _stat_files(directories: Iterable[Path]) -> list[os.stat_result]:
    paths = (path for directory in directories for path in directory.rglob("*"))
    return [path.lstat() for path in paths if path.is_file()]
