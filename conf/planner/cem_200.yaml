# pfp: planner/cem_200
defaults:
  - cem

samples: 200
elites: 16
iterations: 6
spread: 0.7
