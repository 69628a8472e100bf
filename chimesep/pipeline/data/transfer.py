"""Downloading one ZIP archive over HTTP, with progress, retries and resumption."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from io import BufferedRandom
from itertools import chain
from pathlib import PurePosixPath
lazy import zipfile
lazy from importlib.metadata import version

lazy import requests
lazy import urllib3

from chimesep.messages import log
lazy from chimesep.runner.workers import show_progress

CHUNK_BYTES = 1 << 16
MEGABYTE = 10**6
TIMEOUT_SECONDS = 60
BACKOFF_SECONDS = (2, 4, 8, 16, 32)  # between consecutive attempts that make no progress
MAX_RETRY_AFTER_SECONDS = 3600  # the download fails if the server requests a longer delay
RETRYABLE_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
ZIP_SIGNATURE = b"PK"


def download_archive(url: str, file: BufferedRandom) -> bool:
    """Complete the archive in `file`, which is open for updating. Return whether it was resumed.

    Transient errors are retried with exponential backoff, and any progress resets the backoff.
    Other errors are raised as requests.RequestException.
    """
    failure_count = 0
    max_size = _get_size(file)
    while True:
        try:
            return _download_remainder(url, file)
        except requests.RequestException as error:
            if _get_size(file) > max_size:
                failure_count = 0
                max_size = _get_size(file)
            retry_after = _parse_retry_after(error.response)
            if (
                failure_count == len(BACKOFF_SECONDS)
                or retry_after > MAX_RETRY_AFTER_SECONDS
                or not _is_retryable(error)
            ):
                raise
            delay = max(BACKOFF_SECONDS[failure_count], retry_after)
            failure_count += 1
            log.info("%s: retrying in %.0f s", error, delay)
            time.sleep(delay)


def _download_remainder(url: str, file: BufferedRandom) -> bool:
    """Request the missing bytes once. Return whether the response began after the first byte."""
    size = _get_size(file)
    headers = {
        "User-Agent": f"chimesep/{version('chimesep')} (speech research; downloads a corpus once)",
        "Range": f"bytes={size}-",
        "Accept-Encoding": "identity",
    }
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return True
        response.raise_for_status()
        offset = _parse_start_offset(response, size)
        chunks = response.iter_content(CHUNK_BYTES)
        first_chunk = next(chunks, b"")
        # A proxy or a login page may answer with status 200. The partial file must survive that.
        if offset > size or not (offset or first_chunk.startswith(ZIP_SIGNATURE)):
            content_type = response.headers.get("Content-Type", "none")
            raise requests.RequestException(
                f"the response is not the requested ZIP data (Content-Type: {content_type})"
            )
        length = response.headers.get("Content-Length", "")
        total = int(length) // MEGABYTE if length.isdecimal() else 0  # 0: unknown
        megabytes = _write_chunks(chain([first_chunk], chunks), file, offset)
        for _ in show_progress(megabytes, f"megabytes of {PurePosixPath(url).name}", total):
            pass
    # Without Content-Length, a closed connection looks like the end of the response.
    if not length.isdecimal() and not zipfile.is_zipfile(file):
        raise requests.ConnectionError("the response ended before the end of the archive")
    return offset > 0


def _write_chunks(chunks: Iterable[bytes], file: BufferedRandom, offset: int) -> Iterator[int]:
    """Write the chunks from byte `offset` on, and yield once for each megabyte.

    The file is truncated only at a chunk that differs from it. So a server that ignores Range and
    then fails early does not shorten the partial file.
    """
    byte_count = 0
    for chunk in chunks:
        file.seek(offset + byte_count)
        stored = file.read(len(chunk))
        if stored != chunk:
            file.seek(offset + byte_count)
            file.truncate()
            file.write(chunk)
        yield from range(byte_count // MEGABYTE, (byte_count + len(chunk)) // MEGABYTE)
        byte_count += len(chunk)


def _get_size(file: BufferedRandom) -> int:
    return file.seek(0, os.SEEK_END)


def _parse_start_offset(response: requests.Response, requested_offset: int) -> int:
    """Return the offset in the archive of the response's first byte."""
    if response.status_code != HTTPStatus.PARTIAL_CONTENT:
        return 0
    match = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
    return int(match[1]) if match else requested_offset


def _is_retryable(error: requests.RequestException) -> bool:
    if error.response is None:
        return not isinstance(error, ValueError)  # a malformed URL raises a ValueError
    status = error.response.status_code
    return status in RETRYABLE_CLIENT_ERRORS or status >= HTTPStatus.INTERNAL_SERVER_ERROR


def _parse_retry_after(response: requests.Response | None) -> float:
    """Return the delay in the Retry-After header in seconds, or 0 if it is missing or invalid."""
    if response is not None:
        with suppress(urllib3.exceptions.InvalidHeader):
            return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    return 0
