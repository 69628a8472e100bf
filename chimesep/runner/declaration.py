"""Declaring commands and stages.

A declaration stands beside its function, and is the only description of the command. The Click
command, its help, the check of artefact kinds, the fingerprint and the table in docs/stages.md are
all derived from it. The function's docstring is the help text. The command line prints what the
function returns: text, or rows.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from chimesep.runner.parameters import Input, Output, make_output_option
lazy from chimesep.corpus.mixing import collect_artefact_audio_paths
lazy from chimesep.runner.stage import Stage
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.store.artefact import Artefact

DECLARATIONS: list[CommandDeclaration] = []


@dataclass(frozen=True)
class CommandDeclaration:
    """A command without a fingerprint. It runs whenever it is called."""

    name: str
    function: Callable[..., Any]
    parameters: Sequence[Input | click.Parameter]

    @property
    def inputs(self) -> list[Input]:
        """The artefacts that the command reads."""
        return [parameter for parameter in self.parameters if isinstance(parameter, Input)]

    @property
    def takes_context(self) -> bool:
        """Whether the command has the common options, such as --set and --jobs."""
        return "context" in self._function_parameters

    def make_parameters(self) -> list[click.Parameter]:
        """Return the command's own Click arguments and options."""
        parameters: dict[str | None, click.Parameter] = {}
        for declared in self.parameters:
            parameter = declared.make_parameter() if isinstance(declared, Input) else declared
            parameters.setdefault(parameter.name, parameter)
        return list(parameters.values())

    def run_command(self, context: RunContext | None, **values: Any) -> Any:
        """Run the function. `values` are paths and options, by the name of their parameter."""
        return self._call_function(self._open_inputs(values) | {"context": context})

    def _open_inputs(self, values: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(values)
        for declared in self.inputs:
            value = values.get(declared.parameter_name)
            arguments[declared.name] = declared.open_artefacts(value, arguments)
        return arguments

    def _call_function(self, arguments: dict[str, Any]) -> Any:
        return self.function(**{name: arguments.get(name) for name in self._function_parameters})

    @property
    def _function_parameters(self) -> tuple[str, ...]:
        # inspect.signature would evaluate the annotations, and so resolve their lazy imports.
        code = self.function.__code__
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


@dataclass(frozen=True)
class StageDeclaration(CommandDeclaration):
    """A command that writes an artefact, and does nothing if that is up to date."""

    output: Output
    settings: Sequence[str]
    deferred: bool

    @property
    def takes_context(self) -> bool:
        return True

    def make_parameters(self) -> list[click.Parameter]:
        return [*super().make_parameters(), make_output_option(self.output.help)]

    def run_command(self, context: RunContext | None, **values: Any) -> Any:
        assert context is not None
        arguments = self._open_inputs(values)
        locate = self.output.locate_artefact
        path = locate(arguments) if locate else values["output"]
        stage = Stage(self.output.kinds[0], path, context, self.function.__module__)
        stage.add_dependencies(settings=self.settings, **self._select_options(values))
        for declared in self.inputs:
            artefacts = list(_iterate_artefacts(arguments[declared.name]))
            if declared.tracked:
                stage.add_dependencies(inputs=artefacts)
            if declared.reads_audio:
                for artefact in artefacts:
                    stage.add_dependencies(files=collect_artefact_audio_paths(artefact))
        if not self.deferred and stage.is_current():
            return None
        return self._call_function(arguments | {"stage": stage})

    def _select_options(self, values: dict[str, Any]) -> dict[str, Any]:
        """Return the values of the parameters that are not artefacts, for the fingerprint."""
        options: dict[str, Any] = {}
        for parameter in self.parameters:
            if isinstance(parameter, click.Parameter) and parameter.name:
                value = values.get(parameter.name)
                if isinstance(value, str | int | float):
                    options[parameter.name] = value
                elif isinstance(value, Path) and not self.deferred:
                    options[parameter.name] = str(value.absolute())
        return options


def declare_command(
    name: str, *parameters: Input | click.Parameter
) -> Callable[[Callable[..., Any]], CommandDeclaration]:
    """Declare a command that is not a stage.

    The function receives the arguments that it names: any of `parameters`, and `context`. A command
    with the name of a stage is that stage's form for audio files.
    """
    return lambda function: _register_command(CommandDeclaration(name, function, parameters))


def declare_stage(
    name: str,
    *parameters: Input | click.Parameter,
    output: Output,
    settings: Sequence[str] = (),
    deferred: bool = False,
) -> Callable[[Callable[..., Any]], StageDeclaration]:
    """Declare a stage. `settings` are the sections, or keys such as features.span, that it reads.

    The function receives the arguments that it names: any of `parameters`, `output` and `stage`.
    It is called only if the output is out of date.

    A `deferred` function is always called, because its dependencies are known only at run time. It
    calls `stage.add_dependencies` for those, including any path options, then `stage.is_current`.
    """
    return lambda function: _register_command(
        StageDeclaration(name, function, parameters, output, settings, deferred)
    )


def _register_command[Declaration: CommandDeclaration](declaration: Declaration) -> Declaration:
    if not inspect.getdoc(declaration.function):
        raise TypeError(f"the command {declaration.name} needs a docstring, which is its help")
    DECLARATIONS.append(declaration)
    return declaration


def _iterate_artefacts(opened: Artefact | list | dict | None) -> Iterator[Artefact]:
    if isinstance(opened, Artefact):
        yield opened
    elif opened:
        yield from opened.values() if isinstance(opened, dict) else opened
