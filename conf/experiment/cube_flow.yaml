# @package _global_
# pfp: experiment/cube_flow
# Cube stacking from state.
defaults:
  - override /task: cube
  - override /model: flow_target
  - override /backbone: state

n_obs_steps: 1
n_pred_steps: 8
n_action_steps: 4
dataloader:
  batch_size: 256
max_duration: 6000ba
optimizer:
  _target_: torch.optim.AdamW
rollout:
  interval: 1dur
