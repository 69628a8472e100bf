"""Running a command on several audio files, where a bad file must not stop the others."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from chimesep.messages import InputError, raise_problems
lazy from chimesep.recordings.model_set import Models
lazy from chimesep.runner.workers import RunContext


class FileBatch:
    """The input files of a command, with its models and the errors so far.

    Several files are processed in parallel. The chunks of a single file are processed in parallel
    instead. `setting_keys` are the sections or keys of the settings that the command reads.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        models_path: Path | None,
        context: RunContext,
        setting_keys: Sequence[str],
    ) -> None:
        context.check_overrides_used([*setting_keys, "recordings"])
        parallel_map = partial(context.local.parallel_map, label="working")
        self._paths = paths
        self._problems: list[str] = []
        self._map_files = parallel_map if len(paths) > 1 else map
        map_chunks = map if len(paths) > 1 else parallel_map
        self.models = Models(models_path, context.settings, map_chunks, context.override_keys)

    def process_files[Result](self, process_file: Callable[[Path], Result]) -> Iterator[Result]:
        """Yield the results in the order of the files. Errors are kept for `raise_errors`."""

        def process_file_or_return_error(path: Path) -> Result | InputError:
            try:
                return process_file(path)
            except InputError as error:
                return error
            except OSError as error:
                return InputError(f"{error.filename or path}: {error.strerror or error}")

        for result in self._map_files(process_file_or_return_error, self._paths):
            if isinstance(result, InputError):
                self._problems.append(str(result))
            else:
                yield result

    def raise_errors(self) -> None:
        """Raise one InputError that names every file that failed, if there is any."""
        if self._problems and len(self._paths) == 1:
            raise InputError(self._problems[0])
        raise_problems(self._problems, f"the batch of {len(self._paths)} files")
