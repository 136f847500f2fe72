# @package _global_
# Patch Policy's own LIBERO-Goal settings for VQ-BeT, for a GPU. Score not reproduced.
defaults:
  - patch_vqbet_paper
  - override /task: libero
  - override /model: vqbet_paper_libero

goal:
  source: task
  task_by: task
n_obs_steps: 10
n_pred_steps: 1
n_action_steps: 1
dataloader:
  batch_size: 32
epochs: 50
optimizer:
  lr: 5.5e-5
  weight_decay: 2.0e-4
rollout:
  max_steps: 300
