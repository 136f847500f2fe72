# @package _global_
# Square from the fused clouds of three cameras.
defaults:
  - override /task: square
  - override /model: flow_target
  - override /backbone: pointnet_fine

task:
  demos: 150
n_obs_steps: 1  # with two, it learns to continue its own motion instead of looking for the handle
n_pred_steps: 24  # far enough to hold the grasp, which teaches the backbone where the handle is
model:
  draws: 2
dataset:
  rigid_motion:
    translation: 0.02
    rotation: 0.2
    axes: z
max_duration: 20000ba
rollout:
  interval: 1dur
