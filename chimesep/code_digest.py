"""A digest of the code that a module can run, so that editing a method reruns its stages."""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
# These affect a result only through the settings' values, which a fingerprint covers separately.
EXCLUDED_MODULES = (
    __name__,
    "chimesep.messages",
    "chimesep.runner",
    "chimesep.settings",
    "chimesep.store.config",
)


@cache
def compute_code_digest(module: str) -> str:
    """Return the SHA-256 of a module's source and of its transitive imports from chimesep."""
    visited = {module}
    pending = [module]
    while pending:
        unvisited = _scan_module(pending.pop())[1] - visited
        visited |= unvisited
        pending += unvisited
    return hashlib.sha256(b"".join(_scan_module(name)[0] for name in sorted(visited))).hexdigest()


@cache
def _scan_module(module: str) -> tuple[bytes, frozenset[str]]:
    """Return the digest of a module's source, and the chimesep modules that it imports."""
    path = _get_source_path(module)
    source = path.read_bytes()
    package = ".".join(path.relative_to(ROOT).parent.parts)
    imports = frozenset(
        name
        for name in _iterate_imports(ast.parse(source), package)
        if name.split(".")[0] == "chimesep"
        and not any(f"{name}.".startswith(f"{excluded}.") for excluded in EXCLUDED_MODULES)
    )
    return hashlib.sha256(source).digest(), imports


def _iterate_imports(node: ast.AST, package: str) -> Iterator[str]:
    """Yield all imported modules. `from package import module` does not yield the package."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        origin = resolve_name("." * node.level + (node.module or ""), package)
        for name in (f"{origin}.{alias.name}" for alias in node.names):
            yield name if name.islower() and _get_source_path(name).exists() else origin
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _iterate_imports(child, package)


def _get_source_path(module: str) -> Path:
    path = ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
