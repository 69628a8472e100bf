"""Parallel execution, on local threads or on a Dask cluster. No other module starts workers."""

import copyreg
import operator
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from types import LazyImportType

lazy from distributed import Client, KilledWorker
lazy from distributed.comm import CommClosedError
lazy from joblib import Parallel, delayed, parallel_config
lazy from tqdm import tqdm

from chimesep.blas_threads import limit_blas_threads
from chimesep.messages import InputError, log
from chimesep.runner.versions import VersionStore
from chimesep.settings import Settings

# Dispatching an item costs 0.1 ms, so thousands of items are dispatched in batches.
TARGET_BATCH_COUNT = 200
MAX_BATCH_SIZE = 32
LOG_INTERVAL_SECONDS = 15

# Dask pickles the globals of a function, and those may be unresolved lazy imports.
copyreg.pickle(LazyImportType, lambda proxy: (operator.getitem, ([proxy.resolve()], 0)))


@dataclass(frozen=True)
class RunContext:
    """How a stage runs. Of these fields, only `settings` can change its result."""

    settings: Settings
    jobs: int | None = None  # None: one per core
    scheduler: str | None = None  # the address of a Dask scheduler
    force: bool = False  # recompute outputs that are up to date
    versions: VersionStore | None = None  # set when a make target runs the stage
    override_keys: frozenset[str] = frozenset()  # the settings given with --set

    def check_overrides_used(self, used_keys: Container[str]) -> None:
        """Raise InputError for a --set that has no effect. `used_keys` are sections or keys."""
        for key in sorted(self.override_keys):
            if key not in used_keys and key.split(".")[0] not in used_keys:
                raise InputError(
                    f"this command does not use {key}: give it to the stage that does, or put it "
                    "in a --config file for all stages"
                )

    @property
    def is_make_run(self) -> bool:
        """Whether a make target runs the stage, in its cache directory."""
        return self.versions is not None

    @property
    def local(self) -> RunContext:
        """The same context without the cluster, for work whose data is too large to send."""
        return replace(self, scheduler=None)

    def parallel_map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], label: str = ""
    ) -> Iterator[Result]:
        """Yield `function(item)` for all items, in order. With a `label`, show the progress.

        Local workers are threads, since the kernels release the GIL. BLAS is single-threaded, so
        results do not depend on the number of workers. A cluster receives `function` once.
        """
        batch_size: int | str
        if self.scheduler:
            backend = _connect_cluster(self.scheduler, function)
            batch_size = "auto"
        else:
            backend = parallel_config("threading")
            batch_size = min(len(items) // TARGET_BATCH_COUNT + 1, MAX_BATCH_SIZE)
        with limit_blas_threads(), backend:
            parallel = Parallel(self.jobs or -1, batch_size=batch_size, return_as="generator")
            results = parallel(delayed(_apply_function)(function, item) for item in items)
            yield from show_progress(results, label, len(items)) if label else results


def show_progress[Step](steps: Iterable[Step], label: str, total: int) -> Iterator[Step]:
    """Yield the steps, with a progress bar on a terminal, or else an occasional log line."""
    if sys.stderr.isatty():
        yield from tqdm(steps, label, total, leave=False, delay=0.3)
        return
    start_time = log_time = time.monotonic()
    for count, step in enumerate(steps, start=1):
        if (now := time.monotonic()) - log_time > LOG_INTERVAL_SECONDS:
            log.info("%s", tqdm.format_meter(count, total, now - start_time, ncols=0, prefix=label))
            log_time = now
        yield step


def _apply_function[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    # joblib replaces a task's arguments with their scattered copies, but not the task's function.
    return function(item)


@contextmanager
def _connect_cluster(address: str, function: object) -> Iterator[None]:
    if not find_spec("distributed"):
        raise InputError('a cluster needs Dask: pip install "dask[distributed]"')
    try:
        client = Client(address, timeout=10)
        if not client.nthreads():
            log.info("waiting for a worker to join %s", address)
            client.wait_for_workers(1, timeout=600)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask cluster with workers answers at {address}: {error}") from None
    try:
        with client, parallel_config("dask", scatter=[function]):
            yield
    except CancelledError, CommClosedError, KilledWorker:
        raise InputError(
            f"the cluster at {address} lost its workers: run again to resume"
        ) from None
