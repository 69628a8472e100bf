"""Downloads, from a loopback server whose archives have the layouts of Zenodo's and GitHub's."""

import hashlib
import io
import os
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import yaml
from conftest import run_cli, run_cli_expecting_error, run_target
from test_corpora import make_sentence_codes

from chimesep.corpus import scenes
from chimesep.corpus.grammar import load_grammar
from chimesep.messages import InputError
from chimesep.models.traits import load_artefact_grammar
from chimesep.pipeline.data import transfer
from chimesep.pipeline.inputs import load_utterances
from chimesep.runner.plan import run_target as run_target_plan
from chimesep.store.artefact import Artefact
from chimesep.store.config import STAGES_DIRECTORY
from chimesep.store.files import list_audio_files

RNG = np.random.default_rng(0)


def make_wav(sample_count):
    file = io.BytesIO()
    soundfile.write(file, RNG.normal(0, 0.1, sample_count), 8000, format="WAV")
    return file.getvalue()


def make_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zip_file:
        for name, content in members.items():
            zip_file.writestr(name, content)
    return file.getvalue()


def make_commit_archive(members, top_directory="repository-1"):
    """Return an archive with a file that is not kept, and with the members in the given order."""
    members = {"README.md": top_directory.encode(), **members}
    return make_zip({f"{top_directory}/{name}": content for name, content in members.items()})


def hash_members(members):
    parts = [b"%s\0%d\0%s" % (n.encode(), len(members[n]), members[n]) for n in sorted(members)]
    return hashlib.sha256(b"".join(parts)).hexdigest()


class MirrorHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.changes:
            vars(self.server).update(self.server.changes.pop(0))
        start = int(self.headers["Range"][6:-1]) if self.server.supports_ranges else 0
        content = self.server.files[self.path[1:]][start:]
        self.server.request_offsets.append(start)
        self.server.user_agents.add(self.headers["User-Agent"])
        if self.server.faults:
            status, retry_after = self.server.faults.pop(0)
            if status:  # without a status, the connection closes with no response
                self.send_response(status)
                self.send_header("Retry-After", retry_after)
                self.end_headers()
                self.wfile.write(b"<html>Sign in to this network</html>")
            return
        self.send_response((206 if content else 416) if self.server.supports_ranges else 200)
        if self.server.sends_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.max_response_bytes])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    sources = yaml.safe_load((STAGES_DIRECTORY / "downloads.yaml").read_text())
    speech = {f"audio_25k/s1/{code}.wav": make_wav(6000) for code in make_sentence_codes(30)}
    system_files = {"__MACOSX/audio_25k/s1/._bbaf2n.wav": b"x", "audio_25k/s1/._bbaf2n.wav": b"x"}
    with HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.files = {"audio_25k.zip": make_zip(speech | system_files)}
        for name in sources["demand"]["md5"]:
            server.files[name] = make_zip(
                {f"{name[:-8]}/ch{n:02d}.wav": make_wav(80000) for n in (1, 2)}
            )
        server.members = {  # of each commit's archive
            "fsdd": {
                f"recordings/{digit}_theo_{take}.wav": make_wav(2000)
                for digit in range(10)
                for take in (0, 5, 6)
            },
            "arabic-commands": {
                f"dataset/{word.replace('-', ' ')}/{speaker:08d}_NO_{take:02d}.wav": make_wav(2000)
                for word in load_grammar(STAGES_DIRECTORY / "grammars/arabic-commands.yaml").words
                for speaker in [4]
                for take in range(1, 5)
            },
            "esc10": {f"001 - Dog bark/{fold}-7-A.ogg": make_wav(8000) for fold in range(1, 6)},
        }
        for name, members in server.members.items():
            server.files[f"{sources[name]['commit']}.zip"] = make_commit_archive(members)
            sources[name]["sha256"] = hash_members(members)
        server.sources = sources
        server.changes = []  # the attributes to set before each of the next requests
        server.sends_length = True
        server.sources_path = tmp_path / "mirror.yaml"
        server.supports_ranges = True
        server.max_response_bytes = None
        server.faults = []  # (status, Retry-After) for the next requests
        server.request_offsets = []  # the first byte that each response covers
        server.user_agents = set()
        server.delays = []
        monkeypatch.setattr(transfer, "CHUNK_BYTES", 10_000)
        monkeypatch.setattr(transfer, "time", SimpleNamespace(sleep=server.delays.append))

        def write_sources():
            for source in sources.values():
                source["url"] = f"http://127.0.0.1:{server.server_port}"
                for name in source.get("md5", []):
                    source["md5"][name] = hashlib.md5(server.files[name]).hexdigest()
            server.sources_path.write_text(yaml.safe_dump(sources))

        server.write_sources = write_sources
        write_sources()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_make_tables_downloads_simulates_and_credits(mirror, tmp_path):
    overrides = (
        "gaussians=1 flat_passes=1 speaker_passes=0 span=3 noise.atoms=5 simulate.snrs=0 copies=1 "
        "mixtures=1 nhmm.components=1 nhmm.iterations=1 plca.components=2 plca.iterations=1 "
        "share=0.95"
    )
    result = run_target(tmp_path, "tables", f"DOWNLOADS={mirror.sources_path}", f"SET={overrides}")
    assert "downloading GRID (2.6 GB)" in result.stderr
    for text in "GRID, simulated noisy corpus", "Thiemann", "Cooke", "identification is left out":
        assert text in result.stdout
    assert "different-gender is left out" in result.stdout
    corpora = tmp_path / "data/corpora"
    assert sorted(path.name for path in corpora.iterdir()) == [".lock", "demand", "grid"]
    assert [len(list((corpora / name).rglob("*.wav"))) for name in ("demand", "grid")] == [4, 30]
    assert len(load_utterances(Artefact(tmp_path / "data/cache/grid/chime/noisy/test.npz"))) == 3
    run_cli("download", "grid", "--sources", mirror.sources_path, "-o", corpora / "grid")
    assert len(mirror.request_offsets) == 5


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("truncated", "manually"), ("modified", "MD5"), ("parent path", "outside the output")],
)
def test_failed_download_leaves_no_corpus(mirror, tmp_path, fault, expected):
    if fault == "truncated":
        mirror.max_response_bytes = 1000
        mirror.supports_ranges = False
    else:
        mirror.files["audio_25k.zip"] = make_zip({"../../../audio_25k/s1/bbaf2n.wav": b"x"})
    if fault == "parent path":
        mirror.write_sources()
    message = run_cli_expecting_error(
        "download", "grid", "--sources", mirror.sources_path, "-o", tmp_path / "a/b/grid"
    )
    assert expected in message
    assert not (tmp_path / "a/b/grid").exists()
    assert not list(tmp_path.rglob("*.wav"))


@pytest.mark.parametrize(("supports_ranges", "start"), [(True, 100_000), (False, 0)])
def test_interrupted_download_resumes_if_ranges_are_supported(
    mirror, tmp_path, monkeypatch, supports_ranges, start
):
    arguments = "download", "grid", "--sources", mirror.sources_path, "-o", tmp_path / "a/grid"
    mirror.supports_ranges = supports_ranges
    mirror.max_response_bytes = 100_000
    monkeypatch.setattr(
        transfer.time, "sleep", lambda _: setattr(mirror, "max_response_bytes", None)
    )
    run_cli(*arguments)
    assert mirror.request_offsets == [0, start]
    assert len(list(tmp_path.rglob("*.wav"))) == 30
    assert not list(tmp_path.rglob("*.zip"))


def test_progress_resets_the_retry_limit(mirror, tmp_path):
    mirror.max_response_bytes = 20_000
    run_cli("download", "grid", "--sources", mirror.sources_path, "-o", tmp_path / "grid")
    assert len(mirror.delays) > len(transfer.BACKOFF_SECONDS)


def test_retries_honour_retry_after_and_send_the_user_agent(mirror, tmp_path):
    mirror.faults = [(429, "90"), (503, "soon"), (None, ""), (500, "Thu, 01 Jan 1998 00:00:00 GMT")]
    run_cli("download", "grid", "--sources", mirror.sources_path, "-o", tmp_path / "grid")
    assert mirror.delays == [90, 4, 8, 16]
    assert {agent.split("/")[0] for agent in mirror.user_agents} == {"chimesep"}


