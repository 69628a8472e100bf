"""A table of text, and the formatting of its values."""

from typing import NamedTuple

from chimesep.scoring.statistics import Cell, Estimate


class Table(NamedTuple):
    """A table of plain, unescaped text."""

    title: str
    rows: list[list[str]]  # the first is the header
    label_column_count: int  # the leading columns, which hold labels and not values
    caption: str


def get_decimal_count(cell: Cell) -> int:
    """Return the number of decimal places with which a cell is shown."""
    return {"accuracy": 1, "stoi": 3}.get(cell.metric, 2)


def format_estimate(estimate: Estimate) -> str:
    """Return the value and its confidence interval, such as `83.5 [81.0, 85.9]`."""
    spec = f"z.{get_decimal_count(estimate.cell)}f"
    return f"{estimate.value:{spec}} [{estimate.low:{spec}}, {estimate.high:{spec}}]"
