"""Each figure against SciPy, statsmodels or plain enumeration, and each interval's coverage by simulation."""

import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

from onceval.analysis import paired
from onceval.analysis.paired import Differences
from onceval.analysis.statistics import Z, clustered_wilson, kappa, pass_all, pass_at, percentile

ROUNDS = 1000

# How hard the samples of a dataset are: each draws chances of passing, and has their mean.
POPULATIONS = {
    "alike": (lambda rng, shape: np.full(shape, 0.7), 0.7),
    "spread": (lambda rng, shape: rng.beta(2, 2, shape), 0.5),
    "all or nothing": (lambda rng, shape: rng.beta(0.2, 0.05, shape), 0.8),
    "easy": (lambda rng, shape: rng.beta(9, 1, shape), 0.9),
    "a few impossible": (lambda rng, shape: 0.95 * (rng.random(shape) > 0.1), 0.855),
    "a few unlike": (lambda rng, shape: 0.5 * (rng.random(shape) > 0.15), 0.425),
}


@pytest.mark.parametrize("passed, n", [(0, 1), (1, 1), (0, 10), (9, 10), (10, 10), (333, 1000)])
def test_without_repeats_the_interval_is_wilsons(passed, n):
    expected = stats.binomtest(passed, n).proportion_ci(method="wilson")
    assert clustered_wilson({1: passed, 0: n - passed}, 1) == approx(tuple(expected))


def test_repeats_that_always_agree_add_nothing():
    assert clustered_wilson({20: 7, 0: 3}, 20) == approx(proportion_confint(7, 10, method="wilson"))
    assert clustered_wilson({20: 10}, 20) == approx(proportion_confint(10, 10, method="wilson"))


def test_with_many_samples_the_interval_is_the_cluster_robust_one():
    rng = np.random.default_rng(0)
    trials = rng.random((2000, 5)) < rng.beta(2, 1, (2000, 1))
    groups = {"groups": np.repeat(np.arange(2000), 5)}
    fit = OLS(trials.ravel() * 1.0, np.ones(trials.size)).fit(cov_type="cluster", cov_kwds=groups)
    assert clustered_wilson(Counter(trials.sum(1).tolist()), 5) == approx(fit.conf_int()[0], abs=3e-4)


@pytest.mark.parametrize("population", POPULATIONS)
@pytest.mark.parametrize("samples, repeats", [(3, 50), (5, 20), (10, 10), (30, 1), (30, 5), (100, 3)])
def test_the_interval_covers_the_pass_rate(population, samples, repeats):
    rng, (draw, truth) = np.random.default_rng(1), POPULATIONS[population]
    passes = rng.binomial(repeats, draw(rng, (ROUNDS, samples))).tolist()
    intervals = [clustered_wilson(Counter(run), repeats) for run in passes]
    assert sum(low <= truth <= high for low, high in intervals) / ROUNDS >= 0.92


@pytest.mark.parametrize("k", range(1, 6))
def test_pass_at_and_pass_all_count_every_choice_of_k_answers(k):
    passes = [0, 1, 2, 2, 4, 5]
    choices = [choice for n in passes for choice in combinations([True] * n + [False] * (5 - n), k)]
    assert pass_at(Counter(passes), 5, k) == approx(np.mean([any(choice) for choice in choices]))
    assert pass_all(Counter(passes), 5, k) == approx(np.mean(stats.hypergeom.pmf(k, 5, passes, k)))


@pytest.mark.parametrize("n", [1, 2, 21, 100])
def test_percentiles(n):
    values = sorted(np.random.default_rng(n).lognormal(5, 1, n).tolist())
    for percent in (0.1, 50, 95, 99.9, 100):
        assert percentile(values, percent) == approx(stats.scoreatpercentile(values, percent))


def test_an_infinity_counts_only_when_the_percentile_reaches_it():
    values = [*range(20), math.inf]
    assert [percentile(values, percent) for percent in (95, 96, 100)] == [19, math.inf, math.inf]


@pytest.mark.parametrize("table", [(20, 5, 10, 15), (5, 0, 0, 5), (0, 4, 6, 0), (9, 1, 0, 0)])
def test_kappa(table):
    assert kappa(*table) == approx(cohens_kappa(np.reshape(table, (2, 2)), return_results=False))


def test_kappa_is_unknown_without_variation():
    assert kappa(10, 0, 0, 0) is None
    assert kappa(0, 0, 0, 0) is None


@pytest.mark.parametrize(
    "worse, better", [(0, 0), (1, 0), (5, 0), (3, 3), (2, 12), (2400, 2600), (0, 50_000)]
)
def test_without_repeats_the_test_is_mcnemars(worse, better):
    expected = mcnemar([[10, worse], [better, 10]], exact=True).pvalue
    assert Differences({-1: worse, 0: 20, 1: better}, 1).p_value() == (approx(expected, rel=1e-8), True)


@pytest.mark.parametrize(
    "steps", [[1, 2, 3, -1, 0, 5, 4, 2], [-4, -2, -6, 2, 0], [5, 5, 5, 5], [1, -3, 2], [1, 9]]
)
def test_with_repeats_the_test_is_the_exact_permutation_test(steps):
    expected = stats.permutation_test([steps], np.sum, permutation_type="samples", n_resamples=np.inf)
    assert Differences(Counter(steps), 10).p_value() == (approx(expected.pvalue), True)


def test_the_normal_approximation_takes_over_smoothly(monkeypatch):
    differences = Differences({-2: 100, -1: 300, 0: 500, 1: 330, 2: 120}, 2)
    exact, _ = differences.p_value()
    monkeypatch.setattr(paired, "EXACT_WORK", 0)
    assert differences.p_value() == (approx(exact, rel=0.01), False)


def test_with_many_pairs_the_interval_is_the_paired_t_interval():
    steps = np.random.default_rng(2).integers(-3, 5, 5000)
    expected = stats.ttest_1samp(steps / 4, 0).confidence_interval()
    assert Differences(Counter(steps.tolist()), 4).interval() == approx(tuple(expected), abs=1e-4)


def test_the_interval_of_a_difference_is_bonett_and_prices():
    worse, better = (2 + 1) / 32, (9 + 1) / 32
    spread = Z * math.sqrt((worse + better - (better - worse) ** 2) / 32)
    assert Differences({-1: 2, 0: 19, 1: 9}, 1).interval() == approx(
        (better - worse - spread, better - worse + spread)
    )


@pytest.mark.parametrize("population", ["spread", "all or nothing", "easy"])
@pytest.mark.parametrize("broken", [0, 0.05, 0.3])
@pytest.mark.parametrize("samples, repeats", [(5, 20), (10, 1), (20, 5), (100, 1)])
def test_a_comparison_covers_the_difference_and_keeps_its_level(population, broken, samples, repeats):
    """B is A, but for a share of samples that it never passes."""
    rng, (draw, mean) = np.random.default_rng(3), POPULATIONS[population]
    chances = draw(rng, (ROUNDS, samples))
    steps = rng.binomial(repeats, chances * (rng.random(chances.shape) >= broken)) - rng.binomial(
        repeats, chances
    )
    runs = [Differences(Counter(run), repeats) for run in steps.tolist()]
    assert (
        sum(low <= -broken * mean <= high for low, high in map(Differences.interval, runs)) / ROUNDS >= 0.92
    )
    if not broken:
        assert sum(run.p_value()[0] <= 0.05 for run in runs) / ROUNDS <= 0.06
