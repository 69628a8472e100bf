"""End-to-end tests of the pipeline, through the command line and make."""

import csv
import os
import re
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import soundfile
import toy
from conftest import list_stages_run, read_scores, run_cli, run_cli_expecting_error, run_target
from praatio import textgrid

from chimesep.corpus.mixing import load_mixtures, serialise_mixtures
from chimesep.models.bases import Bases
from chimesep.models.separator import Separator
from chimesep.models.traits import load_artefact_grammar
from chimesep.pipeline.inputs import load_utterances
from chimesep.runner import plan
from chimesep.scoring.catalogue import get_table_info
from chimesep.store.artefact import Artefact, write_artefact

MAIN_ROWS = ("sid", "ms-group"), ("enhancement", "ss"), ("sc", "ms-group")
LANGUAGE_MODEL_ROWS = "no-grammar", "word-loop", "nfhmm", "transcript"


def test_tables_have_all_expected_rows(experiment):
    chime = read_scores(experiment.results / "chime.csv")
    ssc = read_scores(experiment.results / "ssc.csv")
    systems = {
        "sid": ["sda-l1", "sda", "ms-l1", "ms-group", "most-active", "tuned", "tuned-mono"],
        "enhancement": ["gmm-clean", "gmm-mc", "ms-l1", "ms-group", "ss", "tuned", "tuned-mono"],
        "sc": ["ms-l1", "ms-group", "ss"],
    }
    recordings = {key for key in chime if key[0] == "recordings"}
    assert {key[1] for key in recordings} == {"noisy", "enhance", "sc-decode", "sid"}
    quality = {key for key in chime if key[0] == "quality"}
    assert {key[1] for key in quality} == {"noisy", "ms-l1", "ms-group", "ss", "tuned"}
    assert {key[2] for key in quality} == {"6dB", "-6dB", "-18dB", "avg"}
    assert {key[3] for key in quality} - {"pesq"} == {"si-sdr", "stoi"}
    assert set(chime) - recordings - quality == {
        (table, system, condition, "accuracy")
        for table in systems
        for system, condition in product(systems[table], ["6dB", "-6dB", "-18dB", "avg"])
    }
    excluded = {tuple(cell.split()) for cell in get_table_info("separation").excluded}
    assert {key[1:] for key in ssc if key[0] == "separation" and key[3] != "pruned"} == {
        (system, condition, metric)
        for system in (*LANGUAGE_MODEL_ROWS, "tuned", "plca", "oracle", "mixture")
        for condition in ("different-gender", "same-gender", "same-talker")
        for metric in ("sir", "sar", "sdr", "si-sdr")
        if (system, condition) not in excluded and (system, metric) != ("mixture", "sar")
    }
    assert experiment.stdout.count("## Table") == 4
    header = (experiment.results / "ssc.csv").read_text().splitlines()[0]
    assert header == "data,split,table,system,condition,metric,value,low,high,n,paper"


def test_methods_score_well_on_the_toy_corpus(experiment):
    chime = read_scores(experiment.results / "chime.csv")
    for table, system in MAIN_ROWS:
        assert chime[table, system, "6dB", "accuracy"] > 80
    ssc = read_scores(experiment.results / "ssc.csv")
    sdr = {key[1]: value for key, value in ssc.items() if key[2:] == ("different-gender", "sdr")}
    assert sdr["oracle"] > sdr["nfhmm"] > sdr["mixture"] + 6


def test_language_model_rows_share_their_inference(experiment):
    cache = experiment.cache / "ssc/test"
    separations = [Artefact(cache / f"separated-{row}.npz") for row in LANGUAGE_MODEL_ROWS]
    settings = [separation.header["settings"] for separation in separations]
    language_models = [values["language_model"] for values in settings]
    assert language_models == ["none", "word-loop", "grammar", "transcript"]
    assert {separation.info["search"] for separation in separations} == {"screen"}
    assert all(values["nfhmm"] == settings[0]["nfhmm"] for values in settings)

    mixtures = Artefact(cache / "mixtures.npz")
    grammar = load_artefact_grammar(mixtures)
    decoded = [grammar.decode(words[:, 0]) for words in separations[3].read_ragged("second_words")]
    assert decoded == [list(mixture.second.words) for mixture in load_mixtures(mixtures)]
    assert not len(separations[0]["second_words"])


