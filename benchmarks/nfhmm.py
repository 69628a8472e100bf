"""Benchmark the default N-FHMM search against an exhaustive search over all state pairs."""

from pathlib import Path

import numpy as np

from benchmarks.common import measure_mean_seconds, print_timing
from chimesep import Separator, Talker
from chimesep.corpus.mixing import Mixture, load_mixtures
from chimesep.scoring.bss_eval import compute_bss_eval
from chimesep.settings import Nfhmm, Search
from chimesep.store.artefact import Artefact

MIXTURE_STRIDE = 8  # Every eighth of the demo's 30 mixtures covers all conditions.


def main(cache: Path) -> None:
    talkers = [Talker.load(path) for path in (cache / "models/nhmm").glob("*.npz")]
    front_end = talkers[0].front
    mixtures = load_mixtures(Artefact(cache / "ssc/test/mixtures.npz"))[::MIXTURE_STRIDE]
    sources = {mixture: mixture.read_sources(front_end.stft.rate) for mixture in mixtures}

    def separate_mixture(mixture: Mixture, search: Search) -> np.ndarray:
        separator = Separator(talkers, Nfhmm(search=search))
        signal = sources[mixture].sum(1)
        return np.hstack(separator.separate(signal[:, None], *mixture.speakers).signals)

    def measure_search(search: Search) -> tuple[float, str]:
        estimates, seconds = measure_mean_seconds(
            lambda mixture: separate_mixture(mixture, search), mixtures
        )
        sdr = [
            compute_bss_eval(
                sources[mixture], estimate, permute=mixture.condition == "same-talker"
            )[0]
            for mixture, estimate in zip(mixtures, estimates, strict=True)
        ]
        return seconds, f"mean SDR {np.mean(sdr):.2f} dB of {np.round(sdr, 2)}"

    separate_mixture(mixtures[0], "screen")  # Compile the kernels.
    default_seconds, note = measure_search("screen")
    print_timing("default search, per mixture", default_seconds, note=note)
    seconds, note = measure_search("full")
    print_timing("all 16,129 pairs", seconds, default_seconds, note)
