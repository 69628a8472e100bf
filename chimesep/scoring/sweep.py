"""A parameter sweep: results at several values of one setting, compared with the first value."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from chimesep.scoring.catalogue import get_table_info
from chimesep.scoring.layout import Table, format_estimate
from chimesep.scoring.statistics import (
    Cell,
    ItemSpeakers,
    Outcome,
    compare_samples,
    compute_estimates,
    get_outcome_cells,
    group_samples,
)
from chimesep.scoring.tables import Results, is_summary_cell


@dataclass(frozen=True)
class Sweep:
    """The results for each value of the setting `key`. Their baseline is the first value."""

    key: str
    results: dict[str, Results]
    notes: list[str]

    @classmethod
    def from_outcomes(
        cls,
        key: str,
        outcomes_by_value: Mapping[str, list[Outcome]],
        *,
        speakers_by_value: Mapping[str, ItemSpeakers],
        data: str,
        split: str,
        notes: list[str],
        resample_count: int,
    ) -> Sweep:
        """Summarise each value. A cell is tested only if its items are those of the baseline."""
        first_value, first_outcomes = next(iter(outcomes_by_value.items()))
        baseline = f"{key}={first_value}"
        baseline_samples = group_samples(first_outcomes, speakers_by_value[first_value])
        baseline_items = _collect_cell_items(first_outcomes)
        results = {}
        for value, outcomes in outcomes_by_value.items():
            samples = group_samples(outcomes, speakers_by_value[value])
            items = _collect_cell_items(outcomes)
            estimates = compute_estimates(samples, resample_count)
            comparisons = [
                compare_samples(
                    cell, baseline, samples[cell], baseline_samples[cell], resample_count
                )
                for cell in (estimate.cell for estimate in estimates)
                if value != first_value and items[cell] == baseline_items.get(cell)
            ]
            results[value] = Results(data, split, [], estimates, comparisons)
        return cls(key, results, notes)

    @property
    def title(self) -> str:
        """The title, which names the corpus, the split and the setting."""
        return f"{next(iter(self.results.values())).title}, by {self.key}"

    def select_summary_cells(self) -> dict[str, list[Cell]]:
        """Return each table's summary cells, of the table's first metric only."""
        cells = dict.fromkeys(
            estimate.cell for results in self.results.values() for estimate in results.estimates
        )
        cells_by_table: dict[str, list[Cell]] = {}
        for cell in filter(is_summary_cell, cells):
            selected = cells_by_table.setdefault(cell.table, [])
            if not selected or selected[0].metric == cell.metric:
                selected.append(cell)
        return cells_by_table

    def make_tables(self) -> Iterator[Table]:
        """Yield each table's summary cells at every value of the setting."""
        caption = (
            "With 95% confidence intervals. A difference is from the first value, and is given "
            "where the test items are the same. The p-values are paired, two-sided, and not "
            "corrected for multiple comparisons."
        )
        for name, cells in self.select_summary_cells().items():
            rows = [["system", "condition", "setting", cells[0].metric, "difference", "p"]]
            rows += [row for cell in cells for row in self._make_rows(cell)]
            yield Table(get_table_info(name).title, rows, 3, caption)

    def _make_rows(self, cell: Cell) -> Iterator[list[str]]:
        for value, results in self.results.items():
            labels = [cell.system, cell.condition, f"{self.key}={value}"]
            test_fields = ["", ""]
            for difference, _, p_value in results.comparisons:
                if difference.cell == cell:
                    test_fields = [format_estimate(difference), f"{p_value:.4f}"]
            for estimate in results.estimates:
                if estimate.cell == cell:
                    yield [*labels, format_estimate(estimate), *test_fields]


def _collect_cell_items(outcomes: list[Outcome]) -> dict[Cell, set[tuple[str, str, str]]]:
    items = defaultdict(set)
    for outcome in outcomes:
        for cell in get_outcome_cells(outcome):
            items[cell].add((outcome.item, outcome.condition, outcome.reference))
    return items
