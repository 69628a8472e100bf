import csv
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import toy
from click.testing import CliRunner

from chimesep.cli import main

CHIMESEP = [sys.executable, "-m", "chimesep"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape the surrogates of logged non-UTF-8 file names, which pytest-xdist cannot serialise."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


def run_target(directory, *arguments, check=True):
    """Run `chimesep run` in a subprocess."""
    command = [*CHIMESEP, "run", *map(str, arguments)]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=500)
    assert not check or result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    return result


def list_stages_run(result):
    return {name.split("/")[-1] for name in re.findall(r"^wrote (.*) in ", result.stderr, re.M)}


def read_scores(path):
    rows = csv.DictReader(path.read_text().splitlines())
    return {(r["table"], r["system"], r["condition"], r["metric"]): float(r["value"]) for r in rows}


def invoke_cli(*arguments):
    return CliRunner(env={"CHIMESEP_SET": toy.QUICK}).invoke(
        main, list(map(str, arguments)), catch_exceptions=False
    )


def run_cli(*arguments):
    """Run a command in this process, and return what it printed."""
    result = invoke_cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def run_cli_expecting_error(*arguments):
    result = invoke_cli(*arguments)
    assert result.exit_code != 0
    return result.stderr


@pytest.fixture
def corpus(tmp_path):
    return toy.write_corpus(tmp_path / "toy", sentences=10)


@pytest.fixture(scope="session")
def experiment(tmp_path_factory):
    """Both papers' experiments on the toy corpus, run through make on paths that need quoting."""
    directory = tmp_path_factory.mktemp("run") / 'it\'s a "$(naïve)" folder'
    corpus = toy.write_corpus(directory / "toy $corpus")
    variables = [f"CHIME={corpus}", f"GRID={corpus}", f"SET={toy.QUICK}", "PRESET=tuned"]
    stdout = run_target(directory, "tables", *variables).stdout
    cache = directory / "data/cache" / corpus.name
    return SimpleNamespace(
        directory=directory,
        corpus=corpus,
        variables=variables,
        stdout=stdout,
        cache=cache,
        models=cache / "models",
        results=directory / "results" / corpus.name,
    )
