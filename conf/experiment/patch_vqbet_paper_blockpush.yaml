# @package _global_
# pfp: experiment/patch_vqbet_paper_blockpush
# Patch Policy's own block-pushing settings for VQ-BeT, for a GPU. Score not reproduced.
defaults:
  - patch_vqbet_paper
  - override /task: blockpush
  - override /model: vqbet_paper

model:
  offset_weight: 100.0
  tokenizer_steps: 6000
n_obs_steps: 3
n_pred_steps: 1
n_action_steps: 1
dataloader:
  batch_size: 32
epochs: 150
optimizer:
  lr: 1.0e-4
  weight_decay: 0.0
rollout:
  interval: 0.1dur
