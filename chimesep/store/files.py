"""Finding, naming and locking files, and detecting changes to them."""

import errno
import fcntl
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from chimesep.messages import InputError, log

AUDIO_SUFFIXES = {".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".sph"}
AUDIO_SUFFIXES |= {".m4a", ".mp4", ".aac", ".webm", ".mka", ".oga", ".caf", ".wma", ".amr", ".3gp"}
MAX_ESCAPED_LENGTH = 230  # leaves room for suffixes within a file name's 255 bytes
SHORTENED_LENGTH = 80
LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)  # Lustre, NFS


def expand_path(text: str) -> Path:
    """Return the path with a leading ~ expanded, as a shell does."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's raises for an unknown ~user


def list_files(root: Path) -> list[Path]:
    """Return the files under `root`, sorted, following symbolic links and omitting system files."""
    files: list[Path] = []

    def visit_directory(directory: Path, ancestors: frozenset[Path]) -> None:
        real_path = directory.resolve()
        if real_path in ancestors:  # a cycle of links
            return
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
            if is_system_file(entry.name):
                continue
            if entry.is_dir():
                visit_directory(directory / entry.name, ancestors | {real_path})
            else:
                files.append(directory / entry.name)

    visit_directory(root, frozenset())
    return files


def is_system_file(name: str) -> bool:
    """Return whether a name is hidden, or was added by an archiver or the file system."""
    return name.startswith(".") or name in ("__MACOSX", "lost+found")


def is_audio(path: Path) -> bool:
    """Return whether the path has an audio suffix, in any case."""
    return path.suffix.lower() in AUDIO_SUFFIXES


def list_audio_files(source: Path) -> list[Path]:
    """Return the absolute paths of the audio under a directory, or of `source` if it is a file."""
    files = list(filter(is_audio, list_files(source))) if source.is_dir() else [source]
    if not files:
        raise InputError(f"{source} contains no audio: give a directory of WAV or FLAC files")
    return [path.absolute() for path in files]


def hash_file_metadata(paths: Sequence[str | Path], names: Sequence[str] | None = None) -> str:
    """Return a digest of each file's name, size and modification time.

    Without `names`, the digest also covers the file's identity, so that it changes if two files of
    equal size and time are swapped. `names` are for a stage's own outputs: they replace the paths,
    and the digest is then independent of the files' location.
    """
    digest = hashlib.sha256()
    for path, name in zip(paths, names or map(str, paths), strict=True):
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each of 20,000 files is too slow
            digest.update(f"{name!a} {status.st_size} {status.st_mtime_ns}".encode())
            if names is None:
                # The cache's hard links change the ctime, so a linked file counts by its inode.
                identity = status.st_ino if status.st_nlink > 1 else status.st_ctime_ns
                digest.update(f" {identity}".encode())
        except FileNotFoundError:
            digest.update(f"{name!a} missing".encode())
    return digest.hexdigest()


def escape_filename(text: str) -> str:
    """Percent-encode text as an ASCII file name that is not hidden and has no separator.

    Different texts give different names. A name that is too long is truncated, and ends in a hash.
    """
    name = quote(text, safe="", errors="surrogateescape")
    if name.startswith("."):
        name = f"%2E{name[1:]}"
    if len(name) > MAX_ESCAPED_LENGTH:
        name = f"{name[:SHORTENED_LENGTH]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create a directory if necessary, and hold an exclusive lock on it, waiting for other holders.

    Child processes inherit the lock. It is released when the last of them exits.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("a") as file:
        os.set_inheritable(file.fileno(), True)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            log.info("waiting for another run that is using %s", directory)
            fcntl.flock(file, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in LOCKS_UNSUPPORTED:
                raise
            log.warning("%s has no file locks: use it for one run at a time", directory)
        yield
