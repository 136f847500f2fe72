# pfp: model/flow_paper
defaults:
  - flow

steps: 50
schedule: exp
prediction: velocity
times: uniform
precondition: false
draws: 1
relative: false
scaling: centre
