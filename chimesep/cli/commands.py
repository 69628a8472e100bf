"""Click commands, built from the declarations in chimesep.pipeline."""

import copy
import inspect
import os
import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

import click
from click.core import ParameterSource

from chimesep import pipeline
from chimesep.cli.help import format_input_sources
from chimesep.runner.declaration import DECLARATIONS, CommandDeclaration, StageDeclaration
from chimesep.runner.parameters import FILE, PATH, LineSeparatedText
lazy from chimesep.runner.versions import VersionStore
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.store.config import (
    get_preset_path,
    load_settings,
    parse_override_keys,
    warn_of_preset_overrides,
)

CONTEXT_OPTIONS = [
    click.Option(
        ["--preset", "presets"],
        multiple=True,
        envvar="CHIMESEP_PRESET",
        help="A bundled set of settings, such as tuned.",
    ),
    click.Option(
        ["--config"], type=FILE, envvar="CHIMESEP_CONFIG", help="A YAML file of settings."
    ),
    click.Option(
        ["--set", "overrides"],
        type=LineSeparatedText(),
        multiple=True,
        metavar="KEY=VALUE",
        envvar="CHIMESEP_SET",
        help="A setting, such as gmm.gaussians=4.",
    ),
    click.Option(
        ["--jobs"],
        type=click.IntRange(1),
        envvar="CHIMESEP_JOBS",
        help="The number of worker threads. The default is one per core.",
    ),
    click.Option(
        ["--scheduler"],
        metavar="ADDRESS",
        envvar="CHIMESEP_SCHEDULER",
        help="Run on the workers of this Dask scheduler.",
    ),
    click.Option(
        ["--force"],
        is_flag=True,
        envvar="CHIMESEP_FORCE",
        help="Run even if the output is up to date, and replace existing audio and TextGrids.",
    ),
    click.Option(["--cache"], type=PATH, envvar="CHIMESEP_CACHE", hidden=True),
]
ROW_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


class DeclaredCommand(click.Command):
    """The command of one declaration, or of a stage and its form for audio files.

    A command with both forms runs the stage if its input is an .npz file.
    """

    def __init__(self, declarations: Sequence[CommandDeclaration]) -> None:
        self.declarations = sorted(declarations, key=lambda d: not isinstance(d, StageDeclaration))
        main = self.declarations[0]
        parameters = _merge_parameters(*self.declarations) if declarations[1:] else None
        super().__init__(
            main.name,
            params=[
                *(parameters or main.make_parameters()),
                *(CONTEXT_OPTIONS if main.takes_context else []),
            ],
            help="\n\n".join(inspect.getdoc(d.function) or "" for d in self.declarations),
            epilog=format_input_sources(main),
        )

    def invoke(self, ctx: click.Context) -> None:
        declaration, values = self.declarations[0], dict(ctx.params)
        context = _make_run_context(ctx) if declaration.takes_context else None
        if self.declarations[1:]:
            declaration = self._select_form(values)
        _print_result(declaration.run_command(context, **values))

    def _select_form(self, values: dict[str, Any]) -> CommandDeclaration:
        """Choose by the input's suffix, check that form's options, and complete its `values`."""
        stage, audio_form = self.declarations
        paths = values["paths"]
        is_artefact = any(path.suffix == ".npz" for path in paths)
        if is_artefact and len(paths) > 1:
            raise click.UsageError("give either one artefact, or only audio files")
        if is_artefact:
            values[stage.inputs[0].name] = paths[0]
        selected, other = (stage, audio_form) if is_artefact else (audio_form, stage)
        input_type = "an artefact" if is_artefact else "audio files"
        options = _get_options(selected)
        for name, option in (_get_options(other) | options).items():
            if name not in options and values[name] and values[name] != option.default:
                raise click.UsageError(f"{option.opts[0]} does not apply to {input_type}")
            if name in options and option.required and values[name] is None:
                raise click.UsageError(f"{option.opts[0]} is required for {input_type}")
        return selected


def build_commands() -> list[DeclaredCommand]:
    """Import every module of chimesep.pipeline, and return the commands that they declare."""
    for module in pkgutil.walk_packages(pipeline.__path__, f"{pipeline.__name__}."):
        import_module(module.name)
    declarations_by_name = defaultdict(list)
    for declaration in DECLARATIONS:
        declarations_by_name[declaration.name].append(declaration)
    return list(map(DeclaredCommand, declarations_by_name.values()))


def _get_options(declaration: CommandDeclaration) -> dict[str, click.Option]:
    parameters = declaration.make_parameters()
    return {str(option.name): option for option in parameters if isinstance(option, click.Option)}


def _merge_parameters(
    stage: CommandDeclaration, audio_form: CommandDeclaration
) -> list[click.Parameter]:
    """Return the audio form's argument and the options of both forms, none of them required."""
    forms = {"For an artefact": _get_options(stage), "For audio": _get_options(audio_form)}
    parameters = [audio_form.make_parameters()[0]]
    for name, option in {**options for options in forms.values()}.items():
        merged = copy.copy(option)
        merged.required = False
        merged.help = " ".join(
            f"{label}: {options[name].help}" for label, options in forms.items() if name in options
        )
        parameters.append(merged)
    return parameters


def _make_run_context(ctx: click.Context) -> RunContext:
    values = ctx.params
    config_paths = [*map(get_preset_path, values["presets"]), *filter(None, [values["config"]])]
    if values["config"]:
        warn_of_preset_overrides(values["presets"], values["config"])
    # Make passes every setting to every stage through the environment, so only the settings on
    # the command line must have an effect.
    is_explicit = ctx.get_parameter_source("overrides") is ParameterSource.COMMANDLINE
    return RunContext(
        load_settings(config_paths, values["overrides"]),
        jobs=values["jobs"],
        scheduler=values["scheduler"],
        force=values["force"],
        versions=VersionStore(values["cache"]) if values["cache"] else None,
        override_keys=parse_override_keys(values["overrides"] if is_explicit else []),
    )


def _print_result(result: str | Iterable[Iterable[object]] | None) -> None:
    """Print text as it is, and rows as tab-separated lines with tabs and newlines escaped."""
    if isinstance(result, str):
        click.echo(result)
        return
    for row in result or ():
        line = "\t".join(str(field).translate(ROW_ESCAPES) for field in row)
        click.echo(os.fsencode(line))  # a file name need not be valid UTF-8
