"""score: the result tables in every format, with the per-item outcomes and the paired tests."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

import click

from chimesep.messages import InputError, suggest_name
from chimesep.pipeline.results.files import ResultFiles, check_output_suffix
from chimesep.pipeline.results.outcomes import (
    TRUTH_INPUT,
    ScoredOutcomes,
    get_scorable_kinds,
    load_word_hypotheses,
    score_artefact,
    score_word_hypotheses,
)
from chimesep.runner.declaration import declare_stage
from chimesep.runner.parameters import Arguments, Output
lazy from chimesep.corpus.mixing import load_mixtures
lazy from chimesep.models.traits import load_artefact_grammar
lazy from chimesep.pipeline.inputs import get_test_set_info, load_utterances
lazy from chimesep.runner.stage import Stage, collect_changed_settings
lazy from chimesep.scoring import challenge, formats, statistics
lazy from chimesep.scoring.catalogue import (
    CATALOGUE_PATH,
    find_similar_table,
    get_table_info,
    list_builtin_tables,
)
lazy from chimesep.scoring.claims import CLAIMS_PATH, evaluate_claims
lazy from chimesep.scoring.departures import format_departures
lazy from chimesep.scoring.statistics import Outcome, Row
lazy from chimesep.scoring.tables import Results
lazy from chimesep.store.artefact import Artefact
lazy from chimesep.store.config import get_changed_settings
lazy from chimesep.store.files import escape_filename, expand_path
lazy from chimesep.store.output import check_not_input

CHALLENGE_DIRECTORY = "challenge"  # for the result files in the CHiME challenge's format


def locate_csv_artefact(arguments: Arguments) -> Path:
    """Return the path of the artefact beside the CSV file that -o names."""
    check_output_suffix(arguments["output"], ".csv")
    return arguments["output"].with_suffix(".npz")


def _parse_rows(_context: object, _parameter: object, texts: Sequence[str]) -> dict[Row, Path]:
    rows = {}
    for text in texts:
        if not (match := re.fullmatch(r"([^:=]+):([^=]+)=(.+)", text)):
            raise click.BadParameter(f"write TABLE:SYSTEM=PATH, such as sc:mine=words.npz: {text}")
        table, system, path = match.groups()
        if (table, system) in rows:
            raise click.BadParameter(f"{table}:{system} is given twice")
        rows[table, system] = expand_path(path)
    return rows


@declare_stage(
    "score",
    TRUTH_INPUT,
    click.Argument(
        ["rows"], metavar="TABLE:SYSTEM=PATH...", nargs=-1, required=True, callback=_parse_rows
    ),
    click.Option(
        ["--compare", "pairs"],
        metavar="SYSTEM BASELINE",
        nargs=2,
        multiple=True,
        help="Also test this pair of systems, in every table that has both.",
    ),
    output=Output(
        "scores",
        "The CSV file. Markdown, LaTeX and other files are written beside it.",
        locate_csv_artefact,
    ),
    settings=["score"],
    deferred=True,
)
def score_results(
    stage: Stage, truth: Artefact, rows: Mapping[Row, Path], pairs: Sequence[tuple[str, str]]
) -> str:
    """Make the result tables, with confidence intervals and paired tests.

    TRUTH is the test manifest or the mixtures. Each PATH is the output of sid, sc-decode,
    gmm-decode, quality or bss-eval, or a directory of result files in the CHiME challenge's
    format. The .npz file of enter or of score already names its rows: give it as all:all=PATH.
    If the rows test claims of the papers, their verdicts go to a file that ends in -claims.csv.

    \b
    Example: chimesep score corpus/test.npz sc:ms-group=words.npz -o results/chime.csv
    """
    test_set = get_test_set_info(truth)
    artefacts, answer_files = _open_rows(truth, rows)
    input_paths = [path for paths in answer_files.values() for path in paths]
    changed = _collect_provenance_settings(stage, truth, list(artefacts.values()))
    provenance = format_provenance(changed)
    # The artefacts count only by their digests, since the systems of a table may differ in their
    # traits. Paths are hashed, because the header must not hold an absolute path.
    row_keys = [
        (*row, artefacts[row].digest if row in artefacts else _hash_paths(answer_files[row]))
        for row in rows
    ]
    stage.add_dependencies(
        files=[CATALOGUE_PATH, CLAIMS_PATH, *input_paths],
        changed=changed,
        made=provenance,
        pairs=pairs,
        rows=row_keys,
    )
    check_not_input(stage.output, [artefact.path for artefact in artefacts.values()])
    result_files = ResultFiles(stage)

    if not stage.is_current():
        scored_rows = [
            _score_artefact_row(row, truth, artefacts[row])
            if row in artefacts
            else _score_hypothesis_files(row, truth, answer_files[row], path)
            for row, path in rows.items()
        ]
        outcomes, notes = _merge_rows(
            scored_rows, has_unseen_speakers=truth.info.get("unseen_speakers", False)
        )
        _check_same_items(outcomes)
        _check_pairs(pairs, outcomes)
        notes = [*dict.fromkeys(truth.info["notes"] + notes), provenance]
        info = {
            **test_set,
            "notes": notes,
            "pairs": pairs,
            "changed_keys": list(changed),
            "departures": format_departures(changed, {outcome.row for outcome in outcomes}),
            "item_speakers": collect_item_speakers([truth, *artefacts.values()]),
        }
        results = summarise_outcomes(outcomes, info, stage.settings.score.resamples)
        csv_path = stage.output.with_suffix(".csv")
        contents = _format_table_files(csv_path, results, outcomes)
        contents |= _format_challenge_files(truth, artefacts, csv_path.parent / CHALLENGE_DIRECTORY)
        for path in contents:
            check_not_input(path, input_paths)
        result_files.write_contents(contents)
        arrays = statistics.serialise_outcomes(outcomes)
        stage.save(arrays, info=info, files=contents, main_file=csv_path)
    # A challenge file of a removed SNR or system would be scored together with the current ones.
    result_files.remove_stale_files(input_paths)
    return stage.output.with_suffix(".md").read_text(encoding="utf-8")


def summarise_outcomes(
    outcomes: list[Outcome], info: Mapping[str, Any], resample_count: int
) -> Results:
    """Compute all estimates, paired tests and claims. `info` is that of a scores artefact."""
    samples = statistics.group_samples(outcomes, info.get("item_speakers", {}))
    notes = list(info["notes"])
    if departures := info.get("departures"):
        notes.insert(-1, departures)  # the provenance stays last
    return Results(
        info["data"],
        info["split"],
        notes,
        statistics.compute_estimates(samples, resample_count),
        list(statistics.compute_comparisons(samples, resample_count, info.get("pairs", ()))),
        list(evaluate_claims(samples, resample_count, info.get("changed_keys", ()))),
    )


def summarise_scores(scores: Artefact) -> Results:
    """Compute the results of a scores artefact again, with its own number of resamples."""
    resample_count = scores.header["settings"]["score"]["resamples"]
    return summarise_outcomes(statistics.load_outcomes(scores), scores.info, resample_count)


def collect_item_speakers(artefacts: Iterable[Artefact]) -> dict[str, list[str]]:
    """Return the speakers of each item of these test sets, features, outcomes or scores."""
    speakers: dict[str, list[str]] = {}
    for artefact in artefacts:
        if artefact.kind == "mixtures":
            speakers |= {m.name: list(m.speakers) for m in load_mixtures(artefact)}
        elif artefact.kind in ("manifest", "features"):
            speakers |= {u.name: [u.speaker] for u in load_utterances(artefact)}
        else:
            speakers |= artefact.info.get("item_speakers", {})
    return speakers


def format_provenance(changed: Mapping[str, str]) -> str:
    """Return the last note of all tables: the version, and the settings that are not defaults."""
    listed = " ".join(f"{key}={value}" for key, value in changed.items())
    settings = f"{listed}, and otherwise the default settings" if listed else "the default settings"
    return f"Made by chimesep {version('chimesep')} with {settings}."


def _open_rows(
    truth: Artefact, rows: Mapping[Row, Path]
) -> tuple[dict[Row, Artefact], dict[Row, list[Path]]]:
    """Return the rows that are artefacts, and the result files of those that are directories."""
    artefacts, answer_files = {}, {}
    for row, path in rows.items():
        if not path.is_dir():
            artefacts[row] = Artefact(path, *get_scorable_kinds(truth))
            _check_table(row, artefacts[row].kind, path)
        elif truth.kind == "mixtures":
            raise InputError(
                f"{path} is a directory: run `chimesep bss-eval` on separated audio first"
            )
        else:
            _check_table(row, "words", path)
            answer_files[row] = challenge.find_result_files(path)
    return artefacts, answer_files


def _check_table(row: Row, kind: str, path: Path) -> None:
    """Raise InputError if the row's table is misspelt, or is built in and holds another `kind`."""
    if kind in ("outcomes", "scores"):  # they name their own rows
        return
    table, _ = row
    builtin_tables = list_builtin_tables()
    if table in builtin_tables:
        if get_table_info(table).kind != kind:
            suitable = [name for name in builtin_tables if get_table_info(name).kind == kind]
            raise InputError(
                f"{path} holds {kind}, but the table {table} takes {get_table_info(table).kind}: "
                f"give the table {' or '.join(suitable)}, or a name of your own"
            )
    elif similar := find_similar_table(table):
        raise InputError(
            f"there is no table {table}: did you mean {similar}? For a table of your own, "
            "choose a name that is less similar"
        )