def test_word_loop_reuses_the_separation_of_a_loop_grammar(experiment, tmp_path, monkeypatch):
    cache = experiment.cache / "ssc/test"
    output = tmp_path / "separated.npz"
    arguments = ["nfhmm-separate", cache / "mixtures.npz", "-m", experiment.models, "-o", output]
    arguments += ["--language-model", "word-loop"]
    run_cli(*arguments)
    computed_signals = Artefact(output)["signals"]

    monkeypatch.delattr(Separator, "separate")
    run_cli(*arguments, "--reuse", cache / "separated-nfhmm.npz")
    np.testing.assert_allclose(Artefact(output)["signals"], computed_signals, atol=1e-6)
    assert "so this row equals nfhmm" in experiment.stdout
    for options in (
        ["--reuse", cache / "separated-no-grammar.npz"],
        ["--reuse", cache / "separated-nfhmm.npz", "--set", "nfhmm.iterations=2"],
    ):
        assert "omit --reuse" in run_cli_expecting_error(*arguments, *options)


def test_language_model_options_are_checked_against_the_mixtures(experiment, tmp_path):
    mixtures = Artefact(experiment.cache / "ssc/test/mixtures.npz")
    mixture = load_mixtures(mixtures)[0]
    arrays = serialise_mixtures([mixture._replace(first=mixture.first._replace(words=()))])
    path, output = tmp_path / "untranscribed.npz", tmp_path / "separated.npz"
    write_artefact(path, "mixtures", arrays, traits=mixtures.traits, info=mixtures.info)
    arguments = "nfhmm-separate", path, "-m", experiment.models, "-o", output, "--language-model"
    assert "has no transcripts" in run_cli_expecting_error(*arguments, "transcript")
    assert "excludes --blind" in run_cli_expecting_error(*arguments, "transcript", "--blind")
    assert "conflicts" in run_cli_expecting_error(*arguments, "grammar", "--no-grammar")
    run_cli(*arguments, "word-loop")
    assert "transcript is left out" in Artefact(output).info["notes"][-1]
    run_cli(*arguments, "none", "--blind")
    assert set(Artefact(output)["found"]) == set(mixture.speakers)


def test_second_run_recomputes_nothing(experiment):
    second_run = run_target(experiment.directory, "tables", *experiment.variables)
    assert list_stages_run(second_run) == set()
    assert second_run.stdout == experiment.stdout


def test_one_job_gives_same_scores_and_a_setting_reruns_only_dependent_stages(experiment, tmp_path):
    corpus = shutil.copytree(experiment.corpus, tmp_path / experiment.corpus.name)
    arguments = "ssc", f"GRID={corpus}", "RESULTS_DIR=out", "JOBS=1"
    run_target(tmp_path, *arguments, f"SET={toy.QUICK}")
    all_rows = (experiment.results / "ssc.csv").read_text().splitlines()
    expected_rows = [row for row in all_rows if "tuned" not in row]
    assert (tmp_path / "out/ssc.csv").read_text().splitlines() == expected_rows

    overrides = "nfhmm.iterations=4"
    changed_run = run_target(tmp_path, *arguments, f"SET={toy.QUICK} {overrides}")
    dependent_artefacts = {
        f"{kind}-{row}.npz" for kind in ("separated", "ratios") for row in LANGUAGE_MODEL_ROWS
    }
    assert list_stages_run(changed_run) == {*dependent_artefacts, "ssc.csv", "ssc.html"}

    restored_run = run_target(tmp_path, *arguments, f"SET={toy.QUICK}")
    assert list_stages_run(restored_run) == set()
    restored_scores = read_scores(tmp_path / "out/ssc.csv")
    assert restored_scores.items() <= read_scores(experiment.results / "ssc.csv").items()


def test_table_value_is_computed_from_the_utterance_rows(experiment):
    with (experiment.results / "chime-utterances.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if (row["table"], row["system"]) == ("sc", "ss")
        ]
    points = sum(float(row["points"]) for row in rows)
    max_points = sum(float(row["out_of"]) for row in rows)
    expected = read_scores(experiment.results / "chime.csv")["sc", "ss", "avg", "accuracy"]
    assert 100 * points / max_points == pytest.approx(expected, abs=0.005)
    # A name that starts with = is escaped, so that a spreadsheet does not read a formula.
    assert {row["item"][:2] for row in rows} == {"an", "'=", ".."}
    assert "-6dB" in {row["condition"] for row in rows}


def test_reports_embed_their_media_and_escape_speaker_names(experiment):
    for name in "chime.html", "ssc.html":
        page = (experiment.results / name).read_text()
        source_prefixes = {source[:10] for source in re.findall('src="([^"]*)', page)}
        assert source_prefixes == {"data:image", "data:audio"}
        assert "<i>" not in page
        assert all(part in page for part in ('id="Speakers"', "Word confusions", "The worst"))
        assert re.search('alt="(Speech activations|Path through the states)"', page)
    assert "=b&amp;&lt;i&gt;" in page
    assert len(list((experiment.models / "nhmm").glob("[!.]*.npz"))) == 3


