# @package _global_
# pfp: experiment/real_pcd
# The general recipe, for a real arm's point clouds in metres. Pass data_path and, if you can, the layouts and a crop box.
defaults:
  - override /task: real

obs_mode: pcd
dataset:
  point_sampler: voxel  # so that the camera's resolution and distance do not matter
