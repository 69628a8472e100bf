"""The metadata of the result tables, which tables.yaml defines."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from chimesep.scoring.metrics import compute_edit_distance
from chimesep.store.text import read_yaml

CATALOGUE_PATH = Path(__file__).with_name("tables.yaml")


@dataclass(frozen=True)
class TableInfo:
    """One table's labels, comparisons and published values."""

    title: str
    short_title: str = ""
    kind: str = "outcomes"  # of the artefacts that are scored as its rows
    paper: str = ""  # first or second, if the table reproduces one of that paper's
    hidden_because: str = ""  # why the table is not shown, if it serves only the claims
    condition: str = "SNR"  # the variable that differs between the columns
    item: str = "sentences"  # the unit that is scored and resampled
    description: str = ""  # added to the caption
    systems: dict[str, str] = field(default_factory=dict)  # the label of each built-in system
    comparisons: list[list[str]] = field(default_factory=list)  # [system, baseline] pairs
    unprocessed: str = ""  # the system that does no processing
    excluded: dict[str, str] = field(default_factory=dict)  # the reason, by "system condition"
    columns: list[str] = field(default_factory=list)
    published: dict[str, str] = field(default_factory=dict)  # by row: a value for each column
    published_on: str = ""  # the corpus of the published values

    @property
    def is_shown(self) -> bool:
        """Whether the table is printed and plotted."""
        return not self.hidden_because

    def get_published_value(self, system: str, condition: str, metric: str) -> str:
        """Return the value as the paper prints it, or an empty string if it has none."""
        for row, column in (system, condition), (f"{system} {condition}", metric):
            if row in self.published and column in self.columns:
                return self.published[row].split()[self.columns.index(column)].strip("-")
        return ""


@cache
def get_table_info(table: str) -> TableInfo:
    """Return a table's metadata. A table that is not in the catalogue has only a title."""
    return TableInfo(**read_yaml(CATALOGUE_PATH).get(table, {"title": table}))


def list_builtin_tables() -> list[str]:
    """Return the names of the catalogue's tables."""
    return list(read_yaml(CATALOGUE_PATH))


def find_similar_table(name: str) -> str | None:
    """Return the built-in table of which `name` is an abbreviation or a misspelling, if any."""
    name = name.strip().casefold()
    for table in sorted(list_builtin_tables(), key=lambda t: compute_edit_distance(name, t)):
        is_abbreviation = len(name) > 2 and table.startswith(name)
        is_misspelling = compute_edit_distance(name, table) <= (2 if len(table) > 6 else 1)
        if is_abbreviation or is_misspelling or sorted(name) == sorted(table):
            return table
    return None


def list_builtin_systems() -> set[str]:
    """Return the names of chimesep's systems in all tables."""
    return {system for table in list_builtin_tables() for system in get_table_info(table).systems}
