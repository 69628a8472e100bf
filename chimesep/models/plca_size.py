"""Selection of the PLCA baseline's dictionary size by held-out SDR, as in the second paper."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import combinations, cycle, islice

import numpy as np
from msgspec.structs import replace

from chimesep.corpus.manifest import make_rng
from chimesep.corpus.mixing import equalise_levels
from chimesep.models.front_end import FrontEnd
from chimesep.models.model import MapFunction
from chimesep.models.plca_talker import PlcaTalker
from chimesep.scoring.bss_eval import compute_bss_eval
from chimesep.scoring.metrics import smooth_scores
from chimesep.settings import Plca

CANDIDATE_COMPONENT_COUNTS = (6, 10, 18, 30, 55, 100, 200)
MAX_SPEAKER_COUNT = 6  # bounds the time, since each speaker's dictionaries train on all the speech
MIN_SIGNALS_PER_SPEAKER = 3
HELD_OUT_FRACTION = 0.2
MAX_HELD_OUT_SIGNALS_PER_SPEAKER = 8
MIXTURE_COUNT = 40


def select_component_count(
    options: Plca,
    speech: Mapping[str, Iterable[np.ndarray]],
    front: FrontEnd,
    map: MapFunction = map,
) -> Plca:
    """Return `options` with the best number of components, if `options.components` is "auto".

    `speech` maps each speaker to the (samples, channels) signals of all their training speech,
    because the best size depends on its amount. The first few signals of each speaker are held out
    and mixed in pairs, and all others train the dictionaries. The search stops two candidates after
    the best SDR. The SDRs are noisy, so they are smoothed before the selection.
    """
    if options.components != "auto":
        return options
    held_out: dict[str, list[np.ndarray]] = {}
    counts: dict[str, np.ndarray] = {}
    rng = make_rng("PLCA's size")
    for name in rng.permutation(list(speech)).tolist():
        signals = [signal for signal in speech[name] if signal.any()]
        if len(signals) >= MIN_SIGNALS_PER_SPEAKER:
            held_out_count = math.ceil(HELD_OUT_FRACTION * len(signals))
            held_out[name] = signals[: min(held_out_count, MAX_HELD_OUT_SIGNALS_PER_SPEAKER)]
            training = signals[len(held_out[name]) :]
            counts[name] = np.concatenate([front.counts(signal) for signal in training])
        if len(held_out) == MAX_SPEAKER_COUNT:
            break
    names = list(held_out)
    if len(names) < 2:
        return options

    shuffled_pairs = rng.permutation(list(combinations(names, 2))).tolist()
    mixtures = []
    for pair in islice(cycle(shuffled_pairs), MIXTURE_COUNT):
        sources = [held_out[name][rng.integers(len(held_out[name]))] for name in pair]
        mixtures.append((pair, equalise_levels(sources)))

    def fit_talker(name: str, component_count: int) -> PlcaTalker:
        candidate_options = replace(options, components=component_count)
        return PlcaTalker.fit(name, counts[name], front=front, options=candidate_options)

    def compute_sdr(mixture: tuple[list[str], np.ndarray]) -> float:
        (first, second), sources = mixture
        signal = sources.sum(axis=1, keepdims=True)
        estimates = talkers[first].separate(signal, talkers[second], options)
        return compute_bss_eval(sources, np.hstack(estimates), permute=False)[0]

    mean_sdrs: list[float] = []
    for component_count in CANDIDATE_COMPONENT_COUNTS:
        fit_candidate = partial(fit_talker, component_count=component_count)
        talkers = dict(zip(names, map(fit_candidate, names), strict=True))
        mean_sdrs.append(np.mean(list(map(compute_sdr, mixtures))))
        if np.argmax(mean_sdrs) < len(mean_sdrs) - 2:
            break
    best_index = smooth_scores(mean_sdrs).argmax()
    return replace(options, components=CANDIDATE_COMPONENT_COUNTS[best_index])
