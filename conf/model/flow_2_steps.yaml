defaults:
  - flow

steps: 2
