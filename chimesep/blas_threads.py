"""Limiting the BLAS libraries to one thread.

The matrix products here are small. Multithreaded BLAS is slower on them, especially when NumPy's
and SciPy's thread pools alternate, and its sums would depend on the number of cores.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_active_limit = ExitStack()
_holder_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, and ends with its last holder."""
    global _holder_count
    with _lock:
        if not _holder_count:
            import_module("scipy.linalg.cython_blas")  # a kernel would load it without the limit
            _active_limit.enter_context(_find_thread_pools(len(sys.modules)).limit(limits=1))
        _holder_count += 1
    try:
        yield
    finally:
        with _lock:
            _holder_count -= 1
            if not _holder_count:
                _active_limit.close()


@lru_cache(1)
def _find_thread_pools(_module_count: int) -> ThreadpoolController:
    """The search takes milliseconds, and only an import can add a library."""
    return ThreadpoolController()