@pytest.mark.parametrize(
    ("fault", "attempt_count"), [((403, ""), 1), ((429, "9999"), 1), ((502, ""), 6)]
)
def test_manually_downloaded_archive_is_used_after_a_failure(
    mirror, tmp_path, fault, attempt_count
):
    arguments = "download", "grid", "--sources", mirror.sources_path, "-o", tmp_path / "grid"
    mirror.faults = [fault] * 10
    path = re.search("save it as (.*) and then", run_cli_expecting_error(*arguments))[1]
    Path(path).write_bytes(mirror.files["audio_25k.zip"])
    run_cli(*arguments)
    assert len(mirror.request_offsets) == attempt_count
    assert len(list(tmp_path.rglob("*.wav"))) == 30


def test_existing_directory_is_not_replaced(mirror, tmp_path):
    assert "exists and is not GRID" in run_cli_expecting_error(
        "download", "grid", "--sources", mirror.sources_path, "-o", tmp_path
    )
    assert not mirror.request_offsets


def make_download_arguments(mirror, tmp_path, name="fsdd"):
    return "download", name, "--sources", mirror.sources_path, "-o", tmp_path / name


def read_files(directory, pattern):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob(pattern)
    }


def repack_fsdd(mirror):
    """Return the server's files, with FSDD's members in another order and top directory."""
    members = dict(reversed(mirror.members["fsdd"].items()))
    filename = f"{mirror.sources['fsdd']['commit']}.zip"
    return {filename: make_commit_archive(members, "renamed-repository")}


def test_commit_is_verified_by_contents_and_not_by_archive_bytes(mirror, tmp_path):
    mirror.files = repack_fsdd(mirror)
    run_cli(*make_download_arguments(mirror, tmp_path))
    files = read_files(tmp_path / "fsdd", "*.*")
    assert files.pop("corpus.yaml")
    assert files == mirror.members["fsdd"]


def test_members_that_match_any_of_several_globs_are_kept(mirror, tmp_path):
    source = mirror.sources["effects"]
    kept = {"angerdog/1.ogg": make_wav(100), "bb - Keyboard/2.wav": make_wav(100)}
    members = kept | {"kenney_voiceoverpack/3.ogg": make_wav(100)}
    mirror.files[f"{source['commit']}.zip"] = make_commit_archive(members)
    source["sha256"] = hash_members(kept)
    mirror.write_sources()
    run_cli(*make_download_arguments(mirror, tmp_path, "effects"))
    assert read_files(tmp_path / "effects", "[0-9].*") == kept


def test_make_finder_trains_on_the_directories_that_it_downloads():
    calls = []
    run_target_plan("finder", [], calls.append)
    _, speech, noise, _, notes, *_ = calls.pop()
    outputs = [arguments[-1] for arguments in calls]
    counts = [sum(path.startswith(root) for path in outputs) for root in (speech, noise, notes)]
    assert counts == [3, 2, 1]
    sources = yaml.safe_load((STAGES_DIRECTORY / "downloads.yaml").read_text())
    assert all(len(sources[arguments[1]]["sha256"]) == 64 for arguments in calls)


@pytest.mark.parametrize("fault", ["modified", "renamed", "missing", "added"])
def test_commit_with_other_contents_is_rejected(mirror, tmp_path, fault):
    members = mirror.members["fsdd"]
    name, content = members.popitem()
    members |= {
        "modified": {name: content[:-1] + bytes([content[-1] ^ 1])},
        "renamed": {name.replace("theo", "thep"): content},
        "missing": {},
        "added": {name: content, "recordings/extra.wav": b""},
    }[fault]
    mirror.files = repack_fsdd(mirror)
    message = run_cli_expecting_error(*make_download_arguments(mirror, tmp_path))
    assert "SHA-256" in message
    assert "manually" in message
    assert not (tmp_path / "fsdd").exists()


