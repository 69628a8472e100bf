"""Compilation of inner loops with numba, and the cache of the compiled code."""

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from chimesep.code_digest import compute_code_digest

_config: Any = numba.config  # its attributes are set at run time
_config_lock = threading.Lock()


def kernel(function: Callable[..., Any], *, in_order: bool = False) -> Any:
    """Compile a function of this package on its first call, and cache the result on disk.

    Sums may be reassociated so that they vectorise, unless `in_order` is set. Infinities keep their
    meaning. A kernel releases the GIL, so that threads can serve as workers.
    """
    fastmath = {"contract", "nsz"} if in_order else {"contract", "nsz", "reassoc"}
    options: dict[str, Any] = {
        "nogil": True,
        "forceinline": True,
        "error_model": "numpy",
        "fastmath": fastmath,
    }
    directory = _make_cache_directory(function.__module__)
    with _config_lock:  # numba reads CACHE_DIR when a function is decorated
        user_directory = _config.CACHE_DIR
        _config.CACHE_DIR = directory or user_directory
        try:
            return numba.njit(function, cache=bool(directory), **options)
        finally:
            _config.CACHE_DIR = user_directory


@cache
def _make_cache_directory(module: str) -> str:
    """Return a writable directory for a module's kernels, or "" if there is none.

    numba watches only a kernel's own file, but also compiles in what that file imports. So the
    directory is named by a digest of all that code.
    """
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    roots = [_config.CACHE_DIR, Path(__file__).with_name("__pycache__"), user_cache]
    for root in filter(None, roots):
        directory = Path(root, "chimesep-kernels", compute_code_digest(module)[:16])
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
            # A power failure can leave an empty cache file, which numba would fail to load.
            for path in directory.glob("*/*.nb[ic]"):
                if not path.stat().st_size:
                    path.unlink()
            return str(directory)
    return ""
