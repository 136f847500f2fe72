# @package _global_
# pfp: experiment/square_flow
# Square from the fused clouds of three cameras.
defaults:
  - override /task: square
  - override /model: flow_early_2_steps
  - override /backbone: plan_view  # a PointNet alone often takes the nut's wrong side for its handle

task:
  demos: 250
  mishaps: 0.5  # without them, it never tries again after a missed grasp
n_obs_steps: 1  # with two, it learns to continue its own motion instead of looking for the handle
n_pred_steps: 24  # far enough to hold the grasp, which teaches the backbone where the handle is
n_action_steps: 4
model:
  draws: 2
  loss: l1  # where the gripper may turn either way, a mean would turn neither
dataset:
  n_points: 256
  train_fraction: 1.0
  rigid_motion:
    translation: 0.02
    rotation: 0.2
    axes: z
dataloader:
  batch_size: 64
max_duration: 16000ba
rollout:
  interval: 1dur
