"""From per-item outcomes to table cells, bootstrap confidence intervals and paired tests."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from chimesep.corpus.manifest import CLEAN
from chimesep.scoring.bootstrap import Contrast, Sample, bootstrap_contrast
from chimesep.scoring.catalogue import get_table_info
from chimesep.store.artefact import Arrays, Artefact

AVERAGE = "avg"  # the condition of a cell that averages over conditions
ORACLE = "oracle"  # an upper bound, which is never chosen as the best system

type Row = tuple[str, str]  # a table and a system
type Samples = dict[Cell, Sample]
type ItemSpeakers = Mapping[str, Sequence[str]]  # the speakers in each item


class Cell(NamedTuple):
    """The key of one value in a result table."""

    table: str
    system: str
    condition: str
    metric: str

    @property
    def row(self) -> Row:
        """The table and the system."""
        return self.table, self.system


class Outcome(NamedTuple):
    """The score of one item. A cell is sum(points) / sum(out_of), times 100 for accuracy."""

    table: str
    system: str
    condition: str
    metric: str
    item: str  # the name of an utterance or a mixture
    points: float
    out_of: int = 1
    reference: str = ""
    result: str = ""  # the hypothesis

    @property
    def row(self) -> Row:
        """The table and the system."""
        return self.table, self.system


class Estimate(NamedTuple):
    """A cell's value, with its 95% confidence interval."""

    cell: Cell
    value: float
    low: float
    high: float
    item_count: int
    speaker_count: int  # 0 if the speakers are unknown


class Comparison(NamedTuple):
    """A paired test. `difference` is the cell's system minus `baseline`, on the same items."""

    difference: Estimate
    baseline: str
    p_value: float


def serialise_outcomes(outcomes: Iterable[Outcome]) -> Arrays:
    """Serialise outcomes for an artefact."""
    return {"outcomes": np.array(json.dumps(list(outcomes)).encode())}


def load_outcomes(artefact: Artefact) -> list[Outcome]:
    """Return the outcomes that `serialise_outcomes` serialised."""
    return [Outcome(*fields) for fields in json.loads(artefact["outcomes"].item())]


def get_outcome_cells(outcome: Outcome) -> list[Cell]:
    """Return the cells that an outcome counts in. Accuracy and quality in noise are averaged."""
    cell = Cell(outcome.table, outcome.system, outcome.condition, outcome.metric)
    is_averaged = (cell.metric == "accuracy" or cell.table == "quality") and cell.condition != CLEAN
    return [cell, cell._replace(condition=AVERAGE)] if is_averaged else [cell]


def group_samples(outcomes: Iterable[Outcome], item_speakers: ItemSpeakers) -> Samples:
    """Group outcomes by cell. In an average, all conditions of an utterance form one item."""
    totals: dict[Cell, dict[str, tuple[float, float]]] = defaultdict(dict)
    for outcome in outcomes:
        scale = 100 if outcome.metric == "accuracy" else 1
        for cell in get_outcome_cells(outcome):
            points, out_of = totals[cell].get(outcome.item, (0.0, 0.0))
            totals[cell][outcome.item] = points + outcome.points * scale, out_of + outcome.out_of
    rows = list(dict.fromkeys(cell.row for cell in totals))
    cells = sorted(totals, key=lambda cell: (rows.index(cell.row), cell.condition == AVERAGE))
    samples = {}
    for cell in cells:
        items = tuple(sorted(totals[cell]))
        speakers = tuple(tuple(item_speakers.get(item, ())) for item in items)
        samples[cell] = Sample(items, speakers, np.array([totals[cell][item] for item in items]))
    return samples


def estimate_contrast(
    cell: Cell, contrast: Contrast, resample_count: int
) -> tuple[Estimate, float]:
    """Return a contrast's estimate, labelled as `cell`, and the two-sided p-value of its sign."""
    result = bootstrap_contrast(contrast, cell.metric, resample_count)
    return Estimate(cell, *result[:5]), result.p_value


def compute_estimates(samples: Samples, resample_count: int) -> list[Estimate]:
    """Return the estimate of each cell, except in the tables that serve only the claims."""
    return [
        estimate_contrast(cell, [(1, sample)], resample_count)[0]
        for cell, sample in samples.items()
        if get_table_info(cell.table).is_shown
    ]


def compare_samples(
    cell: Cell, baseline: str, sample: Sample, baseline_sample: Sample, resample_count: int
) -> Comparison:
    """Run a two-sided paired bootstrap test of `sample` minus `baseline_sample`."""
    contrast = (1, sample), (-1, baseline_sample)
    difference, p_value = estimate_contrast(cell, contrast, resample_count)
    return Comparison(difference, baseline, p_value)


def compute_comparisons(
    samples: Samples, resample_count: int, requested_pairs: Sequence[Sequence[str]] = ()
) -> Iterator[Comparison]:
    """Test the catalogue's pairs of systems, the external systems, and `requested_pairs`."""
    pairs_by_table = {}
    for table in {cell.table for cell in samples}:
        pairs = [
            *get_table_info(table).comparisons,
            *_list_external_pairs(samples, table),
            *requested_pairs,
        ]
        is_shown = get_table_info(table).is_shown
        pairs_by_table[table] = dict.fromkeys(map(tuple, pairs if is_shown else []))
    for cell, sample in samples.items():
        for system, baseline in pairs_by_table[cell.table]:
            if cell.system == system and (other := cell._replace(system=baseline)) in samples:
                yield compare_samples(cell, baseline, sample, samples[other], resample_count)


def _list_external_pairs(samples: Samples, table: str) -> list[tuple[str, str]]:
    """Pair each external system with the best built-in system, and with the unprocessed one.

    The best system has the highest mean of the table's first metric, over the conditions that all
    built-in systems have.
    """
    info = get_table_info(table)
    cells = [cell for cell in samples if cell.table == table]
    values: dict[str, dict[str, float]] = defaultdict(dict)
    for cell in cells:
        if cell.metric == cells[0].metric:
            values[cell.system][cell.condition] = samples[cell].value
    candidates = [
        system
        for system in values
        if system in info.systems and system not in (info.unprocessed, ORACLE)
    ]
    common_conditions = [
        condition
        for condition in dict.fromkeys(cell.condition for cell in cells)
        if all(condition in values[system] for system in candidates)
    ]
    candidates.sort(key=lambda system: -sum(values[system][c] for c in common_conditions))
    baselines = *candidates[:1], info.unprocessed
    external_systems = [system for system in values if system not in info.systems]
    return [(system, baseline) for system in external_systems for baseline in baselines]
