import itertools

import numpy as np
import pytest
from scipy import stats

from pfp.core.scores import wilson_interval
from pfp.reporting.differences import between_runs, paired


def test_nine_of_ten():
    assert wilson_interval(9, 10) == pytest.approx((0.596, 0.982), abs=5e-4)


def test_successes_get_mcnemars_exact_test():
    difference = paired(np.array([1] * 2 + [0] * 9 + [1] * 20), np.array([0] * 2 + [1] * 9 + [1] * 20))
    assert (difference.value, difference.p_value) == pytest.approx((7 / 31, 2 * stats.binom.cdf(2, 11, 0.5)))
    assert difference.interval == pytest.approx(
        (0.0106, 0.4136), abs=1e-3
    )  # (10 - 3) / 33 ± 1.96 √((13 / 33 - 0.045) / 33)


def test_scores_agree_with_scipy_and_with_counting_every_sign():
    scores_a, scores_b = np.random.default_rng(0).uniform(size=(2, 10))
    difference = paired(scores_a, scores_b)
    changes = scores_b - scores_a
    assert difference.interval == pytest.approx(tuple(stats.ttest_rel(scores_b, scores_a).confidence_interval()))
    flipped = np.array(list(itertools.product((1, -1), repeat=10))) @ changes
    assert difference.p_value == pytest.approx(np.mean(np.abs(flipped) >= abs(changes.sum()) - 1e-12))


def test_runs_get_welchs_interval_and_three_a_side_cannot_tell():
    scores_a = np.array([0.1, 0.2, 0.15])
    scores_b = np.array([0.7, 0.9, 0.6])
    difference = between_runs(scores_a, scores_b)
    assert difference.interval == pytest.approx(
        tuple(stats.ttest_ind(scores_b, scores_a, equal_var=False).confidence_interval())
    )
    assert difference.p_value == pytest.approx(difference.least_p) == 0.1


@pytest.mark.parametrize(("kind", "trials"), [("success", 1000), ("score", 300), ("runs", 300)])
def test_under_the_null_false_alarms_are_at_most_5_percent(kind, trials):
    generator = np.random.default_rng(0)
    alarms = 0
    for _ in range(trials):
        difficulty = generator.uniform(size=50)
        if kind == "success":
            alarms += paired(*(generator.uniform(size=(2, 50)) > difficulty)).is_clear
        elif kind == "score":
            alarms += paired(*np.minimum(1, difficulty[:8] + generator.exponential(0.3, (2, 8)))).is_clear
        else:
            alarms += between_runs(*generator.normal(0.6, 0.1, (2, 4))).is_clear
    assert alarms / trials <= 0.05
