"""The note that says how a run departs from the papers, derived from its settings."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from chimesep.scoring.catalogue import get_table_info
from chimesep.scoring.statistics import Row
from chimesep.settings import DEFAULTS
from chimesep.store.config import flatten_settings, format_setting_value


class PaperSetting(NamedTuple):
    """A setting whose value a paper gives."""

    key: str
    paper_value: object
    departure: str = (
        "{key}={value} instead of the paper's {paper_value}"  # describes any other value
    )


PAPER_SETTINGS = {
    "first": [
        PaperSetting(
            "factorise.solver", "multiplicative", "the {value} solver instead of equation 9"
        ),
        PaperSetting("sid.form", "plain", "our speaker classifier in the rows ms-l1 and ms-group"),
        PaperSetting("mapping.form", "plain", "a shrunk regression from activations to states"),
        PaperSetting(
            "factorise.noise_l1", 0.85, "a noise L1 weight of {value} instead of the printed 0.85"
        ),
        PaperSetting("factorise.speech_l1", 0.1),
        PaperSetting("factorise.group_weight", 0.1),
        PaperSetting("features.bands", 40),
        PaperSetting("features.span", 25),
        PaperSetting("noise.atoms", 250),
        PaperSetting("sid.nonzeros", 500),
    ],
    "second": [
        PaperSetting(
            "nfhmm.search", "prune", "nfhmm.search={value} instead of the paper's pruning rule"
        ),
        PaperSetting("nhmm.over_relaxation", 1.0, "over-relaxed EM for the N-HMMs"),
        PaperSetting("plca.components", 100),
        PaperSetting(
            "mix.mixtures", 10, "up to {value} mixtures per condition instead of the paper's 10"
        ),
        PaperSetting("nfhmm.threshold", -1000.0),
        PaperSetting("nhmm.components", 10),
    ],
}
# The departures that no setting changes.
FIXED_DEPARTURES = {
    "first": ["our own GMM-HMMs instead of the challenge's HTK models"],
    "second": [],
}


def format_departures(changed: Mapping[str, str], rows: Collection[Row]) -> str:
    """Return one line for the papers that `rows` reproduce, or an empty string if there is none.

    `changed` holds the formatted values of the settings that are not defaults.
    """
    papers = {
        get_table_info(table).paper
        for table, system in rows
        if system in get_table_info(table).systems
    }
    if not papers & PAPER_SETTINGS.keys():
        return ""
    defaults = flatten_settings(DEFAULTS)
    departures = []
    for paper in sorted(papers & PAPER_SETTINGS.keys()):
        for key, paper_value, departure in PAPER_SETTINGS[paper]:
            value = changed.get(key, format_setting_value(defaults[key]))
            if value != (expected := format_setting_value(paper_value)):
                departures.append(departure.format(key=key, value=value, paper_value=expected))
        departures += FIXED_DEPARTURES[paper]
    if any(system in ("tuned", "tuned-mono") for _, system in rows):
        departures.append("our own methods in the tuned rows")
    note = f"Departures from the paper's method: {'; '.join(departures) or 'none'}."
    if changed.get("sid.form") == "plain" and ("sid", "ms-group") in rows:
        note += " With sid.form=plain, the rows labelled “our classifier” use the paper's too."
    return note
