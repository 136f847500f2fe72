# pfp: planner/cem_wide
defaults:
  - cem

samples: 96
iterations: 8
