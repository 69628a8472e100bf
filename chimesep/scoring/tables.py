"""Results arranged into tables like those of the papers, independent of the output format."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from chimesep.scoring.catalogue import get_table_info
from chimesep.scoring.claim_tables import make_claims_table
from chimesep.scoring.claims import ClaimResult
from chimesep.scoring.layout import Table, format_estimate
from chimesep.scoring.statistics import AVERAGE, Cell, Comparison, Estimate

PAPER_ROW = "(paper)"  # the label of a row of published values


@dataclass(frozen=True)
class Results:
    """The estimates and paired tests of one evaluation set."""

    data: str  # the corpus's name
    split: str
    notes: list[str]
    estimates: list[Estimate]
    comparisons: list[Comparison]
    claims: list[ClaimResult] = field(default_factory=list)

    @property
    def title(self) -> str:
        """The title, which names the corpus and the split."""
        return f"Results on {self.data}, {self.split} set"

    def get_published_value(self, cell: Cell) -> str:
        """Return the paper's value, or an empty string. An average needs the paper's conditions."""
        info = get_table_info(cell.table)
        conditions = {
            estimate.cell.condition for estimate in self.estimates if estimate.cell.row == cell.row
        }
        if cell.condition == AVERAGE and conditions != set(info.columns):
            return ""
        return info.get_published_value(cell.system, cell.condition, cell.metric)

    def make_tables(self) -> Iterator[Table]:
        """Yield each result table, the paired tests of the summary cells, and the claims."""
        by_table = defaultdict(list)
        for estimate in self.estimates:
            by_table[estimate.cell.table].append(estimate)
        for name, estimates in by_table.items():
            yield self._make_table(name, estimates)
        if comparisons := [c for c in self.comparisons if is_summary_cell(c.difference.cell)]:
            yield _make_comparison_table(comparisons)
        if self.claims:
            yield make_claims_table(self.claims)

    def _make_table(self, name: str, estimates: Sequence[Estimate]) -> Table:
        info = get_table_info(name)
        label_fields, column_field = _choose_axes(estimates)
        grid: dict[tuple[str, ...], dict[str, Estimate]] = defaultdict(dict)
        for estimate in estimates:
            labels = tuple(getattr(estimate.cell, label) for label in label_fields)
            grid[labels][getattr(estimate.cell, column_field)] = estimate
        columns = list(dict.fromkeys(column for row in grid.values() for column in row))
        if set(columns) <= set(info.columns):
            columns.sort(key=info.columns.index)

        rows = [
            [*label_fields, *(map(str.upper, columns) if column_field == "metric" else columns)]
        ]
        groups = list(dict.fromkeys(labels[:-1] for labels in grid))
        for labels in sorted(grid, key=lambda labels: groups.index(labels[:-1])):
            *group, system = labels
            label = f"{system}: {info.systems[system]}" if system in info.systems else system
            values, published = self._format_row(grid[labels], columns)
            rows.append([*group, label, *values])
            if any(published):
                rows.append([*[""] * len(group), PAPER_ROW, *published])
        return Table(info.title, rows, len(label_fields), self._format_caption(name, estimates))

    def _format_row(
        self, by_column: Mapping[str, Estimate], columns: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Return the measured and the published values. A missing cell is an empty string."""
        estimates = [by_column.get(column) for column in columns]
        return (
            [format_estimate(estimate) if estimate else "" for estimate in estimates],
            [self.get_published_value(estimate.cell) if estimate else "" for estimate in estimates],
        )

    def _format_caption(self, name: str, estimates: Sequence[Estimate]) -> str:
        info = get_table_info(name)
        counts = " or ".join(map(str, sorted({estimate.item_count for estimate in estimates})))
        caption = (
            f"Data: {self.data}, {self.split} set; "
            f"95% confidence intervals over {counts} {info.item}."
        )
        if (speaker_count := max(estimate.speaker_count for estimate in estimates)) > 1:
            caption += f" The intervals also resample the {speaker_count} speakers."
        if info.description:
            caption += f" {info.description}"
        if info.published_on:
            caption += f" The paper's values were measured on {info.published_on}."
        return caption


def is_summary_cell(cell: Cell) -> bool:
    """Return whether a cell summarises its row: an average over conditions, or an SDR."""
    return cell.condition == AVERAGE or cell.metric == "sdr"


def _choose_axes(estimates: Sequence[Estimate]) -> tuple[list[str], str]:
    """Return the fields of Cell that label the rows, and the field that labels the columns."""
    metrics = {estimate.cell.metric for estimate in estimates}
    if "accuracy" in metrics or estimates[0].cell.condition.endswith("dB"):
        return (["metric", "system"] if len(metrics) > 1 else ["system"]), "condition"
    return ["condition", "system"], "metric"


def _make_comparison_table(comparisons: Sequence[Comparison]) -> Table:
    rows = [["table", "comparison", "condition", "difference", "p"]]
    for difference, baseline, p_value in comparisons:
        table, system, condition, metric = difference.cell
        labels = [table, f"{system} minus {baseline}", f"{condition}, {metric}"]
        rows.append([*labels, format_estimate(difference), f"{p_value:.4f}"])
    caption = (
        "Two-sided bootstrap tests, paired by sentence or mixture. A p-value is below 0.05 if its "
        "interval excludes zero. The p-values are not corrected for multiple comparisons."
    )
    return Table("Paired comparisons", rows, 3, caption)
