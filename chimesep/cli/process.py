"""Process-wide configuration, which the command line may change but a library must not."""

import atexit
import ctypes
import gc
import os
import signal
import sys
import threading
from contextlib import suppress

# Parameters of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_TOP_PAD = -2
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8
INTERRUPT_RETRY_SECONDS = 0.01


def configure_process() -> None:
    """Configure threads, memory and interrupts. Call this before NumPy is imported."""
    # The workers occupy all cores, so BLAS thread pools would only compete with them.
    for library in "OPENBLAS", "MKL", "OMP":
        os.environ[f"{library}_NUM_THREADS"] = "1"
    # Collecting cycles among numba's and SciPy's objects, on import and at exit, takes a fifth of
    # a short stage. The young generation stays frequent: each closed audio file leaves a cycle.
    gc.set_threshold(3000, 30, 1000)
    atexit.register(gc.freeze)
    # By default each utterance's arrays return to the system, and cause page faults again.
    with suppress(AttributeError):  # not glibc
        for option, megabytes in (M_TRIM_THRESHOLD, 256), (M_TOP_PAD, 64), (M_MMAP_THRESHOLD, 32):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
        ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)  # each further arena would retain as much again
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _resend_lost_interrupt


def release_memory() -> None:
    """Return a finished stage's memory to the system, before the next stage starts."""
    gc.collect()
    gc.freeze()  # the survivors are mostly modules, which later collections can skip
    with suppress(AttributeError):  # not glibc
        ctypes.CDLL(None).malloc_trim(0)


def _resend_lost_interrupt(unraisable: sys.UnraisableHookArgs) -> None:
    """Python discards a KeyboardInterrupt raised in a finaliser, such as ZipFile.__del__.

    The signal is sent again after a delay, because an exception in this hook is discarded too.
    """
    if not issubclass(unraisable.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)
        return
    timer = threading.Timer(INTERRUPT_RETRY_SECONDS, os.kill, [os.getpid(), signal.SIGINT])
    timer.daemon = True
    timer.start()
