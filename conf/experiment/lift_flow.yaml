# @package _global_
# pfp: experiment/lift_flow
# Lift from point clouds, which is so easy that this learns it sooner than the general recipe. The speed benchmarks use it.
defaults:
  - override /task: lift
  - override /model: flow_2_steps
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
epochs: 60
optimizer:
  _target_: torch.optim.AdamW
