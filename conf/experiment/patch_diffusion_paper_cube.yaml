# @package _global_
# pfp: experiment/patch_diffusion_paper_cube
# Patch Policy's own cube-stacking settings for diffusion, for a GPU. Score not reproduced.
defaults:
  - patch_diffusion_paper
  - override /task: cube

model:
  loss_weights: {position: 0.6, other: 0.2, gripper: 0.2}  # a plain mean over its five numbers
n_obs_steps: 2
n_pred_steps: 3
n_action_steps: 3
dataloader:
  batch_size: 32
epochs: 300
optimizer:
  lr: 1.0e-4
  weight_decay: 0.0
