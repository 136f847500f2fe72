# pfp: model/flow_2_steps
defaults:
  - flow

schedule: exp
prediction: null
times: uniform
precondition: false
draws: 1
