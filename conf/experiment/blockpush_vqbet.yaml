# @package _global_
# Block pushing from state.
defaults:
  - override /task: blockpush
  - override /model: vqbet_narrow
  - override /backbone: state

n_pred_steps: 6
n_action_steps: 3
dataloader:
  batch_size: 256
max_duration: 7000ba
rollout:
  interval: 1dur
