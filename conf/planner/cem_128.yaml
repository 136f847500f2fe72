# pfp: planner/cem_128
defaults:
  - cem

samples: 128
elites: 12
iterations: 5
spread: 0.7
