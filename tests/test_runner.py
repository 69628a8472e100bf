"""Fingerprints, cached versions, and the directories of a run."""

import csv
import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import toy
from conftest import (
    CHIMESEP,
    list_stages_run,
    read_scores,
    run_cli,
    run_cli_expecting_error,
    run_target,
)
from threadpoolctl import threadpool_info, threadpool_limits

import chimesep
from chimesep.blas_threads import limit_blas_threads
from chimesep.messages import InputError
from chimesep.runner import directories, plan
from chimesep.runner.stage import Stage
from chimesep.runner.versions import VersionStore
from chimesep.runner.workers import RunContext
from chimesep.store.artefact import Artefact
from chimesep.store.config import load_settings
from chimesep.store.files import lock_directory
from chimesep.store.output import OutputDirectory, write_content

ROOT = Path(chimesep.__file__).parent.parent
QUICK = f"SET={toy.QUICK}"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def package(tmp_path):
    """An editable copy of the package, which scripts in its parent directory import."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "chimesep", tmp_path / "chimesep", ignore=ignore)


def run_python(package, script, **variables):
    command, environment = [sys.executable, "-Bc", script], os.environ | variables
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).split()


def test_an_edit_changes_the_fingerprints_of_the_stages_that_run_it(package):
    stages = "chime.factorise", "ssc.nfhmm_separate"
    script = f"""from chimesep.code_digest import compute_code_digest
