"""sweep: compare the scores at several values of one setting with those at the first value."""

from collections.abc import Sequence
from pathlib import Path

import click

from chimesep.messages import InputError
from chimesep.pipeline.results.files import ResultFiles
from chimesep.pipeline.results.outcomes import get_scoring_notes
from chimesep.pipeline.results.score import format_provenance, locate_csv_artefact
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Input, Output
lazy from chimesep.runner.stage import Stage
lazy from chimesep.scoring import formats
lazy from chimesep.scoring.catalogue import CATALOGUE_PATH
lazy from chimesep.scoring.plots import plot_sweep
lazy from chimesep.scoring.statistics import Outcome, load_outcomes
lazy from chimesep.scoring.sweep import Sweep
lazy from chimesep.settings import DEFAULTS
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.config import flatten_settings, format_setting_value, resolve_setting_key
lazy from chimesep.store.output import check_not_input


@declare_stage(
    "sweep",
    click.Argument(["key"]),
    Input("scores", "scores", count=-1, tracked=False),  # the swept setting may change their traits
    output=Output(
        "sweep",
        "The CSV file. Markdown, a plot and the paired tests are written beside it.",
        locate_csv_artefact,
    ),
    settings=["score"],
    deferred=True,
)
def compare_setting_values(stage: Stage, key: str, scores: Sequence[Artefact]) -> str:
    """Compare the results at several values of one setting.

    SCORES are .npz files that score wrote, each with another value of the setting KEY. The first
    is the baseline of the paired tests. With make, give SWEEP="key=a,b,c" instead.

    \b
    Example: chimesep sweep factorise.group_weight a/chime.npz b/chime.npz -o sweep.csv
    """
    key = resolve_setting_key(key, "sweep")
    versions = [(artefact.digest, artefact.header["fingerprint"]) for artefact in scores]
    stage.add_dependencies(files=[CATALOGUE_PATH], key=key, scores=versions)
    check_not_input(stage.output, [artefact.path for artefact in scores])
    csv_path = stage.output.with_suffix(".csv")
    markdown_path = stage.output.with_suffix(".md")
    if not stage.is_current():
        sweep = _make_sweep(key, scores, stage.settings.score.resamples)
        comparisons_path = csv_path.with_stem(f"{csv_path.stem}-comparisons")
        contents: dict[Path, str | bytes] = {
            csv_path: formats.format_sweep_csv(sweep, formats.format_estimates_csv),
            comparisons_path: formats.format_sweep_csv(sweep, formats.format_comparisons_csv),
            markdown_path: formats.format_markdown(sweep),
            csv_path.with_suffix(".png"): plot_sweep(sweep),
        }
        ResultFiles(stage).write_contents(contents)
        stage.save({}, files=contents, main_file=csv_path)
    return markdown_path.read_text(encoding="utf-8")


def _make_sweep(key: str, scores: Sequence[Artefact], resample_count: int) -> Sweep:
    default_value = format_setting_value(flatten_settings(DEFAULTS)[key])
    outcomes_by_value: dict[str, list[Outcome]] = {}
    speakers_by_value: dict[str, dict[str, list[str]]] = {}
    notes = []
    for artefact in scores:
        changed = dict(artefact.header["settings"].get("changed", {}))
        value = changed.pop(key, default_value)
        collected = outcomes_by_value.setdefault(value, [])
        outcomes = load_outcomes(artefact)
        if {outcome.row for outcome in collected} & {outcome.row for outcome in outcomes}:
            raise InputError(
                f"{artefact.path} has the same {key} as earlier scores, {value}: "
                "give each value once"
            )
        collected += outcomes
        speakers_by_value.setdefault(value, {}).update(artefact.info.get("item_speakers", {}))
        notes += [*get_scoring_notes(artefact), format_provenance(changed)]
    return Sweep.from_outcomes(
        key,
        outcomes_by_value,
        speakers_by_value=speakers_by_value,
        data=scores[0].info["data"],
        split=scores[0].info["split"],
        notes=list(dict.fromkeys(notes)),
        resample_count=resample_count,
    )
