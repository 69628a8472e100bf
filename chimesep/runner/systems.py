"""Parsing the variable SYSTEMS="mine=DIR other=DIR"."""

import re
from collections.abc import Iterable
from pathlib import Path

from chimesep.messages import InputError
from chimesep.store.files import expand_path


def split_systems(text: str) -> list[str]:
    """Split the text into NAME=DIR entries. A directory may contain spaces, quoted or not."""
    quoted = r"""([^\s=]+=)(?:"([^"]*)"|'([^']*)')(?=\s|$)"""
    unquoted = r"(\S.*?)(?=\s+[^\s=/]+=|\s*$)"
    return ["".join(groups) for groups in re.findall(f"{quoted}|{unquoted}", text, re.DOTALL)]


def parse_system_directories(entries: Iterable[str]) -> dict[str, Path]:
    """Return the absolute directory of each system, from NAME=DIR entries."""
    directories: dict[str, Path] = {}
    for entry in entries:
        if not (match := re.fullmatch(r"([^\s=]+)=(.+)", entry)):
            raise InputError(f"write a system as NAME=DIR, with no space in NAME, not {entry!r}")
        name, directory = match.groups()
        if name.lower() in map(str.lower, directories):
            raise InputError(f"two systems are named {name}: rename one")
        directories[name] = expand_path(directory).absolute()
    return directories
