"""How often `pfp trial` names a false winner, and how many starts it needs to tell two policies apart.

python -m benchmarks.faults.trial_errors [TRIALS]

The default is 4,000 trials of each setting.
"""

import sys
from itertools import permutations

import numpy as np
import scipy

from benchmarks.timing import markdown, publish
from pfp.core.scores import SIGNIFICANCE_LEVEL
from pfp.core.sequential import PairedTest

LONGEST = 200
BUDGETS = (20, 60, 100)
AT_ONCE = 250  # Bounds the memory.
POWER = 0.8


def play(rng, trials, rates, shared=0.0, drift=0.0, spoilt=0.0):
    """Return (trial, policy, start) outcomes.

    Args:
        shared: The share of the starts in which all policies meet the same luck.
        drift: By how much every rate swings up and down as the trial goes on.
        spoilt: The share of the last policy's failures, and of the others' successes, that the operator discards.
    """
    shape = (trials, len(rates), LONGEST)
    common_luck, is_shared = rng.uniform(size=(2, trials, 1, LONGEST))
    luck = np.where(is_shared < shared, common_luck, rng.uniform(size=shape))
    successes = luck < np.array(rates)[:, None] + drift * np.sin(np.arange(LONGEST) / 10)
    is_favoured = np.arange(len(rates))[:, None] == len(rates) - 1
    return np.where((successes != is_favoured) & (rng.uniform(size=shape) < spoilt), np.nan, successes)


def simulate(trials, measure, rates, **conditions):
    rng = np.random.default_rng(0)
    sizes = [min(AT_ONCE, trials - done) for done in range(0, trials, AT_ONCE)]
    return np.concatenate([measure(play(rng, size, rates, **conditions), rates) for size in sizes])


def errors(outcomes, rates):
    """(trial, 3): a false winner within 60 starts and within all, and a false claim about any pair at any time."""
    test = PairedTest(outcomes)
    winners = test.winners()
    is_best = [all(rate > other for other in np.delete(rates, policy)) for policy, rate in enumerate(rates)]
    is_false = (winners >= 0) & ~np.array(is_best)[winners]
    claims = [test.beats(*pair) for pair in permutations(range(len(rates)), 2) if rates[pair[0]] <= rates[pair[1]]]
    return np.stack([is_false[:, : BUDGETS[1]].any(axis=1), is_false.any(axis=1), np.any(claims, axis=(0, 2))], axis=1)


def starts_until_won(outcomes, rates):
    """(trial,): after how many starts the last policy is named. Infinite if it is not."""
    has_won = PairedTest(outcomes).winners() == len(rates) - 1
    return np.where(has_won.any(axis=1), has_won.argmax(axis=1) + 1, np.inf)


def fixed_sample_wins(outcomes, rates):
    """(trial, start): whether McNemar's exact test of so many starts puts the last policy above every other.

    It has the same correction for the number of pairs.
    """
    changes = outcomes[:, -1:] - outcomes[:, :-1]
    gains = (changes > 0).cumsum(axis=-1)
    flips = (changes != 0).cumsum(axis=-1)
    alpha = SIGNIFICANCE_LEVEL / (len(rates) * (len(rates) - 1))
    most_by_chance = scipy.stats.binom.isf(alpha, np.arange(LONGEST + 1), 0.5)
    return (gains > most_by_chance[flips]).all(axis=1)


def starts_for(power, powers):
    """`powers` is (start,)."""
    return int(np.argmax(powers >= power)) + 1 if powers.max() >= power else f"over {LONGEST}"


def describe(rates, shared=0.0, drift=0.0, spoilt=0.0):
    words = [", ".join(f"{rate:.0%}" for rate in rates)]
    words += [f"{shared:.0%} of the starts decide alike for all"] * bool(shared)
    words += [f"all drift by ±{100 * drift:.0f} points"] * bool(drift)
    words += [f"{spoilt:.0%} of what speaks against one is marked as spoilt"] * bool(spoilt)
    return "; ".join(words)


EQUAL = [
    *(((rate, rate), {}) for rate in (0.1, 0.5, 0.9)),
    ((0.5, 0.5), {"shared": 0.5}),
    ((0.5, 0.5), {"shared": 0.9}),
    ((0.5, 0.5), {"drift": 0.3}),
    ((0.5, 0.5), {"spoilt": 0.3}),
    ((0.5, 0.5, 0.5), {}),
    ((0.8, 0.8, 0.8), {"shared": 0.5}),
    ((0.1, 0.5, 0.5), {}),
]
UNEQUAL = [
    ((0.5, 0.8), {}),
    ((0.5, 0.8), {"shared": 0.5}),
    ((0.5, 0.7), {}),
    ((0.5, 0.9), {}),
    ((0.5, 0.5, 0.8), {}),
]


def main(trials=4000):
    rows = []
    for rates, conditions in EQUAL:
        shares = simulate(trials, errors, rates, **conditions).mean(axis=0)
        rows.append([describe(rates, **conditions), *(f"{share:.1%}" for share in shares)])
    header = [f"False winner within {BUDGETS[1]} starts", f"Within {LONGEST}", f"Any false difference within {LONGEST}"]
    print(markdown(["Success rates", *header], *rows))

    rows = []
    for rates, conditions in UNEQUAL:
        starts = simulate(trials, starts_until_won, rates, **conditions)
        powers = (starts[:, None] <= np.arange(1, LONGEST + 1)).mean(axis=0)
        fixed_powers = simulate(trials, fixed_sample_wins, rates, **conditions).mean(axis=0)
        needed = [starts_for(0.5, powers), starts_for(POWER, powers), starts_for(POWER, fixed_powers)]
        found = ", ".join(f"{powers[budget - 1]:.0%}" for budget in BUDGETS)
        rows.append([describe(rates, **conditions), *needed, found])
    header = ["Median starts", f"Starts for {POWER:.0%} power", "The same, fixed in advance"]
    budgets = ", ".join(map(str, BUDGETS))
    publish("trial_power", ["Success rates", *header, f"Found within {budgets} starts"], *rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
