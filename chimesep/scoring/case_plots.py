"""Plots of one utterance or mixture. A report has dozens, so their layouts are fixed for speed."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MultipleLocator

from chimesep.hmm.graph import SILENCE
from chimesep.scoring.plots import render_png

DYNAMIC_RANGE_DB = 55
FIGURE_SIZE = (4.4, 3.3)  # inches

type WordSegment = tuple[str, int, int]  # the word, its start frame and its exclusive end frame


def plot_spectrogram(magnitudes: np.ndarray, peak: float) -> bytes:
    """Return a JPEG without axes, with one pixel for each of the (frames, bins) magnitudes."""
    decibels = 20 * np.log10(np.maximum(magnitudes.T / (peak or 1), 1e-6))
    file = io.BytesIO()
    imsave(
        file, decibels, vmin=-DYNAMIC_RANGE_DB, vmax=0, cmap="magma", format="jpeg", origin="lower"
    )
    return file.getvalue()


def plot_activations(
    draw_activations: Callable[[Axes], object], speaker_atoms: slice | None, hop_seconds: float
) -> bytes:
    """Return a PNG of activations by window and atom, with the true speaker's atoms shaded."""
    figure = Figure(FIGURE_SIZE)
    axes = figure.add_axes((0.2, 0.13, 0.77, 0.79))
    draw_activations(axes)
    if speaker_atoms:
        axes.axhspan(
            speaker_atoms.start, speaker_atoms.stop, color="C2", alpha=0.15, linewidth=0, zorder=0
        )
    axes.set_title("Each speaker's atoms; the true speaker's are shaded", fontsize=9, loc="right")
    axes.set_ylabel("")
    axes.tick_params("y", labelsize=8 if len(axes.get_yticks()) < 15 else 5)
    _label_time_axis(axes, hop_seconds)
    return render_png(figure)


def plot_state_path(
    states: np.ndarray, words: Sequence[Sequence[WordSegment]], hop_seconds: float
) -> bytes:
    """Return a PNG of both talkers' (frames, 2) states and their words. Silence is not drawn."""
    figure = Figure(FIGURE_SIZE)
    margins = {"left": 0.14, "right": 0.98, "bottom": 0.13, "top": 0.93, "hspace": 0.3}
    panels = figure.subplots(2, sharex=True, gridspec_kw=margins)
    for talker, (axes, path) in enumerate(zip(panels, states.T, strict=True)):
        colour = f"C{talker}"
        heights = np.where(path == SILENCE, np.nan, path)
        axes.stairs(heights, baseline=None, color=colour, linewidth=1.5)
        transform = axes.get_xaxis_transform()
        for index, (word, start, end) in enumerate(words[talker]):
            axes.axvspan(start, end, color=colour, alpha=(0.06, 0.16)[index % 2], linewidth=0)
            axes.text((start + end) / 2, 1.03, word, transform=transform, ha="center", fontsize=8)
        axes.set(ylabel=f"state, output {talker + 1}", xlim=(0, len(states)))
        axes.locator_params("y", nbins=4, integer=True)
    _label_time_axis(panels[-1], hop_seconds)
    return render_png(figure)


def _label_time_axis(axes: Axes, hop_seconds: float) -> None:
    tick_seconds = 0.5 * np.ceil(axes.get_xlim()[1] * hop_seconds / 4)
    axes.xaxis.set_major_locator(MultipleLocator(tick_seconds / hop_seconds))
    axes.xaxis.set_major_formatter(lambda frame, _: f"{frame * hop_seconds:g}")
    axes.set_xlabel("time (s)")
