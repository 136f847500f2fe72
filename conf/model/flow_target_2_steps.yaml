# pfp: model/flow_target_2_steps
defaults:
  - flow

times: logit_normal
precondition: false
draws: 1
