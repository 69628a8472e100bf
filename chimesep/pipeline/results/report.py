"""report: one HTML page with an experiment's tables, plots and error analysis."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

lazy import numpy as np

from chimesep.pipeline.results.cases import (
    make_enhancement_examples,
    make_separation_examples,
    score_decoded_words,
)
from chimesep.pipeline.results.files import ResultFiles, check_output_suffix
from chimesep.pipeline.results.score import collect_item_speakers, summarise_scores
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Arguments, Input, Output
lazy from chimesep.models.system import FactorisationMetadata
lazy from chimesep.pipeline.chime.activations import load_activations
lazy from chimesep.pipeline.inputs import get_utterance_groups, load_utterances
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring.catalogue import CATALOGUE_PATH
lazy from chimesep.scoring.claims import CLAIMS_PATH
lazy from chimesep.scoring.error_analysis import make_error_tables, make_speaker_tables
lazy from chimesep.scoring.plots import plot_overview, plot_speaker_activity
lazy from chimesep.scoring.report import TEMPLATE_PATHS, ReportExample, render_report
lazy from chimesep.scoring.statistics import Outcome, load_outcomes
lazy from chimesep.store.artefact import Artefact

MATERIAL_KINDS = ("features", "bases", "activations", "mixtures", "separation")
OVERVIEW_TITLE = "Overview"
ACTIVITY_TITLE = "Speaker activity, without and with group sparsity"
PLOT_FILENAME_SUFFIXES = {OVERVIEW_TITLE: ".png", ACTIVITY_TITLE: "-activity.png"}


def _locate_artefact(arguments: Arguments) -> Path:
    output = arguments["output"]
    check_output_suffix(output, ".html")
    return output.with_name(f".{output.name}.npz")


@declare_stage(
    "report",
    Input("scores", "scores"),
    Input("material", MATERIAL_KINDS, required=False, count=-1, tracked=False),
    output=Output("report", "The HTML page. Its plots are written beside it.", _locate_artefact),
    deferred=True,
)
def write_report(
    stage: Stage, scores: Artefact, material: Sequence[Artefact], output: Path
) -> None:
    """Make an HTML page of tables, plots, errors and example cases.

    SCORES is the .npz file that score wrote. MATERIAL supplies each item's speakers, and the
    worst and median cases. Give the test features, bases and activations, or the mixtures and
    their separation.

    \b
    Example: chimesep report results/ssc.npz mixtures.npz separated.npz -o results/ssc.html
    """
    stage.add_dependencies(
        files=[*TEMPLATE_PATHS, CATALOGUE_PATH, CLAIMS_PATH],
        material=[scores.header["fingerprint"], [artefact.digest for artefact in material]],
    )
    result_files = ResultFiles(stage)
    if not stage.is_current():
        html, plots = _render_page(scores, material)
        html_path = output.absolute()
        contents: dict[Path, str | bytes] = {html_path: html}
        for title, png in plots.items():
            contents[html_path.with_name(output.stem + PLOT_FILENAME_SUFFIXES[title])] = png
        result_files.write_contents(contents)
        stage.save({}, files=contents, main_file=output)
    result_files.remove_stale_files()


def _render_page(scores: Artefact, material: Sequence[Artefact]) -> tuple[str, dict[str, bytes]]:
    """Return the HTML, and the PNG images of its plots by title."""
    outcomes = load_outcomes(scores)
    results = summarise_scores(scores)
    by_kind = defaultdict(list)
    for artefact in material:
        by_kind[artefact.kind].append(artefact)

    plots = {OVERVIEW_TITLE: plot_overview(results)} if results.estimates else {}
    activations = by_kind["activations"]
    speakers = activations[0]["speakers"].tolist() if activations else []
    if len(speakers) > 1 and any(get_utterance_groups(load_utterances(activations[0]))):
        fractions = {
            FactorisationMetadata.from_artefact(artefact).system: _compute_activity_matrix(artefact)
            for artefact in activations
        }
        plots[ACTIVITY_TITLE] = plot_speaker_activity(fractions, speakers)

    cases: list[ReportExample] = []
    word_outcomes: list[Outcome] = []
    if activations and by_kind["features"] and by_kind["bases"]:
        cases += make_enhancement_examples(
            activations[-1], by_kind["features"][-1], by_kind["bases"][-1], outcomes=outcomes
        )
    if by_kind["mixtures"] and by_kind["separation"]:
        mixtures, separation = by_kind["mixtures"][-1], by_kind["separation"][-1]
        cases += make_separation_examples(mixtures, separation, outcomes=outcomes)
        word_outcomes += score_decoded_words(mixtures, separation)

    item_speakers = collect_item_speakers(by_kind["features"] + by_kind["mixtures"])
    html = render_report(
        results,
        plots,
        speaker_tables=list(make_speaker_tables(outcomes, item_speakers)),
        error_tables=list(make_error_tables(outcomes + word_outcomes, item_speakers)),
        cases=cases,
    )
    return html, plots


def _compute_activity_matrix(activations: Artefact) -> np.ndarray:
    """Return the (true speakers, basis speakers) mean fractions of speech activation."""
    fractions = np.array([item.speaker_shares for item in load_activations(activations)])
    true_speakers = np.array(get_utterance_groups(load_utterances(activations)))
    one_hot = true_speakers[:, None] == activations["speakers"]
    return one_hot.T @ fractions / np.maximum(one_hot.sum(axis=0), 1)[:, None]
