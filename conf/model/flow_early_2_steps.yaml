defaults:
  - flow_target_2_steps

times: early
