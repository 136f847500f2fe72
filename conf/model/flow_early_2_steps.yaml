# pfp: model/flow_early_2_steps
defaults:
  - flow

times: early
precondition: false
draws: 1
