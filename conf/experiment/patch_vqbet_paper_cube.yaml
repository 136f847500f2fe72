# @package _global_
# pfp: experiment/patch_vqbet_paper_cube
# Patch Policy's own cube-stacking settings for VQ-BeT, for a GPU. Score not reproduced.
defaults:
  - patch_vqbet_paper
  - override /task: cube

n_obs_steps: 5
n_pred_steps: 5
n_action_steps: 5
dataloader:
  batch_size: 128
epochs: 200
optimizer:
  lr: 5.5e-5
  weight_decay: 2.0e-4
rollout:
  interval: 0.1dur
