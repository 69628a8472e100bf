"""`chimesep.load`: the Python interface to the commands for recordings."""

import os

from chimesep.messages import InputError
lazy from chimesep.recordings.model_set import Models
lazy from chimesep.runner.workers import RunContext
lazy from chimesep.settings import DEFAULTS, Settings
lazy from chimesep.store.files import expand_path


def load(
    folder: str | os.PathLike[str] | None = None,
    settings: Settings | None = None,
    *,
    jobs: int | None = None,
) -> Models:
    """Open a models directory, such as data/cache/demo/models.

    Without a directory, `enhance` works and speakers can be enrolled. `settings` replaces the
    default settings. A long recording is processed by `jobs` threads, by default one per core.

    >>> import numpy as np
    >>> noise = np.random.default_rng(0).normal(size=16000)
    >>> bool(load().enhance(noise, 16000).std() < 0.2)
    True
    """
    path = None if folder is None else expand_path(os.fspath(folder))
    if path and not path.exists():
        raise InputError(f"{path} does not exist")
    settings = DEFAULTS if settings is None else settings
    return Models(path, settings, RunContext(settings, jobs).parallel_map)
