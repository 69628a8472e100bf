"""The confidence intervals and p-values, against theory and planted speaker effects."""

from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from chimesep.scoring.bootstrap import Sample, bootstrap_contrast

TRIAL_COUNT = 200


def make_sample(values, speakers=None, prefix="item"):
    items = tuple(f"{prefix}{index:04d}" for index in range(len(values)))
    speakers = tuple(tuple(map(str, names)) for names in speakers or [()] * len(values))
    return Sample(items, speakers, np.column_stack([values, np.ones(len(values))]))


def measure_coverage(make_contrast, metric, expected):
    """Return the fraction of simulated intervals that hold `expected`, and their mean width."""
    rng = np.random.default_rng(1)
    results = [bootstrap_contrast(make_contrast(rng), metric, 1000) for _ in range(TRIAL_COUNT)]
    for result in results:
        assert (result.p_value < 0.05) == (result.low > 0 or result.high < 0)
    coverage = np.mean([result.low <= expected <= result.high for result in results])
    return coverage, np.mean([result.high - result.low for result in results])


@pytest.mark.parametrize(("speaker_count", "effect"), [(3, 1), (6, 1), (6, 0), (34, 0.5), (34, 0)])
def test_intervals_cover_the_mean_under_speaker_effects(speaker_count, effect):
    indices = np.arange(120) % speaker_count

    def make_contrast(rng):
        values = rng.normal(0, effect, speaker_count)[indices] + rng.normal(size=120)
        return [(1, make_sample(values, indices[:, None].tolist()))]

    coverage, width = measure_coverage(make_contrast, "sdr", 0)
    standard_error = np.sqrt(effect**2 / speaker_count + 1 / 120)
    assert coverage >= 0.91
    assert width < 1.2 * 2 * stats.t.ppf(0.975, speaker_count - 1) * standard_error


def test_ignoring_planted_speakers_loses_the_coverage():
    def make_contrast(rng):
        return [(1, make_sample(np.repeat(rng.normal(size=6), 20) + rng.normal(size=120)))]

    assert measure_coverage(make_contrast, "sdr", 0)[0] < 0.7


@pytest.mark.parametrize("speaker_count", [6, 30])
def test_accuracy_differences_are_covered_under_speaker_effects(speaker_count):
    indices = np.arange(300) % speaker_count
    speakers = indices[:, None].tolist()

    def make_contrast(rng):
        rates = rng.beta(8, 2, (2, speaker_count))[:, indices]
        first, second = 100.0 * (rng.random(300) < rates)
        return [(1, make_sample(first, speakers)), (-1, make_sample(second, speakers))]

    assert 0.91 <= measure_coverage(make_contrast, "accuracy", 0)[0] <= 0.99


@pytest.mark.parametrize("coefficients", [(1, 0), (0, 1), (1, -1)])
def test_mixture_intervals_cover_the_mean_under_effects_of_both_speakers(coefficients):
    men, women = range(5), range(5, 10)
    conditions = {
        "different": [*product(men, women)] * 4,
        "same": [*combinations(men, 2), *combinations(women, 2)] * 5,
    }

    def make_contrast(rng):
        effects = rng.normal(size=10)
        return [
            (weight, make_sample(effects[pairs].sum(axis=1) + rng.normal(size=100), pairs, name))
            for weight, (name, pairs) in zip(coefficients, conditions.items(), strict=True)
            if weight
        ]

    coverage, width = measure_coverage(make_contrast, "sdr", 0)
    assert coverage >= 0.91
    assert width < 3.3  # 2 * t(9) * sqrt(4 / 10) = 2.9 for one condition


@pytest.mark.parametrize("correct_count", [0, 7, 10])
def test_right_or_wrong_items_get_jeffreys_interval(correct_count):
    sample = make_sample(100.0 * (np.arange(10) < correct_count))
    result = bootstrap_contrast([(1, sample)], "accuracy", 20000)
    expected = 100 * stats.beta.ppf([0.025, 0.975], correct_count + 0.5, 10.5 - correct_count)
    assert (result.low, result.high) == pytest.approx(expected, abs=1)
    assert 0 <= result.low <= result.value <= result.high <= 100


def test_few_continuous_items_get_students_interval():
    values = np.array([1.0, 2.5, 3.0, 4.0, 6.5])
    result = bootstrap_contrast([(1, make_sample(values))], "sdr", 20000)
    expected = stats.ttest_1samp(values, 0)
    assert (result.low, result.high) == pytest.approx(expected.confidence_interval(), abs=0.2)
    assert result.p_value == pytest.approx(expected.pvalue, abs=0.01)


@pytest.mark.parametrize("metric", ["accuracy", "sdr"])
def test_identical_systems_get_an_interval_that_shrinks_with_the_item_count(metric):
    widths = []
    for item_count in 10, 1000:
        sample = make_sample(
            np.resize([0.0, 100.0], item_count), [("a",), ("b",)] * (item_count // 2)
        )
        result = bootstrap_contrast([(1, sample), (-1, sample)], metric, 2000)
        assert result.low < result.value == 0 < result.high
        widths.append(result.high - result.low)
    assert widths[0] > 20 > 1 > widths[1]


def test_one_mixture_gives_no_significant_difference():
    result = bootstrap_contrast([(1, make_sample([9.0])), (-1, make_sample([1.0]))], "sdr", 100)
    assert (result.low, result.high, result.p_value) == (-np.inf, np.inf, 1)