@pytest.mark.parametrize("name", ["fsdd", "grid"])
@pytest.mark.parametrize("status", [200, 408])
@pytest.mark.parametrize("sends_length", [True, False])
def test_partial_file_survives_an_html_response(mirror, tmp_path, name, status, sends_length):
    mirror.sends_length = sends_length
    mirror.changes = [
        {"max_response_bytes": 50_000},
        {"max_response_bytes": None, "faults": [(status, "")]},
    ]
    run_cli(*make_download_arguments(mirror, tmp_path, name))
    assert mirror.request_offsets == [0, 50_000, 50_000]


def test_partial_file_survives_a_failed_run_and_a_server_that_ignores_ranges(mirror, tmp_path):
    arguments = make_download_arguments(mirror, tmp_path)
    mirror.changes = [
        {"max_response_bytes": 50_000},
        {"max_response_bytes": 20_000, "supports_ranges": False},
    ]
    run_cli_expecting_error(*arguments)
    mirror.changes = [{"max_response_bytes": None, "supports_ranges": True}]
    run_cli(*arguments)
    assert mirror.request_offsets[-1] == 50_000


@pytest.mark.parametrize(("supports_ranges", "offsets"), [(True, [0, 50_000, 0]), (False, [0, 0])])
def test_archive_that_changes_between_attempts_is_downloaded_again(
    mirror, tmp_path, supports_ranges, offsets
):
    mirror.supports_ranges = supports_ranges
    mirror.changes = [
        {"max_response_bytes": 50_000},
        {"max_response_bytes": None, "files": repack_fsdd(mirror)},
    ]
    run_cli(*make_download_arguments(mirror, tmp_path))
    assert mirror.request_offsets == offsets
    assert read_files(tmp_path / "fsdd", "*.wav") == mirror.members["fsdd"]


def test_progress_is_logged_without_content_length(mirror, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("chimesep.runner.workers.LOG_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(transfer, "MEGABYTE", 50_000)
    mirror.sends_length = False
    run_cli(*make_download_arguments(mirror, tmp_path))
    assert re.findall(r"megabytes of \w+\.zip: (\d+)", caplog.text) == ["1", "2"]


def test_directory_of_another_commit_is_rejected(mirror, tmp_path):
    arguments = make_download_arguments(mirror, tmp_path)
    run_cli(*arguments)
    mirror.sources["fsdd"]["commit"] = "abc123"
    mirror.write_sources()
    assert "is not FSDD at commit abc123" in run_cli_expecting_error(*arguments)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"md5": {"a.zip": "0"}}, "either md5 or commit"),
        ({"sets": ["train"]}, "fsdd.sets"),
        ({"keep": ""}, "empty glob"),
        ({"grammar": "missing.yaml"}, "missing.yaml"),
    ],
)
def test_invalid_source_is_rejected(mirror, tmp_path, change, expected):
    mirror.sources_path.write_text(yaml.safe_dump({"fsdd": mirror.sources["fsdd"] | change}))
    assert expected in run_cli_expecting_error(*make_download_arguments(mirror, tmp_path))
    assert not mirror.request_offsets


@pytest.mark.parametrize(
    ("name", "stage"), [("fsdd", "join-digits"), ("arabic-commands", "join-commands")]
)
def test_commits_reach_the_test_sets_of_both_papers(mirror, tmp_path, name, stage):
    for source_name in name, "esc10":
        run_cli(*make_download_arguments(mirror, tmp_path, source_name))
    run_cli(stage, tmp_path / name, "-o", tmp_path / "strings")
    run_cli("prepare", tmp_path / "strings", "-o", tmp_path / "corpus")
    manifest_path = tmp_path / "corpus/test.npz"
    run_cli("mix", manifest_path, "-o", tmp_path / "mixtures.npz")
    options = "--noise", tmp_path / "esc10", "--set", "simulate.snrs=0"
    run_cli("simulate", manifest_path, *options, "-o", tmp_path / "noisy.npz")
    mixture_notes, noisy_notes = (
        " ".join(Artefact(tmp_path / filename).info["notes"])
        for filename in ("mixtures.npz", "noisy.npz")
    )
    assert mirror.sources[name]["commit"] in mixture_notes
    assert mirror.sources[name]["commit"] in noisy_notes
    assert mirror.sources["esc10"]["commit"] in noisy_notes
    if name == "arabic-commands":
        manifest = Artefact(manifest_path)
        assert [len(slot.choices) for slot in load_artefact_grammar(manifest).slots] == [10] * 4
        assert {utterance.gender for utterance in load_utterances(manifest)} == {"f"}
        assert "model-labelled" in mixture_notes


