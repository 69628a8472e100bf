"""Interrupts, full disks, concurrent runs and lost workers."""

import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import toy
from conftest import CHIMESEP, run_cli, run_cli_expecting_error, run_target

from chimesep.messages import InputError
from chimesep.neural import muon
from chimesep.runner import stage
from chimesep.runner.stage import Stage
from chimesep.runner.workers import RunContext
from chimesep.store.artefact import Artefact
from chimesep.store.config import load_settings
from chimesep.tuned import ensemble


def test_interrupted_map_resumes_unless_its_fingerprint_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "CHECKPOINT_SECONDS", 0)
    computed = []

    def run_stage(version, interrupt_at=None):
        def compute_square(number):
            if number == interrupt_at:
                raise KeyboardInterrupt
            computed.append(number)
            return {"x": np.array([number**2])}

        computed.clear()
        work = Stage(
            "test", tmp_path / "a.npz", RunContext(load_settings(), jobs=1), "chimesep.messages"
        )
        work.add_dependencies(version=version)
        assert not work.is_current()
        work.save(
            {
                "x": np.concatenate(
                    [r["x"] for r in work.map_items(compute_square, range(6), "squares")]
                )
            }
        )

    for first, second, recomputed in (1, 1, [4, 5]), (2, 3, [0, 1, 2, 3, 4, 5]):
        with pytest.raises(KeyboardInterrupt):
            run_stage(first, interrupt_at=4)
        run_stage(second)
        assert computed == recomputed
        assert Artefact(tmp_path / "a.npz")["x"].tolist() == [0, 1, 4, 9, 16, 25]
        assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_resumed_stage_fails_if_a_written_file_was_deleted(tmp_path):
    work = Stage("test", tmp_path / "a.npz", RunContext(load_settings()), "chimesep.messages")
    work.run_with_checkpoint("audio", dict)
    with pytest.raises(InputError, match="run it again"):
        work.save({}, files=[tmp_path / "removed.wav"])
    assert not list(tmp_path.iterdir())


def test_interrupted_training_resumes_to_identical_networks(experiment, tmp_path, monkeypatch):
    train, steps, update_weights = experiment.cache / "chime/train", [], muon.update_weights

    def update_until_interrupt(state, gradients, step, batches):
        steps.append(step)
        if step == 10 and steps.count(10) == 1:
            raise KeyboardInterrupt
        update_weights(state, gradients, step, batches)

    monkeypatch.setattr(muon, "update_weights", update_until_interrupt)
    monkeypatch.setattr(ensemble, "BATCHES_PER_CHECKPOINT", 4)
    arguments = ["train-network", train / "features.npz", "--alignment", train / "alignment.npz"]
    arguments += ["--background", experiment.cache / "chime/noisy/background.npz", "--jobs", 1]
    run_cli_expecting_error(*arguments, "-o", tmp_path / "network.npz")
    run_cli(*arguments, "-o", tmp_path / "network.npz")
    assert steps.count(0) == 2  # once for each network
    uninterrupted = Artefact(experiment.models / "network.npz")
    assert Artefact(tmp_path / "network.npz").digest == uninterrupted.digest


def test_a_failed_write_keeps_the_old_artefact(corpus, tmp_path):
    run_cli("prepare", corpus, "-o", tmp_path)
    arguments = ["features", tmp_path / "train.npz", "-o", tmp_path / "features.npz"]
    run_cli(*arguments)
    before = (tmp_path / "features.npz").read_bytes()
    result = subprocess.run(
        [*CHIMESEP, *arguments, "--set", "bands=60"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.strip() == f"Error: {tmp_path / 'features.npz'}: File too large"
    assert (tmp_path / "features.npz").read_bytes() == before


def start_run(experiment, directory, *variables):
    line = [*CHIMESEP, "run", "ssc", *experiment.variables, *variables]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # A suite started in the background ignores Ctrl-C, and its children would inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(
        line, cwd=directory, start_new_session=True, preexec_fn=restore_sigint, **pipes
    )


def test_killed_and_competing_runs_give_the_tables_of_an_uninterrupted_run(experiment, tmp_path):
    for signal_number, after in (signal.SIGINT, "features.npz"), (signal.SIGKILL, "/nhmm/"):
        with start_run(experiment, tmp_path) as process:
            assert any(after in line for line in process.stderr)
            os.killpg(process.pid, signal_number)
            assert process.wait(timeout=30) != 0
    with start_run(experiment, tmp_path, "RESULTS_DIR=same") as first:
        first.stderr.readline()
        other = f"SET={toy.QUICK} mixtures=1"
        second = run_target(tmp_path, "ssc", *experiment.variables, other, "RESULTS_DIR=other")
        assert "Traceback" not in first.communicate()[1]
    assert "waiting for another run" in second.stderr
    assert (tmp_path / "same/ssc.csv").read_text() == (experiment.results / "ssc.csv").read_text()


@pytest.mark.parametrize(
    "trigger",
    [
        "type('Resource', (), {'__del__': lambda _: signal.raise_signal(signal.SIGINT)})()",
        "raise SystemError from KeyboardInterrupt()",  # as numba reports it
    ],
)
def test_interrupt_in_a_finaliser_or_a_kernel_aborts_the_command(trigger):
    script = f"""import signal, time
from chimesep.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
@main.command("work")
def run_work():
    {trigger}
    time.sleep(20)
main(["work"])"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr.strip()) == (1, "Aborted!")


def test_a_cluster_that_loses_a_worker_gives_the_local_results(experiment, tmp_path):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        address, worker = cluster.scheduler_address, next(iter(client.run(os.getpid).items()))
        with start_run(experiment, tmp_path, f"SCHEDULER={address}", "RESULTS_DIR=out") as process:
            deadline = time.monotonic() + 120
            while not client.processing()[worker[0]]:
                assert time.monotonic() < deadline, "the worker never got a task"
                time.sleep(0.002)
            os.kill(worker[1], signal.SIGKILL)
            messages = process.communicate(timeout=300)[1]
        assert process.returncode == 0, messages
        test = experiment.cache / "chime/test"
        inputs = test / "features.npz", "-m", experiment.models, "--scheduler", address
        run_cli("factorise", *inputs, "-o", tmp_path / "remote.npz")
    assert (tmp_path / "out/ssc.csv").read_text() == (experiment.results / "ssc.csv").read_text()
    local = Artefact(test / "activations-ms-group.npz")
    assert Artefact(tmp_path / "remote.npz").digest == local.digest
