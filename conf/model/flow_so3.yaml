# pfp: model/flow_so3
defaults:
  - flow

steps: 10
schedule: exp
prediction: null
times: uniform
precondition: false
draws: 1
rotations: so3
noise: near_current
