# @package _global_
# pfp: experiment/blockpush_vqbet
# Block pushing from state.
defaults:
  - override /task: blockpush
  - override /model: vqbet
  - override /backbone: state

model:
  width: 64
  layers: 2
  features: blockpush_nearness
n_obs_steps: 1
n_pred_steps: 4
n_action_steps: 2
dataloader:
  batch_size: 256
max_duration: 4000ba
rollout:
  interval: 1dur
