"""Running make's plan: `make --dry-run` lists the commands, and they run in this process."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path

from chimesep.messages import InputError, suggest_name
from chimesep.store.config import STAGES_DIRECTORY
lazy from chimesep.store.artefact import Artefact

HELP = (STAGES_DIRECTORY / "help.txt").read_text(encoding="utf-8")
VARIABLES = list(dict.fromkeys(re.findall(r"\b([A-Z_]+)=", HELP)))
TARGETS = re.findall(r"^  ([a-z][a-z0-9-]*)", HELP, re.MULTILINE)
# Make receives the values of these validated variables. Of the others it learns only whether they
# are set, so it cannot misinterpret a user's text.
VISIBLE_VARIABLES = ("SPLIT", "PRESET", "MODELS")

type CommandRunner = Callable[[Sequence[str]], None]  # takes a command's name and arguments


def run_target(target: str, assignments: Sequence[str], run_command: CommandRunner) -> None:
    """Run a target of stages/targets.mk, with assignments such as `SPLIT=devel`."""
    for assignment in assignments:
        name, equals, _ = assignment.partition("=")
        if not equals or name not in VARIABLES:
            hint = suggest_name(name.upper(), VARIABLES)
            raise InputError(f"{assignment!r} sets no variable: {hint}")
    if target not in TARGETS:
        raise InputError(f"there is no target {target}: {suggest_name(target, TARGETS)}")
    variables = _parse_assignments(assignments) | {"CHIMESEP_STAGES": str(STAGES_DIRECTORY)}
    with set_environment(variables):
        run_plan("targets", [target], run_command)


def run_plan(rules: str, goals: Sequence[str], run_command: CommandRunner) -> None:
    """Run the recipes of stages/`rules`.mk, whose lines are `[NAME=VALUE]... chimesep ...`.

    `$NAME` is expanded from the environment, and its value is never split into words.

    Which rows an experiment has depends on its corpus. So if `prepare` finds unseen speakers, its
    output directory is added to the make variable UNSEEN, and the remaining lines are listed again.
    """
    unseen_directories: list[str] = []
    lines = _list_recipe_lines(rules, goals, unseen_directories)
    for index in count():
        if index == len(lines):
            return
        words = [os.path.expandvars(word) for word in shlex.split(lines[index])]
        assignments = list(takewhile(lambda word: "=" in word, words))
        program, *arguments = words[len(assignments) :]
        if program == "chimesep":
            with set_environment(_parse_assignments(assignments)):
                run_command(arguments)
            if arguments[0] == "prepare" and _has_unseen_speakers(arguments[-1]):
                unseen_directories.append(arguments[-1])
                lines = _list_recipe_lines(rules, goals, unseen_directories)
        elif program != "make":  # a recursive make prints its own lines next
            raise InputError(
                f"{rules}.mk can run only chimesep's commands, and not: {lines[index]}"
            )


def _has_unseen_speakers(corpus_directory: str) -> bool:
    return Artefact(Path(corpus_directory, "train.npz")).info["unseen_speakers"]


@contextmanager
def set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore their previous values on exit."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _list_recipe_lines(
    rules: str, goals: Sequence[str], unseen_directories: Sequence[str] = ()
) -> list[str]:
    if not shutil.which("make"):
        raise InputError("experiments need GNU make: install it")
    variables = {name: "set" for name in VARIABLES if os.environ.get(name)}
    variables |= {
        name: os.environ[name] for name in ("PATH", *VISIBLE_VARIABLES) if name in os.environ
    }
    variables["UNSEEN"] = " ".join(unseen_directories)
    options = ["--dry-run", "--always-make", "--no-print-directory", "--no-builtin-rules"]
    result = subprocess.run(
        # On macOS, $(MAKE) would otherwise be a full path, which may contain spaces.
        ["make", *options, "-f", f"{rules}.mk", "MAKE=make", *goals],
        cwd=STAGES_DIRECTORY,
        env=variables,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise InputError(result.stderr.split("*** ")[-1].strip().removesuffix(".  Stop."))
    return result.stdout.replace("\\\n", " ").splitlines()


def _parse_assignments(assignments: Sequence[str]) -> dict[str, str]:
    return dict(assignment.split("=", 1) for assignment in assignments)
