# pfp: planner/icem
defaults:
  - cem

name: icem
samples: 256
elites: 16
iterations: 6
spread: 1.2
