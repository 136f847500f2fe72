defaults:
  - flow_target

steps: 2
times: logit_normal
