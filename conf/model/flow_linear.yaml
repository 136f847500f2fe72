defaults:
  - flow

schedule: linear
