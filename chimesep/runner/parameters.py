"""The parts of a stage declaration: its input artefacts, its output, and shared options."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import click

lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.model_directory import open_model


class _OutputPath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "-":
            self.fail("cannot write to a stream: give a file or directory", param, ctx)
        return super().convert(value, param, ctx)


OUTPUT_PATH = _OutputPath(path_type=Path, readable=False)
PATH = click.Path(path_type=Path)
EXISTING_PATH = click.Path(path_type=Path, exists=True)
FILE = click.Path(path_type=Path, exists=True, dir_okay=False)
DIRECTORY = click.Path(path_type=Path, exists=True, file_okay=False)

type Arguments = Mapping[str, Any]  # a stage function's arguments, by parameter name


@dataclass(frozen=True)
class Input:
    """An artefact argument. The stage function receives it opened, with its kind checked."""

    name: str  # of the function's parameter
    kind: str | tuple[str, ...]  # the accepted kinds
    _: KW_ONLY
    flag: str = ""  # such as --alignment; without a flag, the argument is positional
    help: str = ""
    required: bool = True  # a missing optional input is passed as None
    count: int = 1  # with any other count, the function receives a list; -1 is any number
    reads_audio: bool = False  # adds the audio files that the artefact lists to the fingerprint
    # False passes it on unrecorded: the stage neither inherits its traits nor depends on it.
    tracked: bool = True

    @property
    def kinds(self) -> tuple[str, ...]:
        """The accepted kinds of artefact."""
        return (self.kind,) if isinstance(self.kind, str) else self.kind

    @property
    def parameter_name(self) -> str:
        """The name of the Click parameter that supplies the path."""
        return self.name

    def make_parameter(self) -> click.Parameter:
        """Return the Click argument or option."""
        options: dict[str, Any] = {"type": FILE, "required": self.required, "nargs": self.count}
        if self.flag:
            return click.Option([self.flag, self.name], help=self.help, **options)
        return click.Argument([self.name], **options)

    def open_artefacts(self, value: Any, arguments: Arguments) -> Any:
        """Open the path or paths in `value`. `arguments` has the inputs declared before this."""
        if self.count != 1:
            return [Artefact(path, *self.kinds) for path in value or ()]
        return Artefact(value, *self.kinds) if value else None


@dataclass(frozen=True)
class ModelInput(Input):
    """A model, given with -m as a file or as the models directory that holds `filename`.npz.

    All model inputs of a stage share the option. Set `help` on the first.
    """

    filename: str | Callable[[Arguments], str] = ""  # by default the kind

    @property
    def parameter_name(self) -> str:
        return "models"

    def make_parameter(self) -> click.Parameter:
        help_text = self.help or "The model, or the models directory that a make target wrote."
        return click.Option(
            ["-m", "--models"], type=EXISTING_PATH, required=self.required, help=help_text
        )

    def open_artefacts(self, value: Any, arguments: Arguments) -> Any:
        if not value:
            return None
        filename = self.filename(arguments) if callable(self.filename) else self.filename
        return open_model(value, filename or self.kinds[0], self.kinds[0])


@dataclass(frozen=True)
class Output:
    """What a stage writes to -o."""

    kind: str | tuple[str, ...]  # the artefact's kind; of several, the first is the default
    help: str = "The artefact to write."
    # Where the artefact goes, if -o names something else, such as a CSV file or a directory.
    locate_artefact: Callable[[Arguments], Path] | None = None

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of artefact that the stage can write."""
        return (self.kind,) if isinstance(self.kind, str) else self.kind


class LineSeparatedText(click.types.StringParamType):
    """A repeatable text option whose environment variable has one value on each line."""

    envvar_list_splitter = "\n"  # Click's default would split `snrs=6, 0` at the space


def make_output_option(help_text: str, *, required: bool = True) -> click.Option:
    """Return the option -o."""
    return click.Option(["-o", "--output"], type=OUTPUT_PATH, required=required, help=help_text)


AUDIO_OPTION = click.Option(
    ["--audio"], type=OUTPUT_PATH, help="Also write WAV files to this directory."
)
SPLIT_OPTION = click.Option(
    ["--split"],
    type=click.Choice(["test", "devel"]),
    default="test",
    show_default=True,
    help="The evaluation set.",
)
NOISE_OPTION = click.Option(
    ["--noise"], type=EXISTING_PATH, help="Noise recordings. The default is generated noise."
)