def test_challenge_files_give_the_artefact_scores_and_must_be_complete(experiment, tmp_path):
    directory = shutil.copytree(experiment.results / "challenge/sc-ss", tmp_path / "copy")
    path = directory / "test_m6dB.txt"
    lines = path.read_text().splitlines()
    path.write_text("\ufeff" + "\r\n\r\n".join(line.replace(" ", "\t") for line in lines[::-1]))
    arguments = "score", experiment.cache / "chime/noisy/test.npz", f"sc:ss={directory}"
    run_cli(*arguments, "-o", tmp_path / "out.csv")
    scores = read_scores(tmp_path / "out.csv")
    assert scores.items() <= read_scores(experiment.results / "chime.csv").items()

    path.write_text("\n".join([*lines[1:], lines[1]]))
    message = run_cli_expecting_error(*arguments, "-o", tmp_path / "out.csv")
    assert f"{lines[0].split()[0]} at -6dB has no result" in message
    assert "has 2 results" in message


def test_alignment_exports_as_ctm_and_textgrid(experiment, tmp_path):
    alignment = experiment.cache / "ssc/train/alignment.npz"
    run_cli("export", alignment, "-o", tmp_path / "all.ctm")
    run_cli("export", alignment, "-o", tmp_path / "grids")
    path = next((tmp_path / "grids").glob("ann-*"))
    words = textgrid.openTextgrid(str(path), includeEmptyIntervals=False).getTier("words").entries
    rows = [line.split() for line in (tmp_path / "all.ctm").read_text().splitlines()]
    ctm_words = [(float(row[2]), row[4]) for row in rows if row[0] == path.stem]
    assert ctm_words == [(word.start, word.label) for word in words]
    transcripts = (experiment.corpus / "text").read_text()
    assert f"{path.stem} {' '.join(word.label for word in words)}\n" in transcripts


def test_bss_eval_scores_audio_files_and_rejects_truncated_or_silent_files(experiment, tmp_path):
    cache = experiment.cache / "ssc/test"
    directory = shutil.copytree(cache / "audio-nfhmm", tmp_path / "audio")
    arguments = "bss-eval", cache / "mixtures.npz", directory, "-o", tmp_path / "ratios.npz"
    run_cli(*arguments)
    expected = Artefact(cache / "ratios-nfhmm.npz")["sdr"]
    np.testing.assert_allclose(Artefact(tmp_path / "ratios.npz")["sdr"], expected)

    path = min(directory.glob("*/*.wav"))
    signal, rate = soundfile.read(path)
    soundfile.write(path, signal[: -rate // 3], rate)
    assert "pad or trim" in run_cli_expecting_error(*arguments)
    soundfile.write(path, 0 * signal, rate)
    assert "is silent, so its SDR is undefined" in run_cli_expecting_error(*arguments)


def test_enhance_writes_audio_for_every_utterance(experiment, tmp_path):
    cache = experiment.cache / "chime/test"
    inputs = [cache / "activations-ss.npz", "--features", cache / "features.npz"]
    output = tmp_path / "enhanced.npz"
    run_cli(
        "enhance", *inputs, "-m", experiment.models, "--audio", tmp_path / "audio", "-o", output
    )
    assert len(list((tmp_path / "audio").glob("*/*.wav"))) == 27
    assert Artefact(output).digest == Artefact(cache / "enhanced-ss.npz").digest


def test_separation_replaces_edited_audio_only_with_force(experiment, tmp_path):
    arguments = ["plca-separate", experiment.cache / "ssc/test/mixtures.npz"]
    arguments += ["-m", experiment.models, "--audio", tmp_path, "-o", tmp_path / "separated.npz"]
    run_cli(*arguments)
    path = min(tmp_path.glob("*/*.wav"))
    path.write_text("user content")
    assert "was edited" in run_cli_expecting_error(*arguments)
    assert path.read_text() == "user content"
    run_cli(*arguments, "--force")
    assert soundfile.info(path).frames > 0


def test_held_out_uses_all_utterances_if_bases_record_no_training_set(experiment, tmp_path):
    bases = Bases.from_artefact(Artefact(experiment.models / "bases.npz"))
    replace(bases, trained_on=()).save(tmp_path / "bases.npz")
    features = experiment.cache / "chime/train/features.npz"
    output = tmp_path / "activations.npz"
    run_cli("factorise", features, "-m", tmp_path, "--system", "ss", "--held-out", "-o", output)
    assert load_utterances(Artefact(output)) == load_utterances(Artefact(features))


def test_wrong_input_artefacts_are_rejected(experiment, tmp_path):
    models = experiment.models
    cache = experiment.cache / "chime/test"
    output = tmp_path / "out.npz"

    def get_factorise_error(features):
        return run_cli_expecting_error("factorise", features, "-m", models, "-o", output)

    assert "kind 'bases'" in get_factorise_error(models / "bases.npz")
    assert "already enhanced" in get_factorise_error(cache / "enhanced-ss.npz")
    features = tmp_path / "26-bands.npz"
    manifest = experiment.cache / "chime/noisy/train.npz"
    run_cli("features", manifest, "--set", "bands=26", "-o", features)
    assert "bands is 40 and 26" in get_factorise_error(features)

    mismatched_inputs = cache / "activations-ms-l1.npz", "-m", models / "mapping-ms-group.npz"
    message = run_cli_expecting_error("sc-decode", *mismatched_inputs, "-o", output)
    assert "factorisation settings" in message

    assert "also an input" in run_cli_expecting_error("train-gmm", features, "-o", features)
    output.write_text("user content")
    assert "not written by chimesep" in run_cli_expecting_error("train-gmm", features, "-o", output)
    assert output.read_text() == "user content"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["chime"], "give the corpus"),
        (["chime", "CHIME=nowhere"], "nowhere does not exist"),
        (["chime", "CHIME=~no-such-user"], "no-such-user does not exist"),
        (["ssc", "GRID=.", "SPLIT=dev"], "test or devel"),
        (["ssc", "GRID=.", "SET=mix.mixture=3"], "did you mean mix.mixtures"),
        (["ssc", "GRID=.", "SWEEP=mix.mixtures=3"], "several values"),
        (["ssc", "GRID=.", "SWEEP=mix.mixtures=3,3.0"], "a value twice"),
        (["ssc", "GRID=.", "SWEEP=mix.mixtures=3,many"], "a whole number"),
        (["sssc"], "did you mean ssc"),
        (["ssc", "GRIDS=."], "did you mean GRID"),
        (["ssc", "GRID=."], "holds no corpus"),
    ],
)
def test_invalid_target_or_variable_is_rejected(tmp_path, arguments, expected_message):
    result = run_target(tmp_path, *arguments, check=False)
    assert result.returncode != 0
    assert expected_message in result.stderr