def _score_artefact_row(row: Row, truth: Artefact, artefact: Artefact) -> ScoredOutcomes:
    """Score an artefact, and move the N-FHMM's pruned percentages to the table `pruning`."""
    scored = score_artefact(row, truth, artefact)
    if artefact.kind != "ratios":
        return scored
    outcomes = [outcome for outcome in scored.outcomes if outcome.metric != "pruned"]
    if row == ("separation", "nfhmm"):
        outcomes += [
            outcome._replace(table="pruning", system=artefact.info["search"], condition="all")
            for outcome in scored.outcomes
            if outcome.metric == "pruned" and outcome.condition != "same-talker"
        ]
    return scored._replace(outcomes=outcomes)


def _hash_paths(paths: Sequence[Path]) -> str:
    return hashlib.sha256(ascii(paths).encode()).hexdigest()


def _collect_provenance_settings(
    stage: Stage, truth: Artefact, artefacts: Sequence[Artefact]
) -> dict[str, str]:
    changed = get_changed_settings(stage.settings)
    if stage.context.is_make_run:  # make gives the same settings to every stage
        return changed
    changed = collect_changed_settings([truth, *artefacts]) | changed
    for artefact in artefacts:
        if artefact.kind == "scores":
            changed = artefact.header["settings"].get("changed", {}) | changed
    return changed


