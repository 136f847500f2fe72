# @package _global_
# pfp: experiment/lift_flow_so3
# Lift from point clouds, with rotations that flow on SO(3) in ten steps.
defaults:
  - override /task: lift
  - override /model: flow_so3
  - override /backbone: pointnet

backbone:
  fovea: 0.0
n_obs_steps: 2
n_pred_steps: 8
n_action_steps: 4
dataset:
  n_points: 128
dataloader:
  batch_size: 64
max_duration: 6000ba
optimizer:
  _target_: torch.optim.AdamW
