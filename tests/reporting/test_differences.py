import numpy as np
import pytest
from scipy import stats
from scipy.stats import binomtest

from benchmarks.faults.error_rates import GAIN, SETTINGS, SINGLE_SCORES, rates
from pfp.core import scores
from pfp.core.scores import BoundedMean, score_interval, wilson_interval
from pfp.reporting.differences import between_groups, between_runs, paired


def test_nine_of_ten():
    assert wilson_interval(9, 10) == pytest.approx((0.596, 0.982), abs=5e-4)


def test_successes_get_mcnemars_exact_test():
    difference = paired(np.array([1] * 2 + [0] * 9 + [1] * 20), np.array([0] * 2 + [1] * 9 + [1] * 20))
    assert (difference.value, difference.p_value) == pytest.approx((7 / 31, 2 * stats.binom.cdf(2, 11, 0.5)))
    assert difference.interval[0] < 0 and not difference.is_clear


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (3, 10), (45, 50), (50, 50)])
def test_gaffkes_interval_of_successes_is_clopper_and_pearsons(successes, count):
    mean = BoundedMean(np.arange(count) < successes, 0, 1)
    assert mean.interval == pytest.approx(tuple(stats.binomtest(successes, count).proportion_ci()), abs=0.01)
    assert mean.p_value(0.5) == pytest.approx(stats.binomtest(successes, count).pvalue, abs=0.02)


def test_with_many_episodes_the_interval_of_scores_is_students():
    scores_a, scores_b = np.random.default_rng(0).uniform(size=(2, 1000))
    expected = stats.ttest_rel(scores_b, scores_a).confidence_interval()
    assert paired(scores_a, scores_b).interval == pytest.approx(tuple(expected), abs=0.002)


def test_runs_get_banerjees_interval_and_three_a_side_cannot_tell():
    means_a = np.array([0.1, 0.2, 0.15])
    means_b = np.array([0.7, 0.9, 0.6, 0.8, 0.75])
    reach = np.hypot(4.303 * stats.sem(means_a), 2.776 * stats.sem(means_b))
    difference = between_runs(means_a, means_b)
    assert difference.interval == pytest.approx((0.6 - reach, 0.6 + reach), abs=1e-4)
    assert difference.is_clear and difference.p_value == pytest.approx(2 / 56)
    of_three = between_runs(means_a, means_b[:3])
    assert of_three.p_value == pytest.approx(of_three.least_p) == 0.1


def test_the_p_value_of_runs_is_that_at_which_the_interval_reaches_zero():
    means_a = np.array([0.1, 0.4, 0.58])
    assert between_runs(means_a, np.full(5, 0.6)).p_value == pytest.approx(stats.ttest_1samp(means_a, 0.6).pvalue)


@pytest.mark.parametrize("episodes", [1, 20])
def test_equal_outcomes_are_no_certainty(episodes):
    for difference in (between_groups(*np.ones((2, 4, episodes))), paired(*np.full((2, episodes), 0.5))):
        assert difference.p_value == 1 and difference.interval[0] < -0.1 and difference.interval[1] > 0.1


@pytest.fixture
def fewer_draws(monkeypatch):
    monkeypatch.setattr(scores, "_DRAWS", 1000)


@pytest.mark.parametrize(
    "name",
    [
        "Successes, 50 episodes",
        "Scores, 100 episodes, B fails outright in 3%",
        "Means of 3 and 5 runs, spreads 0.1 and 0.02",
        "Means of 2 and 10 runs, spreads 0.1 and 0.03",
        "6 and 6 such runs; 80% of episodes suit a side",
    ],
)
def test_false_winners_and_missed_truths_stay_at_5_percent(name, fewer_draws):
    trials = 300
    most = stats.binom.isf(0.01, trials, 0.05) / trials  # 8%
    false_winners, coverage = rates(SETTINGS[name], 0.0, trials)
    assert false_winners <= most and 1 - coverage <= most


@pytest.mark.parametrize(
    "name", ["Scores, 50 episodes, spreads 0.05 and 0.3", "5 and 5 runs of 50 episodes, spreads 0.03"]
)
def test_a_real_gain_is_found_and_covered(name, fewer_draws):
    found, coverage = rates(SETTINGS[name], GAIN, 100)
    assert found >= 0.8 and coverage >= 0.95


def test_a_scores_interval_allows_for_failures_that_were_not_seen(fewer_draws):
    mean, draw = SINGLE_SCORES["50 episodes near 0.98, of which 3% score nothing"]
    rng = np.random.default_rng(0)
    assert (
        np.mean([low <= mean <= high for low, high in (score_interval(draw(rng).tolist()) for _ in range(200))]) > 0.95
    )


@pytest.mark.parametrize(("successes", "episodes"), [(0, 1), (1, 1), (0, 7), (3, 7), (7, 7), (199, 200)])
def test_wilsons_interval_is_scipys(successes, episodes):
    expected = binomtest(successes, episodes).proportion_ci(method="wilson")
    assert wilson_interval(successes, episodes) == pytest.approx(tuple(expected), abs=1e-12)
