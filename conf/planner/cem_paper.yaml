# pfp: planner/cem_paper
defaults:
  - cem

samples: 300
elites: 30
iterations: 30
