# @package _global_
# Block pushing from state.
defaults:
  - override /task: blockpush
  - override /model: vqbet_narrow
  - override /backbone: state

model:
  features: blockpush_nearness
n_obs_steps: 1
n_pred_steps: 4
n_action_steps: 2
dataloader:
  batch_size: 256
max_duration: 4000ba
rollout:
  interval: 1dur