for stage in {stages}: print(compute_code_digest("chimesep.pipeline." + stage))"""
    before = run_python(package, script)
    for file, expected in {
        "nfhmm/pair_search.py": [False, True],
        "pipeline/chime/factorise.py": [True, False],
        "nmf/active_set.py": [True, True],  # the search for a pair of speakers factorises too
        "kernel.py": [True, True],
        "messages.py": [False, False],
    }.items():
        with (package / file).open("a") as source:
            source.write("EDITED = 1\n")
        after = run_python(package, script)
        assert [a != b for a, b in zip(before, after, strict=True)] == expected, file
        before = after


def test_kernel_cache_tracks_imports_and_survives_corruption_or_no_writable_directory(package):
    (package / "outer.py").write_text(
        "from chimesep.kernel import kernel\nfrom chimesep.inner import SIZE\n"
        "@kernel\ndef size():\n    return SIZE\n"
    )
    script = "from chimesep.outer import size; print(size(), len(size.stats.cache_hits))"
    for size, hits in ("1", "0"), ("1", "1"), ("2", "0"):
        (package / "inner.py").write_text(f"SIZE = {size}\n")
        assert run_python(package, script, NUMBA_CACHE_DIR="") == [size, hits]
    for path in package.rglob("*.nbi"):  # as a power failure can leave them
        path.write_bytes(b"")
    assert run_python(package, script, NUMBA_CACHE_DIR="") == ["2", "0"]
    # A file where a directory should be stops even the superuser.
    shutil.rmtree(package / "__pycache__")
    (package / "__pycache__").touch()
    unwritable = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{package}/__pycache__"
    )
    assert run_python(package, script, **unwritable) == ["2", "0"]


def run_stage(directory, setting, *, companion="side.txt", force=False):
    """Run a stage that depends on features.span, and return whether it was out of date."""
    context = RunContext(
        load_settings([], [setting]), force=force, versions=VersionStore(directory)
    )
    stage = Stage("test", directory / "a.npz", context, "chimesep.messages")
    stage.add_dependencies(settings=["features.span"])
    if stage.is_current():
        return False
    write_content(directory / companion, setting)
    stage.save(
        {"x": np.full(50_000, context.settings.features.span)}, files=[directory / companion]
    )
    return True


def test_earlier_version_is_restored_with_its_files_until_it_is_freed(tmp_path):
    assert run_stage(tmp_path, "span=5")
    written = (tmp_path / "side.txt").stat().st_mtime_ns
    assert not run_stage(tmp_path, "span=5 bands=20")
    assert run_stage(tmp_path, "span=7")
    assert not run_stage(tmp_path, "span=5")
    assert Artefact(tmp_path / "a.npz")["x"][0] == 5
    assert (tmp_path / "side.txt").stat().st_mtime_ns == written
    assert run_stage(tmp_path, "span=5", force=True)

    user_files = [tmp_path / "models/enrolled.npz", tmp_path / ".versions/notes/0"]
    for path in user_files:
        write_content(path, "a user's")
    assert "0.8 MB, of which 0.4 MB" in run_cli("cache", tmp_path)
    assert "0.4 MB, after freeing 0.4 MB" in run_cli("cache", "--free", tmp_path)
    assert all(path.exists() for path in user_files)
    assert run_stage(tmp_path, "span=7")
    assert not run_stage(tmp_path, "span=5")


def test_corrupt_version_is_not_restored(tmp_path):
    run_stage(tmp_path, "span=5")
    (tmp_path / "side.txt").write_text("edited in place")
    assert run_stage(tmp_path, "span=5")
    with (tmp_path / "a.npz").open("r+b") as file:
        file.seek(200_000)
        file.write(b"rot")
    (tmp_path / "a.npz").unlink()
    assert run_stage(tmp_path, "span=5")


def test_restoring_a_version_keeps_an_edited_file(tmp_path):
    def is_restored(setting):
        context = RunContext(
            load_settings([], [setting]), versions=VersionStore(tmp_path / "cache")
        )
        stage = Stage("test", tmp_path / "a.npz", context, "chimesep.messages")
        stage.add_dependencies(settings=["features.span"])
        if stage.is_current():
            return True
        OutputDirectory(tmp_path).write_contents({tmp_path / "table.md": setting})
        stage.save({}, files=[tmp_path / "table.md"])
        return False

    assert [is_restored(f"span={span}") for span in (5, 7, 5)] == [False, False, True]
    for name in "a.npz", "table.md", ".chimesep-outputs":
        (tmp_path / name).unlink()
    assert [is_restored(f"span={span}") for span in (7, 9, 5)] == [True, False, True]
    write_content(tmp_path / "table.md", "a user's")
    with pytest.raises(InputError, match="was edited"):
        is_restored("span=7")
    assert (tmp_path / "table.md").read_text() == "a user's"


def test_corpora_with_one_name_get_separate_directories(tmp_path):
    first, second = (toy.write_corpus(tmp_path / name / "data", 10) for name in "ab")
    parents = [tmp_path / "cache", tmp_path / "results"]
    run_cli("prepare", first, "-o", tmp_path / "cache/data/chime/corpus")  # as 0.1.0 left it
    names = [
        directories.claim_directory_name(corpus, parents)
        for corpus in (second, first, second, first)
    ]
    assert names[1::2] == ["data", "data"]
    assert names[0] == names[2] != "data"
    assert directories.claim_directory_name(tmp_path / "c/data", parents[1:]) not in names


def test_corpus_marker_holds_no_path_and_that_of_format_2_is_recognised(tmp_path):
    corpus = tmp_path / "a/data"
    assert directories.claim_directory_name(corpus, [tmp_path]) == "data"
    assert str(tmp_path) not in (tmp_path / "data/.corpus").read_text()
    (tmp_path / "data/.corpus").write_text(json.dumps(str(corpus)))
    assert directories.claim_directory_name(corpus, [tmp_path]) == "data"
    assert directories.claim_directory_name(tmp_path / "b/data", [tmp_path]) != "data"


def test_development_and_test_runs_keep_separate_outputs(experiment, tmp_path):
    variables = f"CHIME={experiment.corpus}", f"GRID={experiment.corpus}", QUICK
    variables += "RESULTS_DIR=out", "CACHE_DIR=cache"
    out, models = tmp_path / "out", tmp_path / "cache/models"
    run_target(tmp_path, "tables", *variables, "SPLIT=devel")
    assert read_scores(out / "chime.csv")["enhancement", "ss", "6dB", "accuracy"] > 80
    items = [
        {row["item"] for row in csv.DictReader((f / "chime-utterances.csv").open())}
        for f in (out, experiment.results)
    ]
    assert not items[0] & items[1]
    devel = {path.relative_to(out): content for path, content in read_files(out).items()}

    run_target(tmp_path, "ssc", *variables)
    assert all((out / "devel" / path).read_bytes() == devel[path] for path in devel)
    assert ",test," in (out / "ssc.csv").read_text()
    tested = read_files(models) | {path: path.read_bytes() for path in out.glob("ssc*")}
    again = run_target(tmp_path, "ssc", *variables, "SPLIT=devel")
    assert list_stages_run(again) == set()  # the moved tables are still up to date
    assert str(out / "devel") in again.stderr
    assert all(path.read_bytes() == content for path, content in tested.items())


def test_parallel_make_runs_in_order_and_sweep_reuses_stages(experiment, tmp_path):
    """Through the Makefile, with this interpreter in place of the virtual environment."""
    write_content(tmp_path / "venv/installed", "")
    write_content(tmp_path / "venv/bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (tmp_path / "venv/bin/python").chmod(0o755)
    shutil.copy2(ROOT / "setup.cfg", tmp_path)
    out, models = tmp_path / "out", tmp_path / "cache/models"

    def run_make(*arguments, status=0):
        command = ["make", "-j4", "-f", ROOT / "Makefile", "VENV=venv", f"GRID={experiment.corpus}"]
        command += [QUICK, "RESULTS_DIR=out", "CACHE_DIR=cache", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    assert "did you mean SPLIT" in run_make("ssc", "SPILT=devel", status=2).stderr
    built = run_make("ssc", "ssc-blind")
    assert "waiting" not in built.stderr
    assert {"gmm.npz", "ssc.csv", "ssc-blind.csv"} <= list_stages_run(built)
    plain = read_scores(out / "ssc.csv")
    assert plain.items() <= read_scores(experiment.results / "ssc.csv").items()

    shutil.copy(next((experiment.models / "plca").glob("*.npz")), models / "enrolled.npz")
    before = read_files(out) | read_files(models)
    del before[out / ".chimesep-outputs"]  # the sweep adds its files
    swept = run_make("ssc", "SWEEP=plca.components=8, 1")
    assert not {"gmm.npz", "separated-nfhmm.npz"} & list_stages_run(swept)
    assert swept.stderr.count("wrote " + str(tmp_path / "cache/ssc/test/separated-plca")) == 1
    rows = list(csv.DictReader((out / "sweep.csv").open()))
    assert list(rows[0])[-2:] == ["paper", "setting"]
    first, second = (
        {tuple(r.values())[2:6]: float(r["value"]) for r in rows if r["setting"] == setting}
        for setting in ("plca.components=8", "plca.components=1")
    )
    assert first == plain != second
    tests = list(csv.DictReader((out / "sweep-comparisons.csv").open()))
    assert len(tests) == len(plain)
    for row in tests:
        cell = tuple(row.values())[2:6]
        assert float(row["difference"]) == pytest.approx(second[cell] - first[cell], abs=0.016)
    assert "plca.components=1" in (out / "sweep.md").read_text()
    assert (out / "sweep.png").read_bytes().startswith(b"\x89PNG")

    assert list_stages_run(run_make("ssc")) == set()
    run_make("clean")
    assert all(path.read_bytes() == content for path, content in before.items())
    assert list_stages_run(run_make("ssc")) == set()
    assert "gmm.npz" in list_stages_run(run_make("ssc", "FORCE=1"))


def test_tables_record_the_version_and_the_settings(experiment, tmp_path):
    for suffix in "md", "tex", "html":
        text = (experiment.results / f"chime.{suffix}").read_text()
        assert "Made by chimesep 0." in text
        assert "gmm.gaussians=2" in text
        assert "bands=" not in text
    test = experiment.cache / "ssc/test"
    rows = test / "mixtures.npz", f"separation:plca={test}/ratios-plca.npz"
    command = [*CHIMESEP, "score", *rows, "-o", tmp_path / "a.csv"]  # by hand, with no settings
    assert "plca.components=8" in subprocess.check_output(command, text=True)


def test_stale_challenge_files_are_deleted_and_user_files_kept(experiment, tmp_path):
    test, directory = experiment.cache / "chime/test", tmp_path / "challenge/sc-ss"
    score = "score", experiment.cache / "chime/noisy/test.npz", "-o", tmp_path / "out.csv"
    run_cli(*score, f"sc:ss={test}/sc-ss.npz", f"sc:gone={test}/sc-ss.npz")
    (directory / "notes.txt").write_text("x yes\n")
    run_cli(*score, f"sc:ss={test}/sc-ss.npz")
    names = {"notes.txt", "test_6dB.txt", "test_m18dB.txt", "test_m6dB.txt"}
    assert set(read_files(tmp_path / "challenge")) == {directory / name for name in names}


def test_blas_thread_limit_ends_with_its_last_holder():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with limit_blas_threads():  # which loads them all
        pass
    first, second = limit_blas_threads(), limit_blas_threads()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_thread_counts() == {1}
        second.__exit__(None, None, None)
        assert get_thread_counts() == {2}


@pytest.mark.parametrize("by_rename", [True, False])
def test_swapping_two_files_of_equal_size_and_time_reruns_the_stage(tmp_path, by_rename):
    paths = first, second = tmp_path / "first.wav", tmp_path / "second.wav"

    def write_files(contents):
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
            os.utime(path, (1, 1))

    def is_current():
        stage = Stage("test", tmp_path / "a.npz", RunContext(load_settings()), "chimesep.messages")
        stage.add_dependencies(files=paths)
        return stage.is_current() or bool(stage.save({}))

    write_files("ab")
    assert [is_current(), is_current()] == [False, True]
    time.sleep(0.02)  # the resolution of a file's ctime
    if by_rename:
        first.rename(tmp_path / "temporary")
        second.rename(first)
        (tmp_path / "temporary").rename(second)
    else:
        write_files("ba")
    assert not is_current()


def test_recursive_make_runs_when_make_has_a_full_path(tmp_path, monkeypatch):
    """Apple's make is a stub that runs the real one by its full path."""
    (real_make := tmp_path / "Xcode tools/make").parent.mkdir()
    real_make.symlink_to(shutil.which("make"))
    write_content(tmp_path / "make", f'#!/bin/sh\nexec "{real_make}" "$@"\n')
    (tmp_path / "make").chmod(0o755)
    plans = [], []
    monkeypatch.setattr(plan, "_has_unseen_speakers", lambda _: False)  # no stage is run
    with plan.set_environment({"SPLIT": "test", "MODELS": "models"}):
        plan.run_plan("both", [], plans[0].append)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        plan.run_plan("both", [], plans[1].append)
    assert plans[0] == plans[1] != []


def test_directory_without_file_locks_is_usable(tmp_path, monkeypatch, caplog):
    def fail_to_lock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", fail_to_lock)
    with lock_directory(tmp_path):
        assert f"{tmp_path} has no file locks" in caplog.text


def test_config_file_that_overrides_a_preset_is_reported(corpus, tmp_path, caplog):
    (tmp_path / "mine.yaml").write_text(run_cli("settings"))
    options = "--preset", "printed", "--config", tmp_path / "mine.yaml"
    run_cli("prepare", corpus, *options, "-o", tmp_path)
    assert "factorise.solver=active-set (preset: multiplicative)" in caplog.text


@pytest.mark.parametrize(
    "variables",
    [
        ["SET=factorise.iterations=50"],
        ["SET=tolerance=1e-5", "PRESET=printed"],
        ["SWEEP=factorise.iterations=300,50"],
    ],
)
def test_setting_of_another_solver_is_refused(corpus, tmp_path, monkeypatch, variables):
    monkeypatch.chdir(tmp_path)
    assert "has no effect" in run_cli_expecting_error("run", "chime", f"CHIME={corpus}", *variables)
