# pfp: model/flow_linear
defaults:
  - flow

steps: 10
prediction: null
times: uniform
precondition: false
draws: 1
