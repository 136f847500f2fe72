# pfp: planner/cem_256
defaults:
  - cem

samples: 256
elites: 16
iterations: 6
spread: 0.7
