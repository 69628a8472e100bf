"""The papers' claims, which claims.yaml declares, and their verdicts on one evaluation set."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path

import numpy as np

from chimesep.corpus.manifest import CLEAN
from chimesep.scoring.bootstrap import Contrast
from chimesep.scoring.catalogue import get_table_info
from chimesep.scoring.statistics import AVERAGE, Cell, Estimate, Samples, estimate_contrast
from chimesep.store.text import read_yaml

CLAIMS_PATH = Path(__file__).with_name("claims.yaml")
REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "Reproduced", "Not reproduced", "Inconclusive"


@dataclass(frozen=True)
class Claim:
    """A statement of a paper, and the linear contrast of cells that tests it."""

    source: str  # the paper's title
    id: str
    wording: str
    terms: dict[Cell, float]  # the coefficient of each cell
    paper: float | None = None  # the contrast's published value
    # For a claim about a magnitude: the range of values for which the wording is true.
    minimum: float | None = None
    maximum: float | None = None
    default_setting: str = ""  # a setting that must have its default for the wording to apply

    @property
    def first_cell(self) -> Cell:
        """The cell of the first term. All terms have its metric."""
        return next(iter(self.terms))

    @property
    def required_range(self) -> tuple[float, float]:
        """The values for which the wording is true. By default, these are all positive values."""
        if self.minimum is None and self.maximum is None:
            return 0, math.inf
        return (
            -math.inf if self.minimum is None else self.minimum,
            math.inf if self.maximum is None else self.maximum,
        )


@dataclass(frozen=True)
class ClaimResult:
    """A claim, and the estimate of its contrast."""

    claim: Claim
    estimate: Estimate

    @property
    def verdict(self) -> str:
        """The sign of the contrast: holds, reversed, or unclear if the interval includes 0."""
        if self.estimate.low > 0:
            return "holds"
        return "reversed" if self.estimate.high < 0 else "unclear"

    @property
    def size(self) -> str:
        """The contrast against the paper's: as-published, smaller, larger, or empty without one."""
        if self.claim.paper is None:
            return ""
        if self.estimate.high < self.claim.paper:
            return "smaller"
        return "larger" if self.estimate.low > self.claim.paper else "as-published"

    @property
    def conclusion(self) -> str:
        """Whether the interval is inside the claim's required range, outside it, or neither."""
        minimum, maximum = self.claim.required_range
        if minimum < self.estimate.low and self.estimate.high < maximum:
            return REPRODUCED
        if self.estimate.high < minimum or maximum < self.estimate.low:
            return NOT_REPRODUCED
        return INCONCLUSIVE


@cache
def load_claims() -> list[Claim]:
    """Return all claims, with one for each condition of those that are declared by condition."""
    claims = []
    for source, entries in read_yaml(CLAIMS_PATH).items():
        for entry in entries:
            minimum, maximum = (_parse_number(entry.get(key)) for key in ("minimum", "maximum"))
            values = entry.get("paper_by_condition", {"": entry.get("paper")})
            for condition, value in values.items():
                terms = {
                    Cell(*cell.format(condition=condition).split()): float(coefficient)
                    for cell, coefficient in entry["terms"].items()
                }
                claim = Claim(
                    source,
                    entry["id"].format(condition=condition),
                    entry["wording"].format(condition=condition),
                    terms,
                    paper=_parse_number(value),
                    minimum=minimum,
                    maximum=maximum,
                    default_setting=entry.get("default_setting", ""),
                )
                claims.append(claim)
    return claims


def _parse_number(text: str | None) -> float | None:
    return None if text is None or text == "null" else float(text)


def evaluate_claims(
    samples: Samples, resample_count: int, changed_keys: Collection[str]
) -> Iterator[ClaimResult]:
    """Yield the result of each claim whose cells are all in `samples`.

    `changed_keys` are the settings that are not defaults.
    """
    for claim in load_claims():
        if claim.terms.keys() <= samples.keys() and claim.default_setting not in changed_keys:
            contrast = [(coefficient, samples[cell]) for cell, coefficient in claim.terms.items()]
            if claim.first_cell.table == "separation" and _has_copied_row(contrast):
                continue
            estimate, _ = estimate_contrast(claim.first_cell, contrast, resample_count)
            is_comparable = all(_has_published_conditions(cell, samples) for cell in claim.terms)
            yield ClaimResult(claim if is_comparable else replace(claim, paper=None), estimate)


def _has_copied_row(contrast: Contrast) -> bool:
    """Return whether two terms have equal outcomes, as word-loop and nfhmm with a loop grammar."""
    return any(
        np.array_equal(first.totals, second.totals)
        for (_, first), (_, second) in combinations(contrast, 2)
    )


def _has_published_conditions(cell: Cell, samples: Samples) -> bool:
    """Return False for an average over other conditions than the paper's."""
    conditions = {other.condition for other in samples if other.row == cell.row} - {CLEAN}
    return cell.condition != AVERAGE or conditions == set(get_table_info(cell.table).columns)
