"""The anytime-valid test, against its integral and against exact probabilities."""

import numpy as np
import pytest
import scipy

from pfp.core.sequential import PairedTest, log_wealth, rate_interval


def pairs(wins=0, losses=0, ties=0):
    """Outcomes in which the second policy has so many wins and losses."""
    return np.array([[0.0, 1.0]] * wins + [[1.0, 0.0]] * losses + [[1.0, 1.0]] * ties).T


def integral(wins, losses):
    return scipy.stats.beta(4, 3).expect(lambda stake: (1 + stake) ** wins * (1 - stake) ** losses)


@pytest.mark.parametrize(("wins", "losses", "ties"), [(9, 0, 0), (20, 5, 25), (5, 1, 3)])
def test_p_is_that_of_a_beta_mixture_on_the_discordant_pairs(wins, losses, ties):
    test = PairedTest(pairs(wins, losses, ties))
    assert test.p_value(1, 0) == test.p_value(0, 1) == pytest.approx(2 / integral(wins, losses), rel=1e-3)


def test_a_winner_needs_a_wealth_of_40_among_two_and_of_120_among_three():
    assert integral(7, 0) < 40 < integral(8, 0) < integral(9, 0) < 120 < integral(10, 0)
    assert PairedTest(pairs(wins=9)).winners().tolist() == [-1] * 7 + [1] * 2
    loser, winner = pairs(wins=11)
    assert PairedTest(np.stack([loser, loser, winner])).winners().tolist() == [-1] * 9 + [2] * 2
    assert PairedTest(np.stack([loser, winner, winner])).winners().max() == -1


def test_the_exact_chance_that_equal_policies_ever_get_a_winner_is_below_five_percent():
    flips = 120
    sequences = np.stack([pairs(wins, flips - wins)[:, ::-1] for wins in range(flips + 1)])
    has_winner = PairedTest(sequences).winners() >= 0  # By the losses that come first, and the flips so far.
    undecided = np.array([1.0])  # By the number of losses.
    for played in range(1, flips + 1):
        undecided = np.convolve(undecided, [0.5, 0.5])
        undecided[has_winner[flips - np.arange(played + 1), played - 1]] = 0
    assert 0.03 < 1 - undecided.sum() <= 0.05


def test_the_wealth_is_fair_at_the_true_mean():
    values = np.array(np.meshgrid(*[[0, 0.5, 1]] * 4)).reshape(4, -1).T
    chances = np.array([0.1, 0.5, 0.4])[(2 * values).astype(int)].prod(axis=1)
    np.testing.assert_allclose(chances @ np.exp(log_wealth(values, 0.65)), 1)


@pytest.mark.parametrize("counts", [(7, 0, 0), (8, 0, 0), (0, 8, 30), (20, 5, 25), (15, 5, 25), (0, 0, 1)])
def test_the_interval_holds_the_estimate_and_agrees_with_the_test(counts):
    test = PairedTest(pairs(*counts))
    low, high = test.interval(1, 0)
    assert -1 <= low <= (counts[0] - counts[1]) / sum(counts) <= high <= 1
    assert (low > 0, high < 0) == (test.beats(1, 0)[-1], test.beats(0, 1)[-1])
    assert test.interval(0, 1) == pytest.approx((-high, -low))


def test_a_rates_interval_is_a_little_wider_than_clopper_and_pearsons():
    exact = scipy.stats.binomtest(35, 50).proportion_ci()
    low, high = rate_interval(np.array([1.0] * 35 + [0.0] * 15))
    assert exact.low - 0.08 < low < exact.low and exact.high < high < exact.high + 0.08


def test_unknown_outcomes_widen_an_interval_to_both_of_their_values():
    outcomes = pairs(12, 4, 10)
    outcomes[1, 12:16] = np.nan
    at_worst, at_best = (PairedTest(np.nan_to_num(outcomes, nan=value)).interval(1, 0) for value in (0, 1))
    assert PairedTest(outcomes).interval(1, 0) == (at_worst[0], at_best[1])
    assert at_worst[0] < 0 < at_best[0]
