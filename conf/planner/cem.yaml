# pfp: planner/cem
name: cem
samples: 64
elites: 8
iterations: 4
spread: 1.0  # of the first samples, in units of the training actions' own
