"""External systems, from export-data to their table rows, and the quality metrics."""

import csv
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pystoi
import pytest
import soundfile
import toy
from conftest import list_stages_run, read_scores, run_cli, run_cli_expecting_error, run_target
from fast_bss_eval.numpy import si_sdr as compute_reference_si_sdr
from scipy.signal import resample_poly

from chimesep import Grammar
from chimesep.corpus.kaldi_tables import format_field
from chimesep.corpus.manifest import Utterance, serialise_utterances
from chimesep.corpus.references import References
from chimesep.dsp.levels import compute_snr_gain
from chimesep.models.traits import GRAMMAR, RATE
from chimesep.pipeline.inputs import load_utterances
from chimesep.runner.systems import split_systems
from chimesep.scoring.metrics import compute_si_sdr
from chimesep.scoring.quality import compute_metric, list_available_metrics
from chimesep.scoring.statistics import load_outcomes, serialise_outcomes
from chimesep.scoring.stoi import compute_stoi
from chimesep.store.artefact import Artefact, write_artefact
from chimesep.store.audio import Clip, read_audio

ROOT = Path(__file__).parent.parent
MARKUP_NAME = "m&<i>$x"


def write_delayed_24_khz_copies(source_directory, target_directory):
    for path in source_directory.rglob("*.wav"):
        target = target_directory / path.relative_to(source_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        signal = 0.3 * resample_poly(soundfile.read(path, always_2d=True)[0], 3, 1)
        soundfile.write(target, np.pad(signal, ((20, 0), (0, 0))), 3 * toy.RATE, "FLOAT")


def select_row(scores, table, system):
    return {key[2:]: value for key, value in scores.items() if key[:2] == (table, system)}


def read_baselines(path, table, system):
    rows = csv.DictReader(path.read_text().splitlines())
    return {row["baseline"] for row in rows if (row["table"], row["system"]) == (table, system)}


def read_signal(path):
    return soundfile.read(path)[0]


@pytest.fixture(scope="module")
def external_run(experiment, tmp_path_factory):
    """An export and several external systems, with relative paths and the experiment's cache."""
    directory = tmp_path_factory.mktemp("systems") / "a b=c"
    directory.mkdir()
    variables = [*experiment.variables, f"CACHE_DIR={experiment.cache}", "RESULTS_DIR=out"]
    variables.append("EXPORT=exported")
    run_target(directory, "tables", *variables, "SYSTEMS=same=exported/noisy")
    exported = directory / "exported"
    script = re.search(r"```py\n(.*?)```", (ROOT / "docs/systems.md").read_text(), re.S)[1]
    subprocess.run([sys.executable, "-c", script], cwd=directory, check=True)
    write_delayed_24_khz_copies(exported / "noisy", directory / "late one")
    write_delayed_24_khz_copies(exported / "tuning", directory / "late one/tuning")
    for output_name, source_name in ("s1", "s2"), ("s2", "s1"):
        shutil.copytree(exported / "mix", directory / "unmixed" / output_name)
        write_delayed_24_khz_copies(exported / source_name, directory / "late one" / output_name)
    (directory / "texts").mkdir()
    for name in "text", "utt2spk":
        lines = (exported / "test" / name).read_text().splitlines()
        lines[0] = f"{lines[0].split()[0]} nonsense"
        (directory / "texts" / name).write_text("\ufeff" + "\r\n".join(lines[::-1]))
    variables.append(
        "SYSTEMS=same=exported/noisy late=late one subtraction=subtracted "
        f"{MARKUP_NAME}=texts mix=unmixed"
    )
    stdout = run_target(directory, "tables", *variables).stdout
    return SimpleNamespace(
        directory=directory,
        results=directory / "out",
        exported=exported,
        variables=variables,
        stdout=stdout,
        chime=read_scores(directory / "out/chime.csv"),
        ssc=read_scores(directory / "out/ssc.csv"),
    )


def test_unprocessed_audio_scores_as_the_unprocessed_rows(external_run):
    chime, ssc = external_run.chime, external_run.ssc
    for table, unprocessed in ("enhancement", "gmm-mc"), ("quality", "noisy"):
        assert select_row(chime, table, "same") == select_row(chime, table, unprocessed) != {}
    expected = select_row(ssc, "separation", "mixture")
    assert expected and expected.items() <= select_row(ssc, "separation", "mix").items()


def test_documented_spectral_subtraction_gets_rows_and_paired_tests(external_run):
    chime = external_run.chime
    assert select_row(chime, "quality", "subtraction") != select_row(chime, "quality", "noisy")
    for table, metric, unprocessed in (
        ("enhancement", "accuracy", "gmm-mc"),
        ("quality", "si-sdr", "noisy"),
    ):
        excluded = "same", "late", "subtraction", MARKUP_NAME, unprocessed
        averages = {
            system: value
            for (name, system, *column), value in chime.items()
            if (name, *column) == (table, "avg", metric) and system not in excluded
        }
        path = external_run.results / "chime-comparisons.csv"
        baselines = read_baselines(path, table, "subtraction")
        [best] = baselines - {unprocessed}
        assert averages[best] == max(averages.values())
        assert unprocessed in baselines
    baselines = read_baselines(external_run.results / "ssc-comparisons.csv", "separation", "late")
    assert baselines in ({"mixture", "nfhmm"}, {"mixture", "tuned"})


def test_sample_rate_delay_and_output_order_are_corrected_and_noted(external_run):
    chime, stdout = external_run.chime, external_run.stdout
    for snr in "6dB", "-6dB":
        expected = chime["quality", "same", snr, "si-sdr"]
        assert chime["quality", "late", snr, "si-sdr"] == pytest.approx(expected, abs=0.3)
    assert external_run.ssc["separation", "late", "different-gender", "si-sdr"] > 20
    for note in "resampled from 24000 Hz", "delay of 0.83 ms", "swapped those of 9 of the 9":
        assert re.search(f"late: .*{note}", stdout)
    assert "same: It has the word penalty of gmm-mc" in stdout
    assert "late: It has the word penalty" not in stdout


def test_transcripts_and_speaker_labels_are_scored(external_run):
    for table in "enhancement", "sid":
        accuracy = external_run.chime[table, MARKUP_NAME, "avg", "accuracy"]
        assert accuracy == pytest.approx(2600 / 27, abs=0.01)
    assert "<i>" not in (external_run.results / "chime.html").read_text()


def test_repeating_export_and_enter_runs_no_stage(external_run):
    result = run_target(external_run.directory, "tables", *external_run.variables)
    assert list_stages_run(result) == set()


def test_experiment_results_contain_no_absolute_path(external_run, tmp_path_factory):
    for path in filter(Path.is_file, external_run.results.rglob("*")):
        assert bytes(tmp_path_factory.getbasetemp()) not in path.read_bytes(), path


def test_exported_references_are_aligned_with_their_mixtures(external_run):
    exported = external_run.exported
    paths = list(exported.glob("noisy/*/*.wav"))
    assert len(paths) == 27
    for path in paths:
        clean = read_signal(exported / "clean" / path.parent.name / path.name)
        snr = int(path.parent.name.removesuffix("dB").replace("m", "-"))
        gain = compute_snr_gain(clean, read_signal(path) - clean, snr=snr, rate=toy.RATE)
        assert gain == pytest.approx(1, abs=0.002)
    for name, *_ in map(str.split, (exported / "talkers.txt").read_text().splitlines()):
        mixture, *sources = (read_signal(exported / f"{d}/{name}.wav") for d in ("mix", "s1", "s2"))
        np.testing.assert_allclose(mixture, sum(sources), atol=1e-7)


def test_builtin_enhancement_improves_si_sdr(experiment):
    chime = read_scores(experiment.results / "chime.csv")
    unprocessed = chime["quality", "noisy", "-6dB", "si-sdr"]
    for system in "ms-l1", "ms-group", "ss", "tuned":
        assert chime["quality", system, "-6dB", "si-sdr"] - unprocessed > 2


def test_exported_kaldi_directories_can_be_read_as_a_corpus(external_run, experiment, tmp_path):
    def read_labels(path):
        utterances = load_utterances(Artefact(path))
        return sorted((u.name, u.condition, u.speaker, u.words) for u in utterances)

    grammar = experiment.corpus / "grammar.yaml"
    run_cli("prepare", external_run.exported, "--grammar", grammar, "-o", tmp_path)
    for name in "train.npz", "test.npz":
        assert read_labels(tmp_path / name) == read_labels(experiment.cache / "chime/noisy" / name)


def test_export_replaces_and_removes_only_unedited_generated_files(experiment, tmp_path):
    mixtures = experiment.cache / "ssc/test/mixtures.npz"
    command = "export-data", mixtures, experiment.cache / "ssc/corpus/train.npz", "-o", tmp_path
    (tmp_path / "talkers.txt").write_text("mine")
    assert "talkers.txt was not written by chimesep" in run_cli_expecting_error(*command)
    assert not (tmp_path / "mix").exists()
    (tmp_path / "talkers.txt").unlink()
    run_cli(*command)
    edited = [tmp_path / "mix-train/text", min(tmp_path.glob("mix-train/wav/*"))]
    for path in edited:
        path.write_text("mine")
    assert "2 problems" in run_cli_expecting_error(*command, "--force")
    run_cli("export-data", mixtures, "-o", tmp_path)
    assert [path for path in sorted(tmp_path.glob("mix-train/**/*")) if path.is_file()] == edited


def write_test_manifest(directory, speakers, file_rate):
    """Write a manifest at 8 kHz, with two utterances for each speaker."""
    audio_path = directory / "speech.wav"
    soundfile.write(audio_path, np.random.default_rng(0).uniform(-1, 1, 800), file_rate, "PCM_16")
    utterances = [
        Utterance(f"{name}{index}", speaker, ("go",), Clip(str(audio_path)), "0dB", "f")
        for name, (index, speaker) in product("az", enumerate(speakers))
    ]
    write_artefact(
        directory / "test.npz",
        "manifest",
        {"utterances": serialise_utterances(utterances)},
        traits={RATE: 8000, GRAMMAR: Grammar.parse({"slots": [{"words": ["go"]}]}).to_json()},
        info={"name": "toy", "set": "test", "notes": []},
    )
    return directory / "test.npz"


def check_kaldi_directory(directory):
    """Assert the conditions of Kaldi's validate_data_dir.sh, and return the speakers."""
    tables = {}
    for name in "wav.scp", "text", "utt2spk", "spk2utt", "spk2gender":
        rows = [line.split(maxsplit=1) for line in (directory / name).read_bytes().splitlines()]
        tables[name] = dict(rows)
        assert [key for key, _ in rows] == sorted(tables[name]), name
    utt2spk, spk2utt = tables["utt2spk"], tables["spk2utt"]
    assert list(tables["wav.scp"]) == list(tables["text"]) == list(utt2spk)
    assert list(tables["spk2gender"]) == list(spk2utt)
    inverted = [(key, speaker) for speaker, keys in spk2utt.items() for key in keys.split()]
    assert inverted == list(utt2spk.items())
    for path in tables["wav.scp"].values():  # Kaldi's WAV reader requires this
        assert soundfile.info(path.decode()).subtype == "PCM_16"
    return list(spk2utt)


@pytest.mark.parametrize("file_rate", [8000, 11025])
@pytest.mark.parametrize(
    "speakers",
    [
        ["ann", "bob"],
        ["ann", "ann-marie"],
        ["ann lee", "ann_lee", "ann%20lee", "ann\tlee", "ann\xa0lee"],
        [f"ann{suffix}" for suffix in ("", *"!#$%&+,-.0é", "!!", "-a", "--")],
    ],
)
def test_export_is_valid_for_kaldi_and_its_tables_can_be_entered(tmp_path, speakers, file_rate):
    truth = write_test_manifest(tmp_path, speakers, file_rate)
    run_cli("export-data", truth, "-o", tmp_path / "exported")
    kaldi_directory = tmp_path / "exported/test"
    assert len(check_kaldi_directory(kaldi_directory)) == len(speakers)
    assert (kaldi_directory / "wav").exists() == (file_rate != 8000)
    output = tmp_path / "outcomes.npz"
    run_cli("enter", truth, "--system", f"mine={kaldi_directory}", "-o", output)
    assert [outcome.points for outcome in load_outcomes(Artefact(output))] == [1] * 4 * len(
        speakers
    )
    assert bytes(tmp_path) not in output.read_bytes()


def test_kaldi_fields_are_distinct_and_contain_no_whitespace():
    parts = ["a", "_", " ", "\n", "\xa0", "\udcc2", "%", "20", "25", "%20", "%3D", "%C2", "%A0"]
    texts = set(map("".join, product(["", *parts], repeat=4))) - {""}
    fields = set(map(format_field, texts))
    assert len(fields) == len(texts)
    assert all(field.split() == [field] and field.isprintable() for field in fields)


def test_export_does_not_overwrite_a_wav_file_edited_in_place(tmp_path):
    command = "export-data", write_test_manifest(tmp_path, ["ann"], 8000), "-o", tmp_path / "out"
    run_cli(*command)
    path = tmp_path / "out/noisy/0dB/a0.wav"
    with soundfile.SoundFile(path, "r+") as file:
        file.write(np.zeros(10))
    edited = path.read_bytes()
    assert "a0.wav was edited" in run_cli_expecting_error(*command)
    assert path.read_bytes() == edited


def test_scores_of_a_result_directory_contain_no_absolute_path(tmp_path):
    truth = write_test_manifest(tmp_path, ["ann"], 8000)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/test_0dB.txt").write_text("a0 go\nz0 go\n")
    run_cli("score", truth, f"sc:mine={tmp_path}/mine", "-o", tmp_path / "out.csv")
    assert bytes(tmp_path) not in (tmp_path / "out.npz").read_bytes()


def test_invalid_systems_are_rejected_with_all_problems(external_run, experiment, tmp_path):
    def enter_system(system):
        truth = experiment.cache / "chime/noisy/test.npz"
        return run_cli_expecting_error(
            "enter", truth, "--system", system, "-m", experiment.models, "-o", tmp_path / "o.npz"
        )

    directory = shutil.copytree(external_run.exported / "noisy", tmp_path / "mine")
    assert "the name of a built-in system" in enter_system(f"MS-group={directory}")
    assert "nothing to score" in enter_system(f"mine={tmp_path}")
    assert "NAME=DIR" in enter_system(directory.name)
    *missing, short, corrupt = sorted(directory.glob("*/*.wav"))[:12]
    for path in missing:
        path.unlink()
    soundfile.write(short, np.ones(100) / 2, toy.RATE)
    corrupt.write_text("no audio")
    message = enter_system(f"mine={directory}")
    assert "12 problems" in message
    assert "10 of one kind" in message
    assert sum(str(path) in message for path in missing) == 3
    assert all(str(path) in message for path in (short, corrupt))


def test_score_compares_any_pair(experiment, tmp_path):
    truth = experiment.cache / "chime/noisy/test.npz"
    command = "score", truth, f"all:all={experiment.results}/chime.npz", "-o", tmp_path / "out.csv"
    assert "ss minus ms-l1" in run_cli(*command, "--compare", "ss", "ms-l1")
    assert read_scores(tmp_path / "out.csv") == read_scores(experiment.results / "chime.csv")
    assert "did you mean ms-l1" in run_cli_expecting_error(*command, "--compare", "ss", "ms-11")
    duplicate_row = f"sc:ss={experiment.cache}/chime/test/sc-ss.npz"
    assert "given twice" in run_cli_expecting_error(*command, duplicate_row)


def test_outcomes_of_another_test_set_are_rejected(experiment, tmp_path):
    truth = experiment.cache / "chime/noisy/test.npz"
    original = Artefact(experiment.cache / "chime/test/recordings.npz")
    arrays = serialise_outcomes(
        outcome._replace(system="mine", item="another") for outcome in load_outcomes(original)
    )
    rows = f"all:ours={original.path}", f"all:mine={tmp_path}/mine.npz"
    for split, message in ("devel", "another test set"), ("test", "different sentences"):
        info = original.info | {"split": split}
        write_artefact(tmp_path / "mine.npz", "outcomes", arrays, info=info)
        assert message in run_cli_expecting_error("score", truth, *rows, "-o", tmp_path / "out.csv")


def test_external_mixtures_are_a_test_set(external_run, experiment, tmp_path):
    directory = tmp_path / "external"
    for name in "mix", "s1", "s2":
        shutil.copytree(external_run.exported / name, directory / name)
    lines = (external_run.exported / "talkers.txt").read_text().splitlines()
    (directory / "talkers.txt").write_text("\n".join(lines))
    cache = shutil.copytree(experiment.cache / "ssc", tmp_path / "cache/ssc").parent
    variables = f"GRID={experiment.corpus}", f"SET={toy.QUICK}", f"CACHE_DIR={cache}"
    result = run_target(tmp_path, "ssc", *variables, "RESULTS_DIR=out", "MIXTURES=external")
    assert "Results on external" in result.stdout
    scores = read_scores(experiment.results / "ssc.csv")
    expected = {
        key: value for key, value in scores.items() if key[1] not in ("tuned", "transcript")
    }
    assert read_scores(tmp_path / "out/ssc.csv") == pytest.approx(expected, abs=0.011)

    first_name, second_name = (line.split()[0] for line in lines[:2])
    (directory / "talkers.txt").write_text("\n".join([f"{first_name} ann bob", *lines[2:]]))
    message = run_cli_expecting_error(
        "list-mixtures", cache / "ssc/corpus/train.npz", directory, "-o", tmp_path / "m.npz"
    )
    assert "bob is not among the trained speakers" in message
    assert f"{second_name}.wav is not in talkers.txt" in message


def test_quality_of_a_noisy_corpus_requires_its_clean_speech(external_run, experiment, tmp_path):
    test = Artefact(experiment.cache / "chime/noisy/test.npz")
    utterance = next(u for u in load_utterances(test) if (u.speaker, u.condition) == ("ann", "6dB"))
    noisy_path, clean_path = (tmp_path / "isolated" / name / "a.wav" for name in ("6dB", "clean"))
    rows = serialise_utterances([utterance._replace(clip=Clip(str(noisy_path)), context=())])
    write_artefact(
        tmp_path / "test.npz", "manifest", {"utterances": rows}, traits=test.traits, info=test.info
    )
    truth, quality = tmp_path / "noisy.npz", tmp_path / "quality.npz"
    tables = []
    for path, kind in (noisy_path, "noisy"), (clean_path, "clean"):
        path.parent.mkdir(parents=True)
        shutil.copy(external_run.exported / kind / "6dB" / f"{utterance.name}.wav", path)
        run_cli("simulate", tmp_path / "test.npz", "-o", truth)
        run_cli("quality", truth, "-o", quality)
        tables.append(run_cli("score", truth, f"quality:noisy={quality}", "-o", tmp_path / "q.csv"))
    assert "quality is left out" in tables[0]
    clean, noisy = (read_signal(path).mean(axis=1) for path in (clean_path, noisy_path))
    assert f"{compute_si_sdr(clean, noisy):.2f} [" in tables[1]
    assert References.from_artefact(Artefact(truth)).paths == {str(clean_path)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=x  b=y/z ", ["a=x", "b=y/z"]),
        ("a=my files/lr=3 b=it's", ["a=my files/lr=3", "b=it's"]),
        ("a='run lr=3' b=\"y z\"", ["a=run lr=3", "b=y z"]),
    ],
)
def test_systems_variable_allows_spaces_and_quotes(text, expected):
    assert split_systems(text) == expected


