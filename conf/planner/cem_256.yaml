defaults:
  - cem_200

samples: 256
