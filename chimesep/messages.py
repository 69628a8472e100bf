"""Messages for users: the logger, and errors that are caused by the input."""

import difflib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

log = logging.getLogger("chimesep")

MAX_EXAMPLES = 3  # of one kind of problem


class InputError(ValueError):
    """Invalid input. The message names the input, the cause and the remedy; no traceback shows."""


def raise_problems(problems: list[str], subject: object) -> None:
    """Raise one InputError that lists all `problems` of `subject`, if there are any."""
    if problems:
        count = "1 problem" if len(problems) == 1 else f"{len(problems)} problems"
        raise InputError("\n  ".join([f"{subject} has {count}:", *summarise_problems(problems)]))


def summarise_problems(problems: Iterable[str]) -> list[str]:
    """Return the problems, with one line for those of a kind that has more than MAX_EXAMPLES.

    A problem reads "cause: remedy". Its kind is the remedy, without numbers and quoted text.
    """
    kinds: dict[str, list[str]] = {}
    for problem in problems:
        remedy = problem.rpartition(": ")[2]
        kinds.setdefault(re.sub(r"\d+|'[^']*'", "", remedy), []).append(problem)
    lines = []
    for members in kinds.values():
        if len(members) <= MAX_EXAMPLES:
            lines += members
        else:
            causes = [member.rpartition(": ")[0] for member in members[: MAX_EXAMPLES - 1]]
            examples = "; ".join([*causes, members[MAX_EXAMPLES - 1]])
            lines.append(f"{len(members)} of one kind, such as: {examples}")
    return lines


def format_examples(items: Sequence[object], max_count: int = MAX_EXAMPLES) -> str:
    """Return the first items, and the number of the others.

    >>> format_examples("abcde")
    'a, b, c and 2 more'
    """
    listed = ", ".join(map(str, items[:max_count]))
    return f"{listed} and {len(items) - max_count} more" if len(items) > max_count else listed


def suggest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return the remedy for a misspelt name: the closest known name, or else all of them."""
    known_names = list(known_names)
    matches = difflib.get_close_matches(unknown_name, known_names, n=1)
    return f"did you mean {matches[0]}?" if matches else f"choose from {', '.join(known_names)}"


@contextmanager
def prefix_errors(subject: object) -> Iterator[None]:
    """Prefix any InputError with `subject`, such as the file that an array came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
