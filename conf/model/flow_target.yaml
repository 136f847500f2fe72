defaults:
  - flow

prediction: target
schedule: linear
