"""The claims in plain words: the table of one run, and the page that compares several runs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from chimesep.scoring.claims import (
    INCONCLUSIVE,
    NOT_REPRODUCED,
    REPRODUCED,
    Claim,
    ClaimResult,
    load_claims,
)
from chimesep.scoring.layout import Table, format_estimate, get_decimal_count

UNITS = {"accuracy": "points", "pruned": "%"}  # every other metric is in dB
CONCLUSION_RULE = (
    f"{REPRODUCED}: the whole 95% confidence interval is in the range that the claim needs. "
    f"{NOT_REPRODUCED}: the whole interval is outside that range. "
    f"{INCONCLUSIVE}: the data cannot decide."
)
VALUE_DESCRIPTION = (
    "Each value but that of pruning is a difference. Points are percentage points of accuracy. "
    "Where a claim is about a size, the range that it needs is our reading of the paper's words."
)


def make_claims_table(results: Sequence[ClaimResult]) -> Table:
    """Return the table of one run's claims."""
    rows = [["claim", "result", "needs", "paper", "measured"]]
    for result in results:
        labels = result.claim.wording, describe_result(result), _format_range(result.claim)
        rows.append([*labels, format_paper_value(result.claim), format_estimate(result.estimate)])
    return Table("The papers' claims", rows, 3, f"{CONCLUSION_RULE} {VALUE_DESCRIPTION}")


def describe_result(result: ClaimResult) -> str:
    """Return the conclusion, and how the value differs from the claim or the published value."""
    minimum, maximum = result.claim.required_range
    detail = ""
    if result.conclusion == REPRODUCED:
        # A claim with only an upper limit is no weaker for a value below the paper's.
        if result.size == "larger" or (result.size == "smaller" and minimum > -math.inf):
            detail = f"{result.size} than published"
    elif result.conclusion == NOT_REPRODUCED:
        if result.estimate.low > maximum:
            detail = "too large"
        elif result.verdict == "reversed":
            detail = "the opposite holds"
        else:
            is_gain = result.verdict == "holds" and len(result.claim.terms) > 1
            detail = "a gain, but too small" if is_gain else "too small"
    elif result.verdict == "holds" and minimum >= 0 and len(result.claim.terms) > 1:
        detail = "a gain, of uncertain size"
    elif result.size in ("smaller", "larger"):
        detail = f"{result.size} than published"
    return f"{result.conclusion} ({detail})" if detail else result.conclusion


def format_paper_value(claim: Claim) -> str:
    """Return the published value, or an empty string if there is none."""
    return "" if claim.paper is None else f"{claim.paper:.{get_decimal_count(claim.first_cell)}f}"


def _format_range(claim: Claim) -> str:
    minimum, maximum = claim.required_range
    unit = UNITS.get(claim.first_cell.metric, "dB")
    if maximum == math.inf:
        text = f"over {minimum:g}"
    else:
        text = f"under {maximum:g}" if minimum == -math.inf else f"{minimum:g} to {maximum:g}"
    return f"{text}{unit}" if unit == "%" else f"{text} {unit}"


@dataclass(frozen=True)
class ClaimsPage:
    """The claims of several runs, side by side."""

    runs: Mapping[str, Sequence[ClaimResult]]  # by column label
    descriptions: Sequence[tuple[str, str]]  # a column label, and its data and settings
    notes: list[str]
    title: str = "Which of the papers' claims reproduce"

    def make_tables(self) -> Iterator[Table]:
        """Yield the counts of the conclusions, each paper's claims, and the runs' descriptions."""
        yield self._make_summary_table()
        for source in dict.fromkeys(claim.source for claim in load_claims()):
            columns = {
                label: by_id
                for label, results in self.runs.items()
                if (by_id := {r.claim.id: r for r in results if r.claim.source == source})
            }
            if columns:
                yield _make_paper_table(source, columns)
        rows = [["run", "data and settings"], *map(list, self.descriptions)]
        yield Table("The runs", rows, 2, "Each run's own tables have the values of all systems.")

    def _make_summary_table(self) -> Table:
        conclusions = REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE
        rows = [["run", *conclusions]]
        for label, results in self.runs.items():
            counts = Counter(result.conclusion for result in results)
            rows.append([label, *(str(counts[conclusion]) for conclusion in conclusions)])
        return Table("Number of claims", rows, 1, CONCLUSION_RULE)


def _make_paper_table(source: str, columns: Mapping[str, Mapping[str, ClaimResult]]) -> Table:
    rows = [["claim", "needs", "paper", *columns]]
    for claim in load_claims():
        results = [column.get(claim.id) for column in columns.values()]
        if any(results):
            cells = [
                f"{describe_result(result)}: {format_estimate(result.estimate)}"
                if result
                else "not tested"
                for result in results
            ]
            paper_value = format_paper_value(claim) or "not available"
            rows.append([claim.wording, _format_range(claim), paper_value, *cells])
    caption = (
        f"{VALUE_DESCRIPTION} Brackets hold the 95% confidence interval, over speakers and "
        "sentences. A claim is not tested if the run lacks one of its systems or conditions."
    )
    return Table(source, rows, len(rows[0]), caption)
