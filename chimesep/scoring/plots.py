"""Plots of the result tables, as PNG images."""

import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from chimesep.scoring.catalogue import get_table_info
from chimesep.scoring.error_analysis import METRIC_LABELS
from chimesep.scoring.statistics import AVERAGE, Cell, Estimate
from chimesep.scoring.sweep import Sweep
from chimesep.scoring.tables import Results

# A table is plotted with the first group whose first metric it has.
METRIC_GROUPS = (("sdr",), ("si-sdr", "stoi"), ("accuracy",))
MAX_PANELS_PER_ROW = 3  # more are illegible at the width of a page
COLOURS = [
    *(f"C{index}" for index in range(10)),
    "black",
    "navy",
    "gold",
    "lime",
    "magenta",
    "teal",
]

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # labels contain users' text
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "font.size": 9,
    }
)


def plot_overview(results: Results) -> bytes:
    """Plot each table's main metrics by condition, with 95% confidence intervals."""
    panels = _group_by_panel([e for e in results.estimates if e.cell.condition != AVERAGE])
    systems = dict.fromkeys(estimate.cell.system for panel in panels for estimate in panel)
    colours = dict(zip(systems, cycle(COLOURS)))
    row_count = math.ceil(len(panels) / MAX_PANELS_PER_ROW)
    column_count = math.ceil(len(panels) / row_count)
    figure = Figure((max(3.8 * column_count, 6.5), 3.7 * row_count), layout="constrained")
    title = f"{results.data}, {results.split} set"
    figure.suptitle(textwrap.fill(title, int(11 * figure.get_figwidth())))
    accuracy_axes = None  # all accuracy panels share their y axis
    for index, panel in enumerate(panels, start=1):
        if panel[0].cell.metric == "accuracy":
            axes = figure.add_subplot(row_count, column_count, index, sharey=accuracy_axes)
            accuracy_axes = axes
        else:
            axes = figure.add_subplot(row_count, column_count, index)
        _draw_panel(axes, panel, colours, legend_columns=3 if column_count > 1 else 6)
    return render_png(figure)


def _group_by_panel(estimates: Sequence[Estimate]) -> list[list[Estimate]]:
    """Return the estimates of each plotted metric of each table."""
    grouped: dict[str, dict[str, list[Estimate]]] = defaultdict(lambda: defaultdict(list))
    for estimate in estimates:
        grouped[estimate.cell.table][estimate.cell.metric].append(estimate)
    panels = []
    for by_metric in grouped.values():
        metrics = next((group for group in METRIC_GROUPS if group[0] in by_metric), by_metric)
        panels += [by_metric[metric] for metric in metrics if metric in by_metric]
    return panels


def _draw_panel(
    axes: Axes, estimates: Sequence[Estimate], colours: Mapping[str, str], *, legend_columns: int
) -> None:
    """Draw lines if the conditions are levels in dB, and bars if they are categories."""
    conditions = list(dict.fromkeys(estimate.cell.condition for estimate in estimates))
    systems = list(dict.fromkeys(estimate.cell.system for estimate in estimates))
    has_levels = any(condition.endswith("dB") for condition in conditions)
    bar_width = 0.8 / len(systems)
    handles: list[Any] = []
    for index, system in enumerate(systems):
        series = [estimate for estimate in estimates if estimate.cell.system == system]
        x = np.array([conditions.index(estimate.cell.condition) for estimate in series])
        if has_levels:
            handles += _draw_line(axes, x, series, "o-", colours[system])
        else:
            value, low, high = _stack_estimates(series)
            offset = (index + 0.5) * bar_width - 0.4
            errors = np.abs([value - low, high - value])
            bars = axes.bar(x + offset, value, bar_width, yerr=errors, color=colours[system])
            handles.append(bars)
    if has_levels:
        labels = [condition.removesuffix("dB") for condition in conditions]
        axes.set_xticks(range(len(labels)), labels)
        axes.set_xlabel(f"{get_table_info(estimates[0].cell.table).condition} (dB)")
    else:
        labels = [condition.replace(", ", "\n").replace("-", "\n") for condition in conditions]
        axes.set_xticks(range(len(labels)), labels, fontsize=8 if len(labels) < 7 else 6)
    _label_panel(axes, estimates[0].cell)
    axes.set_axisbelow(True)
    axes.legend(
        handles,
        [f" {system}" for system in systems],  # Matplotlib hides a label that starts with _
        ncols=legend_columns,
        columnspacing=1,
        handletextpad=0.2,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.2),
        fontsize=8,
    )


