"""download: fetching a free corpus. The output directory is created atomically."""

import shutil
from contextlib import suppress
from pathlib import Path
lazy import zipfile

import click
lazy import requests
lazy import yaml

from chimesep.messages import InputError, log
from chimesep.pipeline.data.sources import Source, read_source
from chimesep.pipeline.data.transfer import download_archive
from chimesep.runner.declaration import declare_command
from chimesep.runner.parameters import FILE, make_output_option
lazy from chimesep.corpus.readers import DESCRIPTION_FILE, read_description
lazy from chimesep.runner.workers import show_progress
lazy from chimesep.store.config import STAGES_DIRECTORY
lazy from chimesep.store.files import lock_directory
lazy from chimesep.store.output import check_output_path, write_content, write_file
lazy from chimesep.store.text import read_text

MAX_RESTARTS = 2  # of a resumed download that fails verification


@declare_command(
    "download",
    click.Argument(["name"]),
    click.Option(
        ["--sources", "sources_path"],
        type=FILE,
        help="A copy of stages/downloads.yaml with the URLs of a mirror.",
    ),
    make_output_option("The directory to create."),
)
def download_corpus(name: str, sources_path: Path | None, output: Path) -> None:
    """Download free speech or noise.

    NAME is fsdd, arabic-commands, an4 or grid for speech, and esc10 or demand for noise.
    stages/downloads.yaml also names the speech finder's training data. The contents are verified,
    and an interrupted download is resumed.

    \b
    Example: chimesep download esc10 -o data/corpora/esc10
    """
    source = read_source(name, sources_path or STAGES_DIRECTORY / "downloads.yaml")
    metadata_files = _format_metadata_files(source)
    partial_directory = output.with_name(f".{output.name}.partial")
    with lock_directory(output.parent):
        if output.exists():
            _check_existing_directory(source, output)
            log.info("%s is already downloaded", output.absolute())
            return
        check_output_path(output)
        log.info("downloading %s (%s) into %s", source.name, source.size, output.absolute())
        staging_directory = partial_directory / "unpacked"
        shutil.rmtree(staging_directory, ignore_errors=True)  # a killed process leaves it behind
        try:
            for filename in source.checksums:
                archive_path = _fetch_archive(source, filename, partial_directory)
                _extract_archive(source, archive_path, staging_directory)
            for filename, text in metadata_files.items():
                write_content(staging_directory / filename, text)
            staging_directory.rename(output)
            shutil.rmtree(partial_directory)
        finally:
            # After a failure, only the archives are kept, so that the next run can resume.
            shutil.rmtree(staging_directory, ignore_errors=True)
            with suppress(OSError):
                partial_directory.rmdir()


def _format_metadata_files(source: Source) -> dict[str, str]:
    """Return the text of each file that is added to the audio, by file name."""
    credit = f"{source.credit} Commit: {source.commit}." if source.commit else source.credit
    texts = {DESCRIPTION_FILE: yaml.safe_dump({"name": source.name, "credit": credit})}
    if source.grammar:
        texts["grammar.yaml"] = read_text(STAGES_DIRECTORY / "grammars" / source.grammar)
    lines = [f"{name} {gender}\n" for gender, names in source.genders.items() for name in names]
    if lines:
        texts["spk2gender"] = "".join(sorted(lines))
    return texts


def _check_existing_directory(source: Source, directory: Path) -> None:
    name, credit_lines = read_description(directory)
    if name != source.name or source.commit not in "".join(credit_lines):
        expected = f"{source.name} at commit {source.commit}" if source.commit else source.name
        raise InputError(f"{directory} exists and is not {expected}: move it, or give another path")


def _fetch_archive(source: Source, filename: str, directory: Path) -> Path:
    """Return the path of the verified archive. A partial download in `directory` is resumed."""
    url = f"{source.url.rstrip('/')}/{filename}"
    expected_checksum = source.checksums[filename].lower()
    path = directory / Path(filename).name
    remedy = f"try again, or download it manually, save it as {path.absolute()} and then try again"
    directory.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as file:  # written in place, because a partial file must survive
        if source.compute_checksum(file) == expected_checksum:
            return path
        if zipfile.is_zipfile(file):
            log.warning("%s has the wrong %s", path.absolute(), source.checksum_name)
        for restart_count in range(MAX_RESTARTS + 1):
            if restart_count:
                log.info("the resumed archive is invalid: downloading it from the start")
            try:
                was_resumed = download_archive(url, file)
            except requests.RequestException as error:
                raise InputError(f"{url} could not be downloaded ({error}): {remedy}") from None
            actual_checksum = source.compute_checksum(file)
            if actual_checksum == expected_checksum:
                return path
            file.truncate(0)
            # A server may generate other bytes for each request, and such parts do not fit.
            if not was_resumed:
                break
    if not actual_checksum:
        raise InputError(f"{url} is not a valid ZIP archive: {remedy}")
    raise InputError(
        f"{url} has the {source.checksum_name} {actual_checksum}, expected {expected_checksum}: "
        f"{remedy}"
    )


def _extract_archive(source: Source, path: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = source.list_members(archive)
            if not members:
                raise InputError(f"no file in {path.name} matches {source.keep}: check its source")
            for name, member in show_progress(members.items(), "unpacking", len(members)):
                destination = directory / source.get_set_name(name) / name
                with write_file(destination, sync=False) as temporary:
                    temporary.write_bytes(archive.read(member))
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{path.name} is not a valid ZIP archive ({error}): check its source"
        ) from None
