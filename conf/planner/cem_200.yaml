defaults:
  - cem

samples: 200
elites: 16
iterations: 6
spread: 0.7
