"""Reading users' text files, with any line endings, tabs, blank lines or a byte-order mark."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from chimesep.messages import InputError

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Both limits apply after aliases are expanded, which can double the size at every alias.
MAX_YAML_DEPTH = 50
MAX_YAML_NODES = 100_000


def read_text(path: Path) -> str:
    """Return a UTF-8 file's text, without a byte-order mark and with universal newlines."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_rows(path: Path, maxsplit: int = -1) -> Iterator[tuple[str, list[str]]]:
    """Yield the location, for messages, and the whitespace-separated fields of non-blank lines."""
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        if fields := line.strip().split(maxsplit=maxsplit):
            yield f"{path}, line {line_number}", fields


class _StringLoader(yaml.BaseLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Limit the nesting depth, because PyYAML's composer is recursive."""
        self._depth += 1
        _check_yaml_size(self._depth, 0)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """Limit the size of the tree with its aliases expanded, by a breadth-first traversal."""
        level = [node]
        depth = 1
        node_count = 1
        while level:
            parents, level = level, []
            for parent in parents:
                _check_yaml_size(depth, node_count + len(level))
                if isinstance(parent, yaml.MappingNode):
                    level += chain.from_iterable(parent.value)
                elif isinstance(parent, yaml.SequenceNode):
                    level += parent.value
            depth += 1
            node_count += len(level)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject a duplicate key. PyYAML would silently keep its last value."""
        mapping = super().construct_mapping(node, deep)
        keys = [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            duplicate = next(key for key in mapping if keys.count(key) > 1)
            raise yaml.YAMLError(f"{duplicate} is given twice: keep one")
        return mapping


def _check_yaml_size(depth: int, node_count: int) -> None:
    if depth > MAX_YAML_DEPTH:
        raise InputError(f"the nesting exceeds the limit of {MAX_YAML_DEPTH} levels: flatten it")
    if node_count > MAX_YAML_NODES:
        raise InputError(f"the document exceeds the limit of {MAX_YAML_NODES:,} nodes: shorten it")


def read_yaml(path: Path) -> Any:
    """Parse YAML with every scalar as a string, so that a word such as `no` is not a Boolean."""
    # Text that is pasted from a web page often has tabs and no-break spaces.
    text = read_text(path).expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
    try:
        return yaml.load(text, _StringLoader)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:  # \U escapes are not range-checked
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def parse_flag(text: object) -> bool:
    """Parse YAML's spellings of true and false, in any case. Raise ValueError for other text."""
    if str(text).lower() not in BOOLEANS:
        raise ValueError("must be true or false")
    return BOOLEANS[str(text).lower()]
