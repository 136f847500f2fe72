# pfp: planner/random
name: random  # the baseline: one random sample, whatever it costs
spread: 1.0  # its std, in units of the training actions' own
