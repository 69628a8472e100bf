"""The directories of a run: the default ones, unless that would replace another run's output."""

import csv
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from chimesep.messages import InputError, log
from chimesep.store.artefact import Artefact
from chimesep.store.config import STAGES_DIRECTORY
from chimesep.store.output import OutputDirectory, write_content

CORPUS_ID_FILE = ".corpus"
TABLE_HEADER = "data,split,table,system,condition,metric,value"
TABLE_FILE_PATTERNS = (
    *("{}.md", "{}.tex", "{}.npz", "{}.html", ".{}.html.npz", "{}.png", "{}-activity.png"),
    *("{}-claims.csv", "{}-comparisons.csv", "{}-utterances.csv", "{}.csv"),
)


def claim_directory_name(corpus: Path, parents: Sequence[Path]) -> str:
    """Return the name of the corpus's directory in each parent, and mark those directories.

    It is the name of the corpus, with a hash appended if another corpus already uses that name.
    """
    # The bundled corpus has the same identifier wherever chimesep is installed.
    identifier = str(corpus).removeprefix(f"{STAGES_DIRECTORY.resolve()}/")
    corpus_id = hashlib.sha256(json.dumps(identifier).encode()).hexdigest()
    name = corpus.name
    hashed_name = f"{name}-{corpus_id[:6]}"
    for parent in parents:
        if (parent / hashed_name).exists() or _is_name_in_use(
            parent / corpus.name, corpus, corpus_id
        ):
            name = hashed_name
    if name != corpus.name:
        log.info("another corpus is named %s: this one's directories are %s", corpus.name, name)
    for parent in parents:
        if not (parent / name / CORPUS_ID_FILE).exists():
            write_content(parent / name / CORPUS_ID_FILE, corpus_id)
    return name


def _is_name_in_use(directory: Path, corpus: Path, corpus_id: str) -> bool:
    with suppress(FileNotFoundError):
        stored = (directory / CORPUS_ID_FILE).read_bytes()
        # Format 2 stored the identifier itself.
        return corpus_id not in (stored.decode(), hashlib.sha256(stored).hexdigest())
    # A cache of format 1 has no such file, but its manifests hold the paths of the audio.
    for manifest in directory.glob("*/corpus/train.npz"):
        with suppress(InputError):
            audio = Path(json.loads(Artefact(manifest)["utterances"][0])["clip"][0])
            same_name = {parent.resolve() for parent in audio.parents if parent.name == corpus.name}
            if same_name - {directory.resolve()} and corpus not in same_name:
                return True
    return False


def select_models_directory(cache: Path, split: str) -> str:
    """Return `models`, or `models-devel` for a development run after a test run."""
    if split == "test" or not any(cache.glob("*/corpus/test.npz")):
        return "models"
    log.info("models/ belongs to the test split: this run uses %s", cache / "models-devel")
    return "models-devel"


def select_tables_directory(results: Path, split: str) -> Path:
    """Return `results`, or its subdirectory `devel` for a development run after a test run.

    A test run first moves any development tables from `results` to that subdirectory.
    """
    devel_directory = results / "devel"
    if split == "test":
        _move_devel_tables(results, devel_directory)
    elif _list_table_names(results, "test") or _list_table_names(devel_directory, "devel"):
        log.info("development tables go to %s", devel_directory)
        return devel_directory
    return results


def _move_devel_tables(results: Path, devel_directory: Path) -> None:
    names = _list_table_names(results, "devel")
    paths = [results / pattern.format(name) for name in names for pattern in TABLE_FILE_PATTERNS]
    paths = [*results.glob("challenge/*/devel_*.txt"), *filter(Path.exists, paths)]
    if not paths:
        return
    moves = {path: devel_directory / path.relative_to(results) for path in paths}
    if conflicts := list(filter(Path.exists, moves.values())):
        raise InputError(f"{conflicts[0]} blocks the development tables of {results}: move it")
    OutputDirectory(devel_directory).import_manifest(results)
    for path, destination in moves.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        path.rename(destination)
    log.info("moved the development tables to %s", devel_directory)


def _list_table_names(directory: Path, split: str) -> list[str]:
    """Return the names, such as `chime`, of this split's tables in a directory."""
    names = []
    for path in filter(Path.is_file, directory.glob("*.csv")):
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            is_table = file.readline().startswith(TABLE_HEADER) and path.with_suffix(".md").exists()
            if is_table and next(csv.reader(file), [])[1:2] == [split]:
                names.append(path.stem)
    return names