def _score_hypothesis_files(
    row: Row, truth: Artefact, paths: Sequence[Path], directory: Path
) -> ScoredOutcomes:
    vocabulary = load_artefact_grammar(truth).words
    hypotheses = [
        hypothesis for path in paths for hypothesis in challenge.read_result_file(path, vocabulary)
    ]
    return ScoredOutcomes(list(score_word_hypotheses(row, truth, hypotheses, directory)), [])


def _merge_rows(
    parts: Sequence[ScoredOutcomes], *, has_unseen_speakers: bool
) -> tuple[list[Outcome], list[str]]:
    """Return all outcomes and notes, without the cells that the catalogue excludes.

    No cell is excluded for unseen speakers, whose mixtures always get two different models.
    """
    outcomes = []
    notes = [note for part in parts for note in part.notes]
    seen_rows: set[Row] = set()
    for part in parts:
        rows = {outcome.row for outcome in part.outcomes}
        if duplicates := rows & seen_rows:
            raise InputError(f"{':'.join(min(duplicates))} is given twice: rename one")
        seen_rows |= rows
        for outcome in part.outcomes:
            excluded = {} if has_unseen_speakers else get_table_info(outcome.table).excluded
            if reason := excluded.get(f"{outcome.system} {outcome.condition}"):
                notes.append(reason)
            else:
                outcomes.append(outcome)
    return outcomes, notes


def _check_same_items(outcomes: Sequence[Outcome]) -> None:
    """Raise InputError unless all systems in each column were scored on the same items."""
    columns: dict[tuple[str, str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for outcome in outcomes:
        columns[outcome.table, outcome.condition, outcome.metric][outcome.system].add(outcome.item)
    for items_by_system in columns.values():
        first, *others = items_by_system
        for other in others:
            if items_by_system[other] != items_by_system[first]:
                raise InputError(
                    f"{first} and {other} were scored on different sentences: "
                    "compute both on the same test set"
                )


def _check_pairs(pairs: Sequence[tuple[str, str]], outcomes: Sequence[Outcome]) -> None:
    tables_by_system = defaultdict(set)
    for outcome in outcomes:
        tables_by_system[outcome.system].add(outcome.table)
    for system, baseline in pairs:
        for name in system, baseline:
            if name not in tables_by_system:
                hint = suggest_name(name, tables_by_system)
                raise InputError(f"--compare names an unknown system {name}: {hint}")
        if not tables_by_system[system] & tables_by_system[baseline]:
            raise InputError(
                f"{system} and {baseline} have no table in common: "
                "give two systems of one table to --compare"
            )


def _format_table_files(
    csv_path: Path, results: Results, outcomes: Sequence[Outcome]
) -> dict[Path, str]:
    contents = {
        csv_path: formats.format_estimates_csv(results),
        csv_path.with_suffix(".md"): formats.format_markdown(results),
        csv_path.with_suffix(".tex"): formats.format_latex(results),
        csv_path.with_stem(f"{csv_path.stem}-comparisons"): formats.format_comparisons_csv(results),
        csv_path.with_stem(f"{csv_path.stem}-utterances"): formats.format_outcomes_csv(outcomes),
    }
    if results.claims:
        contents[csv_path.with_stem(f"{csv_path.stem}-claims")] = formats.format_claims_csv(results)
    return contents


def _format_challenge_files(
    truth: Artefact, artefacts: Mapping[Row, Artefact], directory: Path
) -> dict[Path, str]:
    contents: dict[Path, str] = {}
    for row, artefact in artefacts.items():
        if artefact.kind == "words":
            contents |= challenge.format_result_files(
                directory / escape_filename("-".join(row)),
                truth.info["set"],
                load_word_hypotheses(artefact),
                load_artefact_grammar(truth).words,
            )
    return contents
