# @package _global_
# pfp: experiment/lift_patch_diffusion
# Stock Lift from the frozen DINOv2 patch tokens of two cameras, without the robot's state.
defaults:
  - override /task: robomimic
  - override /model: diffusion_4_steps
  - override /backbone: dinov2_compact

task:
  env_name: Lift
  horizon: 100  # the expert needs about 45 steps
obs_mode: rgb
proprioception: false
n_obs_steps: 1
n_pred_steps: 12
n_action_steps: 6
model:
  draws: 4
dataloader:
  batch_size: 64
max_duration: 3000ba
optimizer:
  lr: 1.5e-3
  weight_decay: 0.01
rollout:
  interval: 1dur
