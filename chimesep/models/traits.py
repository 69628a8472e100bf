"""Traits: the header values on which artefacts must agree to be used together.

The functions convert between traits and the objects that they describe.
"""

from collections.abc import Mapping
from typing import Any

from chimesep.corpus.grammar import Grammar
from chimesep.dsp.mel import MelBank
from chimesep.dsp.stft import Stft
from chimesep.settings import DEFAULTS, Features
from chimesep.store.artefact import Artefact

# The keys of the traits. They are stored in artefacts, and appear in error messages.
RATE = "sample rate"
GRAMMAR = "grammar"
FEATURES = "feature settings"
SPAN = "span"
BASES = "bases"
FACTORISATION = "factorisation settings"
SPECTRA = "spectra settings"
EXEMPLARS = "exemplar settings"


def mel_bank(rate: int, options: Features = DEFAULTS.features) -> MelBank:
    """Return the mel filterbank of the first paper (section 4.1) for a sample `rate` in Hz.

    The filterbank maps a (samples,) or (samples, channels) signal to (frames, bands) magnitudes.

    >>> import numpy as np
    >>> mel_bank(16000)(np.ones((16000, 1))).shape
    (101, 40)
    """
    return MelBank(Stft(rate, options.frame_ms, options.hop_ms), options.bands)


def get_mel_traits(mel: MelBank) -> dict[str, Any]:
    """Return the traits of an artefact that is computed from the spectrograms of `mel`."""
    return {RATE: mel.stft.rate, FEATURES: {"bands": mel.bands, **get_framing_traits(mel.stft)}}


def get_framing_traits(stft: Stft) -> dict[str, float]:
    """Return the frame length and the hop of `stft`, in ms."""
    return {"frame_ms": stft.frame_ms, "hop_ms": stft.hop_ms}


def make_stft(traits: Mapping[str, Any], key: str) -> Stft:
    """Return the STFT whose frame length and hop are stored in `traits[key]`."""
    return Stft(traits[RATE], traits[key]["frame_ms"], traits[key]["hop_ms"])


def load_mel_bank(artefact: Artefact) -> MelBank:
    """Return the mel filterbank with which `artefact` was computed."""
    return MelBank(make_stft(artefact.traits, FEATURES), artefact.traits[FEATURES]["bands"])


def load_artefact_grammar(artefact: Artefact) -> Grammar:
    """Return the grammar with which `artefact` was computed."""
    return Grammar.from_json(artefact.traits[GRAMMAR])
