"""One corpus's experiment: validate the variables, choose the directories, and run the stages."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import chdir, redirect_stdout
from pathlib import Path

from chimesep.messages import InputError, log
from chimesep.runner import directories
from chimesep.runner.plan import CommandRunner, run_plan, set_environment
from chimesep.runner.systems import parse_system_directories, split_systems
from chimesep.settings import Settings
from chimesep.store.config import (
    SOLVER_SETTINGS,
    STAGES_DIRECTORY,
    check_solver_settings,
    flatten_settings,
    get_preset_path,
    load_settings,
    resolve_setting_key,
)
from chimesep.store.files import escape_filename, expand_path, lock_directory

INPUT_PATHS = ("NOISE", "ROOM", "GRAMMAR", "CONFIG", "MIXTURES")  # these must exist
OUTPUT_PATHS = ("CACHE_DIR", "RESULTS_DIR", "EXPORT")
DEFAULT_PARENTS = {"CACHE_DIR": Path("data/cache"), "RESULTS_DIR": Path("results")}
STAGE_OPTIONS = ("CONFIG", "SET", "JOBS", "SCHEDULER", "FORCE")  # passed on as CHIMESEP_<NAME>
PRESETS = sorted(
    {path.stem for path in STAGES_DIRECTORY.glob("presets/*.yaml")} - {"paper", "demo", "an4"}
)
# The first choice is the default.
CHOICES = {"SPLIT": ["test", "devel"], "PRESET": ["paper", *PRESETS], "FORCE": ["0", "1"]}


def run_experiment(
    rules: str, corpus: str, goals: Sequence[str], run_command: CommandRunner
) -> None:
    """Run stages/`rules`.mk in the corpus's cache directory, with the environment's variables."""
    corpus_path = expand_path(corpus).resolve()
    variables = _read_variables(corpus_path)
    sweep = _parse_sweep(variables) if "SWEEP" in variables else []
    if parents := {name: path for name, path in DEFAULT_PARENTS.items() if name not in variables}:
        corpus_name = directories.claim_directory_name(corpus_path, list(parents.values()))
        variables |= {name: str((path / corpus_name).absolute()) for name, path in parents.items()}
    cache = Path(variables["CACHE_DIR"]).resolve()
    split = variables["SPLIT"]
    # Two runs with different settings would mix their artefacts, so the second run waits.
    with lock_directory(cache), chdir(cache):
        results = directories.select_tables_directory(Path(variables["RESULTS_DIR"]), split)
        models = "models-sweep" if sweep else directories.select_models_directory(cache, split)
        variables |= {
            f"CHIMESEP_{key}": variables[key] for key in STAGE_OPTIONS if key in variables
        }
        variables |= {
            "CORPUS": str(corpus_path),
            "CHIMESEP_CACHE": str(cache),
            "RESULTS_DIR": str(results),
            "MODELS": models,
        }
        with set_environment(variables):
            if sweep:
                _run_sweep(rules, goals, sweep, run_command)
            else:
                run_plan(rules, goals, run_command)


def _read_variables(corpus: Path) -> dict[str, str]:
    """Return the validated environment, with defaults filled in and paths made absolute."""
    variables = {name: value for name, value in os.environ.items() if value}
    for name, choices in CHOICES.items():
        if variables.setdefault(name, choices[0]) not in choices:
            raise InputError(f"{name} must be {' or '.join(choices)}, not {variables[name]!r}")
    for name in set(variables) & {*INPUT_PATHS, *OUTPUT_PATHS}:
        variables[name] = str(expand_path(variables[name]).absolute())
    for path in corpus, *(Path(variables[name]) for name in INPUT_PATHS if name in variables):
        if not path.exists():
            raise InputError(f"{path} does not exist")
    if "SYSTEMS" in variables:
        variables["CHIMESEP_SYSTEMS"] = _parse_systems(
            variables["SYSTEMS"], variables.get("EXPORT")
        )
    if variables["PRESET"] in PRESETS:
        presets = variables.get("CHIMESEP_PRESET", "")
        variables["CHIMESEP_PRESET"] = f"{presets} {variables['PRESET']}"
    settings = _load_run_settings(variables)  # an invalid setting must fail before any work
    if "solver" not in variables.get("SWEEP", "").partition("=")[0]:
        check_solver_settings(settings)
    return variables


def _load_run_settings(variables: Mapping[str, str], *overrides: str) -> Settings:
    paths = list(map(get_preset_path, variables.get("CHIMESEP_PRESET", "").split()))
    paths += [Path(variables["CONFIG"])] if "CONFIG" in variables else []
    return load_settings(paths, [variables.get("SET", ""), *overrides])


def _parse_systems(text: str, export: str | None) -> str:
    """Return a NAME=DIR line for each system. A directory inside EXPORT need not exist yet."""
    systems = parse_system_directories(split_systems(text) or [text])
    for directory in systems.values():
        if not directory.exists() and not (export and directory.is_relative_to(export)):
            raise InputError(f"{directory} does not exist")
    return "\n".join(f"{name}={directory}" for name, directory in systems.items())


def _parse_sweep(variables: Mapping[str, str]) -> list[str]:
    """Expand SWEEP, `key=a,b`, to the overrides `section.key=a` and `section.key=b`."""
    text = variables["SWEEP"]
    key, _, value_list = text.partition("=")
    values = [value.strip() for value in value_list.strip().strip("[]").split(",")]
    if len(values) < 2 or "=" in value_list or not all(values):
        example = "factorise.group_weight=0,0.1,0.4"
        raise InputError(f"SWEEP takes one key and several values, such as {example}, not {text!r}")
    key = resolve_setting_key(key.strip(), "SWEEP")
    overrides = [f"{key}={value}" for value in values]
    swept_settings = [_load_run_settings(variables, override) for override in overrides]
    if key in SOLVER_SETTINGS:
        for settings in swept_settings:
            check_solver_settings(settings)
    if len({flatten_settings(settings)[key] for settings in swept_settings}) < len(values):
        raise InputError(f"SWEEP has a value twice: give each once, not {text!r}")
    return overrides


def _run_sweep(
    rules: str, goals: Sequence[str], overrides: list[str], run_command: CommandRunner
) -> None:
    """Run the plan for each value, with its tables in the cache, and then compare the values."""
    scores_paths: list[str] = []

    def run_without_reports(arguments: Sequence[str]) -> None:
        if arguments[0] == "score":
            output = Path(arguments[arguments.index("-o") + 1])
            scores_paths.append(str(output.with_suffix(".npz")))
        if arguments[0] != "report":
            run_command(arguments)

    for override in overrides:
        log.info("with %s", override)
        key, _, value = override.partition("=")
        variables = {
            "CHIMESEP_SET": f"{os.environ.get('SET', '')} {override}",
            "RESULTS_DIR": str(Path("sweep", os.environ["SPLIT"], key, escape_filename(value))),
        }
        with set_environment(variables), redirect_stdout(io.StringIO()):
            run_plan(rules, goals, run_without_reports)
    output = Path(os.environ["RESULTS_DIR"], "sweep.csv")
    run_command(["sweep", key, *scores_paths, "-o", str(output)])
