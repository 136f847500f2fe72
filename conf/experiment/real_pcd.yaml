# @package _global_
# For some tens of a real arm's demonstrations with a point cloud in metres. Pass data_path and, if you can, the
# layouts and a crop box.
defaults:
  - override /task: real

obs_mode: pcd
n_pred_steps: 16
dataset:
  point_sampler: voxel  # so that the camera's resolution and distance do not matter
  n_points: 256
max_duration: 5000ba