def _draw_line(
    axes: Axes, x: np.ndarray, series: Sequence[Estimate], style: str, colour: str, label: str = ""
) -> list[Any]:
    """Draw the values with their confidence band, and return the legend handles."""
    value, low, high = _stack_estimates(series)
    handles = axes.plot(x, value, style, color=colour, label=label, markersize=3)
    axes.fill_between(x, low, high, color=colour, alpha=0.1, linewidth=0)
    return handles


def _stack_estimates(series: Sequence[Estimate]) -> np.ndarray:
    """Return the values, lows and highs. An unbounded interval is NaN, which is not drawn."""
    rows = np.array([(estimate.value, estimate.low, estimate.high) for estimate in series])
    return np.where(np.isfinite(rows), rows, np.nan).T


def _label_panel(axes: Axes, cell: Cell) -> None:
    axes.set_title(get_table_info(cell.table).short_title or cell.table)
    axes.set_ylabel(METRIC_LABELS.get(cell.metric, cell.metric.upper()))
    axes.grid(axis="y", alpha=0.25)


def plot_sweep(sweep: Sweep) -> bytes:
    """Plot each table's summary cells against the setting, with 95% confidence intervals."""
    cells_by_table = sweep.select_summary_cells()
    figure = Figure((max(4.5 * len(cells_by_table), 7), 4.2), layout="constrained")
    figure.suptitle(sweep.title)
    for index, cells in enumerate(cells_by_table.values(), start=1):
        axes = figure.add_subplot(1, len(cells_by_table), index)
        systems = list(dict.fromkeys(cell.system for cell in cells))
        conditions = list(dict.fromkeys(cell.condition for cell in cells))
        for cell in cells:
            series = {
                x: estimate
                for x, results in enumerate(sweep.results.values())
                for estimate in results.estimates
                if estimate.cell == cell
            }
            colour = f"C{systems.index(cell.system)}"
            style = ("o-", "s--", "^:")[conditions.index(cell.condition) % 3]
            label = cell.system if len(conditions) == 1 else f"{cell.system}, {cell.condition}"
            _draw_line(axes, np.array(list(series)), list(series.values()), style, colour, label)
        _label_panel(axes, cells[0])
        axes.set_xlabel(sweep.key)
        axes.set_xticks(range(len(sweep.results)), list(sweep.results))
        axes.legend(fontsize=7)
    return render_png(figure)


def plot_speaker_activity(fractions: Mapping[str, np.ndarray], speakers: Sequence[str]) -> bytes:
    """Plot each system's (true speakers, basis speakers) mean fractions of speech activation."""
    figure = Figure((4.6 * len(fractions), 4.2), layout="constrained")
    panels = figure.subplots(1, len(fractions), squeeze=False)[0]
    font_size = 8 if len(speakers) < 15 else 5
    for (system, matrix), axes in zip(fractions.items(), panels, strict=True):
        image = axes.imshow(100 * matrix, vmin=0, vmax=100, cmap="Blues")
        true_speaker_fraction = matrix.diagonal()[matrix.any(axis=1)].mean()
        axes.set_title(f"{system}: {true_speaker_fraction:.0%} on the true speaker")
        axes.set(xlabel="speaker of the atoms", ylabel="true speaker")
        axes.set_xticks(range(len(speakers)), speakers, rotation=90, fontsize=font_size)
        axes.set_yticks(range(len(speakers)), speakers, fontsize=font_size)
    figure.colorbar(image, ax=panels, label="fraction of the speech activation (%)")
    return render_png(figure)


def render_png(figure: Figure) -> bytes:
    """Return the figure as a PNG image."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return file.getvalue()
