"""Commands that run whole experiments, and that show the settings and the cache."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import click

from chimesep.cli.process import release_memory
from chimesep.runner.parameters import DIRECTORY
lazy from chimesep.runner.experiment import DEFAULT_PARENTS, run_experiment
lazy from chimesep.runner.plan import HELP, run_target
lazy from chimesep.runner.versions import VersionStore
lazy from chimesep.store.config import format_default_settings
lazy from chimesep.store.files import lock_directory

MIN_RELEASE_SECONDS = 0.5  # a shorter stage allocates too little to be worth a garbage collection


def _invoke_command(arguments: Sequence[str]) -> None:
    """Run another chimesep command in this process."""
    root = click.get_current_context().find_root()
    name, *options = arguments
    command = cast(click.Group, root.command).commands[name]
    start_time = time.monotonic()
    with command.make_context(name, options, root) as context:
        command.invoke(context)
    if time.monotonic() - start_time > MIN_RELEASE_SECONDS:
        release_memory()


@click.command("run")
@click.argument("target")
@click.argument("variables", metavar="[VARIABLE=VALUE]...", nargs=-1)
def run_make_target(target: str, variables: tuple[str, ...]) -> None:
    """Run a make target, such as demo, chime or ssc.

    It writes to data/cache and results in the current directory. `chimesep run help` lists the
    targets and their variables.

    \b
    Example: chimesep run chime CHIME=~/PCCdata16kHz SPLIT=devel
    """
    if target == "help":
        click.echo(HELP, nl=False)
    else:
        run_target(target, variables, _invoke_command)


@click.command("experiment", hidden=True)
@click.argument("rules")
@click.argument("corpus")
@click.argument("goals", nargs=-1)
def run_corpus_rules(rules: str, corpus: str, goals: tuple[str, ...]) -> None:
    """Run stages/RULES.mk in the corpus's cache directory. The make targets call this."""
    run_experiment(rules, corpus, goals, _invoke_command)


@click.command("settings")
def print_settings() -> None:
    """List every setting, with its default and its meaning.

    \b
    Example: chimesep settings > mine.yaml
    """
    click.echo(format_default_settings(), nl=False)


@click.command("cache")
@click.argument("directories", metavar="[CACHE_DIR]...", type=DIRECTORY, nargs=-1)
@click.option("--free", is_flag=True, help="Delete the earlier versions.")
def manage_cache(directories: tuple[Path, ...], free: bool) -> None:
    """Show the disk usage of the caches, or free some of it.

    The make targets keep the artefacts of earlier settings and code. Only those versions are ever
    deleted. The default is every directory in data/cache.

    \b
    Example: chimesep cache --free
    """
    parent = DEFAULT_PARENTS["CACHE_DIR"]
    caches = directories or sorted(filter(Path.is_dir, parent.glob("*")))
    if not caches:
        click.echo(f"{parent} contains no cache")
    for cache in caches:
        versions = VersionStore(cache)
        total, unused = (size / 1e6 for size in versions.measure_disk_usage())
        if free and unused:
            with lock_directory(cache):
                versions.remove_unused()
            click.echo(f"{cache}: {total - unused:.1f} MB, after freeing {unused:.1f} MB")
        else:
            click.echo(f"{cache}: {total:.1f} MB, of which {unused:.1f} MB are earlier versions")


COMMANDS = [run_make_target, run_corpus_rules, print_settings, manage_cache]
