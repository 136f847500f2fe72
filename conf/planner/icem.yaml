# pfp: planner/icem
# CEM whose elites also compete in the next iteration, and whose plan is the best of all (after Pinneri et al., 2020).
defaults:
  - cem

name: icem
samples: 256
elites: 16
iterations: 6
spread: 1.2