def test_esc10_is_split_by_fold_and_not_by_time(mirror, tmp_path):
    run_cli(*make_download_arguments(mirror, tmp_path, "esc10"))
    paths = list_audio_files(tmp_path / "esc10")
    for set_name, folds in ("train", ["1", "2"]), ("devel", ["3"]), ("test", ["4", "5"]):
        clips = scenes.select_noise_clips(set_name, paths)
        assert [Path(clip.path).name[0] for clip in clips] == folds
        assert all(clip.stop - clip.start == pytest.approx(1, abs=0.01) for clip in clips)


def write_noise_directory(root, set_names, signal):
    for set_name in set_names:
        (root / set_name).mkdir(parents=True)
        soundfile.write(root / set_name / "noise.wav", signal, 8000)
    return list_audio_files(root)


def test_digital_silence_in_a_set_directory_is_not_used(tmp_path):
    signal = np.zeros(5 * 8000)
    signal[4000:8000] = signal[24000:28000] = RNG.normal(0, 0.1, 4000)
    paths = write_noise_directory(tmp_path, scenes.NOISE_INTERVALS, signal)
    clips = scenes.select_noise_clips("test", paths)
    assert np.allclose([clip[1:3] for clip in clips], [(0.5, 1), (3, 3.5)], atol=0.001)
    noise = scenes.generate_anechoic_background(20 * 8000, clips, 8000, RNG)
    assert noise.reshape(-1, 800).std(axis=1).min() > 0.5

    soundfile.write(tmp_path / "test/noise.wav", 0 * signal, 8000)
    with pytest.raises(InputError, match="test has no noise"):
        scenes.select_noise_clips("test", paths)


def test_noise_without_a_directory_for_every_set_is_split_by_time(tmp_path):
    paths = write_noise_directory(tmp_path / "devel", ["train", "test", "more"], np.zeros(8000))
    assert [clip[1:3] for clip in scenes.select_noise_clips("test", paths)] == [(0.7, 1)] * 3


ESC10_DIRECTORY = "data/corpora/esc10"


@pytest.mark.parametrize(
    ("command", "downloads", "experiment", "noise", "results"),
    [
        ("digits", "fsdd esc10", "joined data/corpora/fsdd digits", ESC10_DIRECTORY, None),
        ("digits NOISE=n", "fsdd", "joined data/corpora/fsdd digits", "n", None),
        ("digits FSDD=d", "", "joined d digits", None, None),
        ("commands NOISE=n", "arabic-commands", "joined data/corpora/commands commands", "n", None),
        ("commands COMMANDS=d", "", "joined d commands", None, None),
        (
            "voices",
            "arabic-commands esc10",
            "joined data/corpora/commands voices",
            ESC10_DIRECTORY,
            "results/voices",
        ),
        (
            "voices NOISE=n RESULTS_DIR=r",
            "arabic-commands",
            "joined data/corpora/commands voices",
            "n",
            "r",
        ),
        ("voices SPEECH=d", "", "voices d", None, None),
    ],
)
def test_targets_download_only_what_is_not_given(command, downloads, experiment, noise, results):
    calls = []

    def record_call(arguments):
        calls.append((arguments, os.environ.get("NOISE"), os.environ.get("RESULTS_DIR")))

    target, *assignments = command.split()
    run_target_plan(target, assignments, record_call)
    assert calls.pop() == (["experiment", "--", *experiment.split()], noise, results)
    assert [arguments[1] for arguments, *_ in calls] == downloads.split()
