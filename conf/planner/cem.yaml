# pfp: planner/cem
# The cross-entropy method: sample action sequences, fit a Gaussian to the elites, and repeat.
name: cem
samples: 64  # the population
elites: 8  # the cheapest, which the Gaussian is fitted to
iterations: 4
spread: 1.0  # the initial std, in units of the training actions' own
