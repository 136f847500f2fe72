"""How often `pfp compare` names a false winner, how often its intervals hold the truth, and how often it finds a gain.

python -m benchmarks.faults.error_rates [TRIALS]

Each setting is simulated with equal means, and again with B better by 0.2. The default is 4,000 trials.
"""

import sys
from functools import partial

import numpy as np

from benchmarks.timing import markdown
from pfp.core.scores import score_interval
from pfp.reporting.differences import between_groups, between_runs, paired

GAIN = 0.2


def successes(rng, gain, episodes, rate=0.5, shared=0.0):
    """In the share `shared` of the episodes, both sides meet the same luck."""
    luck_a, luck_b = rng.uniform(size=(2, episodes))
    luck_b = np.where(rng.uniform(size=episodes) < shared, luck_a, luck_b)
    return paired(luck_a < rate - gain, luck_b < rate)


def beta(rng, mean, concentration, size=None):
    return rng.beta(mean * concentration, (1 - mean) * concentration, size)


def scores(rng, gain, episodes, concentrations):
    return paired(beta(rng, 0.7 - gain, concentrations[0], episodes), beta(rng, 0.7, concentrations[1], episodes))


def rare_failures(rng, gain, episodes, share):
    """A is steady. B is nearly perfect, except in the `share` of episodes in which it scores nothing."""
    scores_b = beta(rng, 0.98, 100, episodes) * (rng.uniform(size=episodes) > share)
    return paired(beta(rng, 0.98 * (1 - share) - gain, 100, episodes), scores_b)


def run_means(rng, gain, runs, spreads):
    """As if each run were scored on endlessly many episodes."""
    return between_runs(rng.normal(0.7 - gain, spreads[0], runs[0]), rng.normal(0.7, spreads[1], runs[1]))


def groups(rng, gain, runs, spreads, episodes=50, rate=0.7, suited=0.0):
    """Each run has its own success rate. In the share `suited` of the episodes, a side's runs all meet one luck."""
    sides = []
    for count, spread, mean in zip(runs, spreads, (rate - gain, rate), strict=True):
        rates = beta(rng, mean, mean * (1 - mean) / spread**2 - 1, (count, 1))
        luck = np.where(
            rng.uniform(size=episodes) < suited, rng.uniform(size=episodes), rng.uniform(size=(count, episodes))
        )
        sides.append((luck < rates).astype(float))
    return between_groups(*sides)


SETTINGS = {
    "Successes, 10 episodes": partial(successes, episodes=10),
    "Successes, 50 episodes": partial(successes, episodes=50),
    "Successes, 50 episodes, near 98%": partial(successes, episodes=50, rate=0.98),
    "Successes, 200 episodes, mostly alike": partial(successes, episodes=200, shared=0.8),
    "Scores, 10 episodes, spreads 0.05 and 0.3": partial(scores, episodes=10, concentrations=(80, 1.3)),
    "Scores, 50 episodes, spreads 0.05 and 0.3": partial(scores, episodes=50, concentrations=(80, 1.3)),
    "Scores, 200 episodes, spreads 0.3": partial(scores, episodes=200, concentrations=(1.3, 1.3)),
    "Scores, 20 episodes, B fails outright in 10%": partial(rare_failures, episodes=20, share=0.1),
    "Scores, 100 episodes, B fails outright in 3%": partial(rare_failures, episodes=100, share=0.03),
    "Means of 4 and 4 runs, spreads 0.05": partial(run_means, runs=(4, 4), spreads=(0.05, 0.05)),
    "Means of 3 and 5 runs, spreads 0.1 and 0.02": partial(run_means, runs=(3, 5), spreads=(0.1, 0.02)),
    "Means of 3 and 5 runs, spreads 0.02 and 0.1": partial(run_means, runs=(3, 5), spreads=(0.02, 0.1)),
    "Means of 2 and 10 runs, spreads 0.1 and 0.03": partial(run_means, runs=(2, 10), spreads=(0.1, 0.03)),
    "Means of 4 and 8 runs, spreads 0.1 and 0.01": partial(run_means, runs=(4, 8), spreads=(0.1, 0.01)),
    "5 and 5 runs of 50 episodes, spreads 0.03": partial(groups, runs=(5, 5), spreads=(0.03, 0.03)),
    "3 and 5 such runs, spreads 0.15 and 0.02": partial(groups, runs=(3, 5), spreads=(0.15, 0.02)),
    "4 and 4 such runs, near 99%": partial(groups, runs=(4, 4), spreads=(0.01, 0.003), rate=0.99),
    "6 and 6 such runs; 80% of episodes suit a side": partial(groups, runs=(6, 6), spreads=(0.02, 0.02), suited=0.8),
}
SINGLE_SCORES = {
    "20 episodes, spread 0.3": (0.7, lambda rng: beta(rng, 0.7, 1.3, 20)),
    "50 episodes near 0.98, of which 3% score nothing": (
        0.98 * 0.97,
        lambda rng: beta(rng, 0.98, 100, 50) * (rng.uniform(size=50) > 0.03),
    ),
}


def rates(simulate, gain, trials):
    """Return the shares of trials that name a winner, and whose interval holds the true `gain`."""
    rng = np.random.default_rng(0)
    differences = [simulate(rng, gain) for _ in range(trials)]
    named = np.mean([found.is_clear and (not gain or found.value > 0) for found in differences])
    return named, np.mean([found.interval[0] <= gain <= found.interval[1] for found in differences])


def main(trials=4000):
    rows = []
    for name, simulate in SETTINGS.items():
        false_winners, covers_none = rates(simulate, 0.0, trials)
        found, covers_gain = rates(simulate, GAIN, trials)
        rows.append([name, *(f"{share:.1%}" for share in (false_winners, covers_none, covers_gain, found))])
    print(markdown(["Setting", "False winners", "Holds 0", f"Holds {GAIN}", f"Finds {GAIN}"], *rows))

    rows = []
    for name, (mean, draw) in SINGLE_SCORES.items():
        rng = np.random.default_rng(0)
        intervals = [score_interval(draw(rng).tolist()) for _ in range(trials)]
        rows.append([name, f"{np.mean([low <= mean <= high for low, high in intervals]):.1%}"])
    print(markdown(["One model's scores", "The interval holds the mean"], *rows))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
