# @package _global_
# pfp: experiment/real_pcd
# For some tens of a real arm's demonstrations with a point cloud in metres. Pass data_path and, if you can, the
# layouts and a crop box.
defaults:
  - override /task: real
  - override /model: flow
  - override /backbone: pointnet

obs_mode: pcd
model:
  steps: 10
  schedule: exp
  prediction: null
  times: uniform
  precondition: false
  draws: 1
backbone:
  fovea: 0.0
n_obs_steps: 2
n_pred_steps: 16
n_action_steps: 4
dataset:
  point_sampler: voxel  # so that the camera's resolution and distance do not matter
dataloader:
  batch_size: 64
max_duration: 5000ba
optimizer:
  _target_: torch.optim.AdamW
