"""The command line. It starts without NumPy and numba, which the stages import lazily."""

import logging
from typing import Any

import click

from chimesep.cli import experiments
from chimesep.cli.commands import build_commands
from chimesep.cli.help import group_commands
from chimesep.cli.process import configure_process
from chimesep.messages import InputError, log


class _CommandGroup(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in group_commands(self.commands).items():
            with formatter.section(heading):
                rows = [(name, self.commands[name].get_short_help_str(100)) for name in names]
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, and report the errors that the input or the system causes."""
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from None
        except MemoryError:
            raise click.ClickException("out of memory: use fewer --jobs, or less data") from None
        except SystemError as error:
            # numba wraps a KeyboardInterrupt that arrives while a kernel returns.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KeyboardInterrupt):
                raise click.Abort from None
            raise
        except BrokenPipeError:
            raise  # Click exits silently
        except OSError as error:
            prefix = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{prefix}{error.strerror or error}") from None


@click.group(
    cls=_CommandGroup,
    commands=[*experiments.COMMANDS, *build_commands()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="chimesep")
def main() -> None:
    """Speaker identification, recognition, enhancement and separation by sparse factorisation.

    Start with `chimesep run demo`, or with `enhance` or `enrol` on your own recordings. Most other
    commands are stages: they read and write .npz artefacts, and do nothing if their output is up
    to date.
    """
    configure_process()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
