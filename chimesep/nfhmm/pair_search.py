"""Identify the talkers in a mixture.

Group-sparse NMF (Hurmalainen et al., 2012) makes a shortlist, and the N-FHMM selects from it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from chimesep.dsp.pooling import pool_upper_bins
from chimesep.nmf.bases import normalise_atoms
from chimesep.nmf.factoriser import Factoriser

SHORTLIST_SIZE = 4  # talkers
FRAME_STRIDE = 4
L1_WEIGHT = 0.02
GROUP_WEIGHT = 0.3
TOLERANCE = 3e-3

# The thresholds below are differences of log likelihood, in nats per count.
MIN_SECOND_TALKER_GAIN = 0.03  # above zero, because any second dictionary improves the fit a little
MIN_CONCLUSIVE_GAIN = 0.1  # an approximate gain of this size needs no exact check
APPROXIMATION_MARGIN = 0.008  # approximate scores that differ by less may be in the wrong order

# Returns the mixture's log likelihood under one or two named talkers, in nats per count.
type ScoreFunction = Callable[[tuple[str, ...]], float]


class Identification(NamedTuple):
    """The best two-talker hypothesis and the best one-talker hypothesis for a mixture."""

    pair: tuple[str, str]  # both names may be the same
    single: str
    gain: float  # the pair's log likelihood minus the single talker's, in nats per count

    @property
    def speakers(self) -> tuple[str, ...]:
        """The pair if its gain reaches MIN_SECOND_TALKER_GAIN, and otherwise the single talker."""
        return self.pair if self.gain >= MIN_SECOND_TALKER_GAIN else (self.single,)


class SpeakerActivityModel:
    """Group-sparse NMF. Each spectral component is a one-frame atom, and each talker a group."""

    def __init__(self, dictionaries: Sequence[np.ndarray]) -> None:
        """`dictionaries` has one (states, components, bins) array for each talker."""
        talker_atoms = [np.concatenate(pool_upper_bins(array))[:, None] for array in dictionaries]
        self.groups = np.repeat(np.arange(len(talker_atoms)), list(map(len, talker_atoms)))
        self.factoriser = Factoriser(
            normalise_atoms(np.concatenate(talker_atoms)),
            groups=self.groups,
            speech_l1=L1_WEIGHT,
            group_weight=GROUP_WEIGHT,
            tolerance=TOLERANCE,
        )

    def __call__(self, counts: np.ndarray) -> np.ndarray:
        """Return (talkers,) activation sums for (frames, bins) counts, subsampled in time."""
        activations = self.factoriser(pool_upper_bins(counts[::FRAME_STRIDE]))
        return np.bincount(self.groups, activations.sum(axis=0))


def select_talkers(
    shortlist: Sequence[str],
    score_approximately: ScoreFunction,
    score_exactly: ScoreFunction,
    map_function: Callable[..., Iterable[float]] = map,
) -> Identification:
    """Score the shortlisted talkers in pairs and alone. `shortlist` has the most likely first.

    The approximate scores select a pair, and compare the pair with a single talker. The exact
    scores decide where the approximate ones are inconclusive. `map_function` may be parallel.
    """
    top_talker, *other_talkers = shortlist
    pairs = [(top_talker, name) for name in (*other_talkers, top_talker)]
    if len(other_talkers) > 1:
        pairs.append((other_talkers[0], other_talkers[1]))
    pair_scores = list(map_function(score_approximately, pairs))
    pair_score = max(pair_scores)
    tied_pairs = [
        pair
        for pair, score in zip(pairs, pair_scores, strict=True)
        if score >= pair_score - APPROXIMATION_MARGIN
    ]
    best_pair = tied_pairs[0]
    if len(tied_pairs) > 1:
        best_pair = tied_pairs[np.argmax(list(map_function(score_exactly, tied_pairs)))]

    singles = [(name,) for name in dict.fromkeys([top_talker, *best_pair])]
    single_scores = list(map_function(score_approximately, singles))
    if pair_score - max(single_scores) < MIN_CONCLUSIVE_GAIN:
        pair_score, *single_scores = map_function(score_exactly, [best_pair, *singles])
    (best_single,) = singles[np.argmax(single_scores)]
    return Identification(best_pair, best_single, pair_score - max(single_scores))
