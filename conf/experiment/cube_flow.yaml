# @package _global_
# Cube stacking from state.
defaults:
  - override /task: cube
  - override /model: flow_target
  - override /backbone: state

n_obs_steps: 1
dataloader:
  batch_size: 256
max_duration: 6000ba
rollout:
  interval: 1dur
