defaults:
  - cem

samples: 96
iterations: 8
