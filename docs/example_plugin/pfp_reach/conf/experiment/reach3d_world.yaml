# @package _global_
# Plans to the ball from the agent's position alone.
defaults:
  - override /task: reach3d
  - override /model: residual_world
  - override /backbone: state

obs_mode: state
n_obs_steps: 1
max_duration: 300ba
planner:
  horizon: 1