@pytest.mark.parametrize("rate", [8000, 10000, 16000])
@pytest.mark.parametrize("snr", [-6, 10])
def test_stoi_and_si_sdr_match_reference_implementations(rate, snr):
    speech = read_audio(Clip(str(ROOT / "stages/demo/john.ogg"), 0, 3), rate)[:, 0]
    clean = np.insert(speech, rate, np.zeros(rate // 2)).astype(float)
    noise = np.random.default_rng(0).normal(0, speech.std() * 10 ** (-snr / 20), len(clean))
    noisy = 0.2 * (clean + noise)
    tolerance = 1e-5 if rate == 10000 else 0.003  # the resampling filters differ
    stoi = compute_stoi(clean, np.array([clean, noisy]), rate)[1]
    assert stoi == pytest.approx(pystoi.stoi(clean, noisy, rate), abs=tolerance)
    expected_si_sdr = compute_reference_si_sdr(clean[None], noisy[None])[0]
    assert compute_si_sdr(clean, noisy) == pytest.approx(expected_si_sdr, abs=1e-4)


@pytest.mark.parametrize(("name", "threshold"), [("si-sdr", -30), ("stoi", 0.1), ("pesq", 1.7)])
def test_a_silent_estimate_gets_a_low_finite_score(name, threshold):
    assert name in list_available_metrics()
    speech = read_audio(Clip(str(ROOT / "stages/demo/john.ogg"), 0, 2), 16000)[:, 0]
    silent, perfect = compute_metric(name, speech, np.array([0 * speech, speech]), 16000)
    assert silent < threshold < perfect
