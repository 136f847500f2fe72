# pfp: model/flow_target
defaults:
  - flow

steps: 10
times: uniform
precondition: false
draws: 1
