"""Formatting results as Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence

from chimesep.scoring.claim_tables import ClaimsPage, format_paper_value
from chimesep.scoring.escaping import (
    escape_csv_field,
    escape_latex,
    escape_markdown,
    escape_markdown_block,
)
from chimesep.scoring.layout import Table, get_decimal_count
from chimesep.scoring.statistics import Estimate, Outcome
from chimesep.scoring.sweep import Sweep
from chimesep.scoring.tables import Results


def format_markdown(results: Results | Sweep | ClaimsPage) -> str:
    """Return a Markdown document with the notes and all tables."""
    blocks = [f"# {escape_markdown(results.title)}"]
    if results.notes:
        blocks.append("\n".join(f"- {escape_markdown_block(note)}" for note in results.notes))
    for table in results.make_tables():
        blocks.append(f"## {escape_markdown(table.title)}")
        blocks.append(_format_markdown_table(table))
        blocks.append(escape_markdown_block(table.caption))
    return "\n\n".join(blocks) + "\n"


def _format_markdown_table(table: Table) -> str:
    rows = [list(map(escape_markdown, row)) for row in table.rows]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in rows)


def format_latex(results: Results) -> str:
    """Return LaTeX tables that fit the text width. They need the packages booktabs and graphicx."""
    return "\n".join(_format_latex_table(table, results.notes) for table in results.make_tables())


def _format_latex_table(table: Table, notes: Sequence[str]) -> str:
    label_count = table.label_column_count
    header, *body = (_format_latex_row(row, label_count) for row in table.rows)
    # LaTeX numbers the tables itself.
    title = re.sub(r"^Table \d: (.)", lambda match: match[1].upper(), table.title)
    caption = " ".join([f"{title}.", table.caption, *notes])
    alignments = "l" * label_count + "r" * (len(table.rows[0]) - label_count)
    lines = [
        r"\begin{table*}\centering\scriptsize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{escape_latex(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_row(cells: Sequence[str], label_count: int) -> str:
    texts = list(map(escape_latex, cells))
    values = [re.sub(r" (\[.*\])$", r" {\\tiny \1}", text) for text in texts[label_count:]]
    # Without the braces, a leading bracket would be parsed as an optional argument.
    return "{}" + " & ".join(texts[:label_count] + values) + r" \\"


def format_estimates_csv(results: Results) -> str:
    """Return one row for each cell, with its confidence interval and the published value."""
    header = "data,split,table,system,condition,metric,value,low,high,n,paper"
    rows = [
        [*_format_estimate_fields(results, estimate), results.get_published_value(estimate.cell)]
        for estimate in results.estimates
    ]
    return _format_csv(header.split(","), rows)


def format_comparisons_csv(results: Results) -> str:
    """Return one row for each paired test."""
    header = "data,split,table,system,condition,metric,difference,low,high,n,baseline,p"
    rows = [
        [*_format_estimate_fields(results, difference), baseline, f"{p_value:.4f}"]
        for difference, baseline, p_value in results.comparisons
    ]
    return _format_csv(header.split(","), rows)


def format_claims_csv(results: Results) -> str:
    """Return one row for each claim that the results can test."""
    rows = [
        [
            *(results.data, result.claim.id, format_paper_value(result.claim)),
            *(*_format_interval_fields(result.estimate), result.verdict, result.size),
        ]
        for result in results.claims
    ]
    return _format_csv(["data", "claim", "paper", "value", "low", "high", "verdict", "size"], rows)


def format_sweep_csv(sweep: Sweep, format_results: Callable[[Results], str]) -> str:
    """Concatenate the CSV of `format_results` for each value, and add the column `setting`."""
    rows = []
    for value, results in sweep.results.items():
        header, *body = csv.reader(io.StringIO(format_results(results)))
        rows += [[*row, f"{sweep.key}={value}"] for row in body]
    return _format_csv([*header, "setting"], rows)


def format_outcomes_csv(outcomes: Iterable[Outcome]) -> str:
    """Return one row for each utterance or mixture in each cell."""
    rows = (outcome._replace(points=round(outcome.points, 4)) for outcome in outcomes)
    return _format_csv(Outcome._fields, rows)


def _format_estimate_fields(results: Results, estimate: Estimate) -> list[object]:
    values = _format_interval_fields(estimate)
    return [results.data, results.split, *estimate.cell, *values, estimate.item_count]


def _format_interval_fields(estimate: Estimate) -> list[str]:
    decimals = max(get_decimal_count(estimate.cell), 2)
    return [f"{value:z.{decimals}f}" for value in (estimate.value, estimate.low, estimate.high)]


def _format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(escape_csv_field, row) for row in rows)
    return text.getvalue()
