# @package _global_
# Patch Policy's own block-pushing settings for VQ-BeT, for a GPU. Score not reproduced.
defaults:
  - patch_vqbet_paper
  - override /task: blockpush
  - override /model: vqbet_paper_blockpush

n_obs_steps: 3
n_pred_steps: 1
n_action_steps: 1
dataloader:
  batch_size: 32
epochs: 150
optimizer:
  lr: 1.0e-4
  weight_decay: 0.0
