"""Atomic writes, and the protection of users' files."""

import os
import shutil

import pytest
from conftest import run_cli_expecting_error

from chimesep.messages import InputError
from chimesep.store.files import escape_filename
from chimesep.store.output import MANIFEST_NAME, OutputDirectory, write_content, write_file


def test_failed_write_keeps_the_old_file_and_leaves_no_temporary(tmp_path):
    write_content(tmp_path / "a", "old")
    with pytest.raises(ZeroDivisionError), write_file(tmp_path / "a") as temporary:
        temporary.write_text("new")
        raise ZeroDivisionError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755])
def test_replaced_file_keeps_its_mode_and_is_private_while_written(tmp_path, mode):
    (tmp_path / "a").touch()
    (tmp_path / "a").chmod(mode)
    with write_file(tmp_path / "a") as temporary:
        temporary.write_text("new")
        assert not temporary.stat().st_mode & 0o077
    assert (tmp_path / "a").stat().st_mode & 0o777 == mode


def test_streams_and_overlong_names_are_refused(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for name, message in ("fifo", "not a regular file"), ("語" * 90, "has 270 bytes"):
        with pytest.raises(InputError, match=message):
            write_content(tmp_path / name, "text")
    assert (tmp_path / "fifo").is_fifo()


def test_stage_refuses_standard_output(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in ["prepare", corpus], ["features", "train.npz"]:
        (tmp_path / "train.npz").touch()
        assert "stream" in run_cli_expecting_error(*arguments, "-o", "-")
    assert not (tmp_path / "-").exists()


def test_directory_replaces_only_unchanged_outputs_of_the_same_source(tmp_path):
    paths = {name: tmp_path / "tables" / name for name in ("unchanged", "edited", "foreign")}
    OutputDirectory(tmp_path).write_contents({paths["unchanged"]: "1", paths["edited"]: "1"}, "x")
    paths["edited"].write_text("2")
    paths["foreign"].write_text("1")
    with pytest.raises(InputError, match=r"(?s)2 problems.*was edited.*not written by chimesep"):
        OutputDirectory(tmp_path).write_contents(dict.fromkeys(paths.values(), "3"), "x")
    assert [path.read_text() for path in paths.values()] == ["1", "2", "1"]
    with pytest.raises(InputError, match="another input"):
        OutputDirectory(tmp_path).write_contents({paths["unchanged"]: "3"}, "y")
    OutputDirectory(tmp_path).write_contents({paths["unchanged"]: "3"}, "x")
    OutputDirectory(tmp_path).remove_stale_files("x", [])
    assert [path.exists() for path in paths.values()] == [False, True, True]
    OutputDirectory(tmp_path, force=True).write_contents({paths["foreign"]: "4"})
    assert paths["foreign"].read_text() == "4"


def test_manifest_survives_a_copy_and_a_truncated_entry(tmp_path):
    OutputDirectory(tmp_path / "a").write_contents({tmp_path / "a/first": "1"})
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    with (copy / MANIFEST_NAME).open("a") as file:
        file.write('\n["trunc')
    OutputDirectory(copy).write_contents({copy / "second": "2"})
    assert OutputDirectory(copy).list_generated_files() == [copy / "first", copy / "second"]


def test_escaped_names_are_short_distinct_and_visible():
    texts = ["..", "a/b", "a%2Fb", "अ" * 200, "अ" * 201]
    names = list(map(escape_filename, texts))
    assert len(set(names)) == len(texts)
    assert all(len(name) < 240 and "/" not in name and name[0] != "." for name in names)


def test_audio_given_as_an_artefact_names_the_expected_kind(corpus, tmp_path):
    message = run_cli_expecting_error(
        "features", corpus / "audio/0-0.wav", "-o", tmp_path / "a.npz"
    )
    assert "'manifest'" in message
    assert "damaged" not in message
