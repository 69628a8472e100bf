"""Writing tables, plots and reports into a results directory that may hold the user's files."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from chimesep.messages import InputError
lazy from chimesep.runner.stage import Stage
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.output import OutputDirectory


def check_output_suffix(output: Path, suffix: str) -> None:
    """Raise InputError unless `output` has the `suffix`."""
    if output.suffix != suffix:
        raise InputError(f"{output} must end in {suffix}: the other files are named after it")


class ResultFiles:
    """The files beside a stage's artefact. Create this before `stage.is_current` is called.

    All of them have the default `source`, because make's cache restores only such files. So the
    previous artefact's header tells which files in a shared directory belong to this stage.
    """

    def __init__(self, stage: Stage) -> None:
        self._artefact_path = stage.output
        self._directory = OutputDirectory(stage.output.parent)
        self._previous_paths = self._list_recorded_paths()

    def write_contents(self, contents: Mapping[Path, str | bytes]) -> None:
        """Write all files, or none if one would replace a user's file or an edited file."""
        self._directory.write_contents(contents)

    def remove_stale_files(self, inputs: Iterable[Path] = ()) -> None:
        """Delete the unedited files that only the previous artefact listed, except for `inputs`."""
        stale = self._previous_paths - self._list_recorded_paths() - set(map(Path.absolute, inputs))
        if stale:
            self._directory.remove_stale_files(
                "", set(self._directory.list_generated_files()) - stale
            )

    def _list_recorded_paths(self) -> set[Path]:
        with suppress(InputError, FileNotFoundError, KeyError):
            names = Artefact(self._artefact_path).header["files"]
            return {self._directory.root / name for name in names}
        return set()
