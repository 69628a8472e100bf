"""The report: a self-contained HTML page, rendered from the template report.html."""

import io
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
lazy import jinja2

from chimesep.dsp.stft import Stft
from chimesep.scoring.layout import Table
from chimesep.scoring.tables import PAPER_ROW, Results
lazy from chimesep.scoring.case_plots import plot_spectrogram

TEMPLATE_DIRECTORY = Path(__file__).parent
TEMPLATE_PATHS = [TEMPLATE_DIRECTORY / "report.html", TEMPLATE_DIRECTORY / "report.css"]
PEAK_AMPLITUDE = 0.9  # of the loudest signal of a case


class ReportExample(NamedTuple):
    """One utterance or mixture that the report shows in detail."""

    title: str
    lines: list[str]
    signals: dict[str, np.ndarray]  # (samples, channels), by caption
    rate: int
    plots: dict[str, bytes]  # PNG images, by description


class AudioPanel(NamedTuple):
    """A signal's spectrogram and audio player."""

    caption: str
    jpeg: bytes
    flac: bytes


def render_report(
    results: Results,
    plots: Mapping[str, bytes],
    *,
    speaker_tables: Sequence[Table],
    error_tables: Sequence[Table],
    cases: Sequence[ReportExample],
) -> str:
    """Return the HTML page. `plots` are PNG images by title. An empty section is omitted."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["data_uri"] = _make_data_uri
    return environment.get_template("report.html").render(
        results=results,
        paper_row=PAPER_ROW,
        tables=list(results.make_tables()),
        plots=plots,
        speaker_tables=speaker_tables,
        error_tables=error_tables,
        cases=[(case, _make_audio_panels(case)) for case in cases],
    )


def _make_audio_panels(case: ReportExample) -> list[AudioPanel]:
    """Encode the signals of a case with a common gain and a common colour scale."""
    stft = Stft(case.rate, 32, 8)
    gain = PEAK_AMPLITUDE / (max(np.abs(signal).max() for signal in case.signals.values()) or 1)
    spectrograms = {
        caption: stft.compute_mean_magnitudes(signal) for caption, signal in case.signals.items()
    }
    peak = max(spectrogram.max() for spectrogram in spectrograms.values())
    panels = []
    for caption, signal in case.signals.items():
        flac = io.BytesIO()
        soundfile.write(flac, gain * signal, case.rate, "PCM_16", format="FLAC")
        jpeg = plot_spectrogram(spectrograms[caption], peak)
        panels.append(AudioPanel(caption, jpeg, flac.getvalue()))
    return panels


def _make_data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"