@pytest.mark.parametrize("filename", ["paper.tex", "paper.md", "paper.png"])
def test_user_file_beside_the_output_is_not_replaced(experiment, tmp_path, filename):
    (tmp_path / filename).write_text("user content")
    cache = experiment.cache / "ssc/test"
    if filename.endswith(".png"):
        arguments = ["report", experiment.results / "ssc.npz", "-o", tmp_path / "paper.html"]
    else:
        row = f"separation:plca={cache}/ratios-plca.npz"
        arguments = ["score", cache / "mixtures.npz", row, "-o", tmp_path / "paper.csv"]
    assert "not written by chimesep" in run_cli_expecting_error(*arguments)
    assert (tmp_path / filename).read_text() == "user content"


def test_pauses_around_and_between_words_do_not_lower_the_scores(tmp_path):
    toy.write_corpus(tmp_path / "toy", sentences=20, synthesise=toy.synthesise_paused_sentence)
    run_target(tmp_path, "tables", "CHIME=toy", "GRID=toy", f"SET={toy.QUICK} simulate.snrs=6")
    chime = read_scores(tmp_path / "results/toy/chime.csv")
    for table, system in MAIN_ROWS:
        assert chime[table, system, "6dB", "accuracy"] > 85
    ssc = read_scores(tmp_path / "results/toy/ssc.csv")
    assert ssc["separation", "nfhmm", "different-gender", "sdr"] > 10
    alignment = Artefact(tmp_path / "data/cache/toy/ssc/train/alignment.npz")
    first_word_starts = [words[0, 1] for words in alignment.read_ragged("words")]
    np.testing.assert_allclose(first_word_starts, 50, atol=4)


def test_printed_preset_runs_the_published_algorithms(corpus, tmp_path):
    overrides = f"SET={toy.QUICK} factorise.iterations=30 simulate.snrs=6 mixtures=1"
    result = run_target(tmp_path, "tables", "CHIME=toy", "GRID=toy", overrides, "PRESET=printed")
    for setting in (
        "solver=multiplicative",
        "sid.form=plain",
        "mapping.form=plain",
        "search (prune)",
    ):
        assert setting in result.stdout
    assert "spectra.count=300" in result.stdout
    assert read_scores(tmp_path / "results/toy/chime.csv")["sc", "ms-group", "6dB", "accuracy"] > 60


@pytest.mark.parametrize("target", ["finder", "corrector"])
def test_bundled_model_targets_pass_settings_to_their_stages(target):
    observed_overrides = []

    def record_overrides(_arguments):
        observed_overrides.append(os.environ.get("CHIMESEP_SET"))

    plan.run_target(target, ["SPEECH=a", "NOISE=b", "SET=batches=3 updates=2"], record_overrides)
    assert set(observed_overrides) == {"batches=3 updates=2"}
