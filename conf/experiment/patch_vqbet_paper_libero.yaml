# @package _global_
# pfp: experiment/patch_vqbet_paper_libero
# Patch Policy's own LIBERO-Goal settings for VQ-BeT, for a GPU. Score not reproduced.
defaults:
  - patch_vqbet_paper
  - override /task: libero
  - override /model: vqbet_paper

goal:
  source: task
  task_by: task
model:
  offset_weight: 100.0
  tokenizer_steps: 6000
  tokenizer_batch_size: 2048
  width: 120
  layers: 6
  heads: 6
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
  interval: 0.1dur
  episodes: 100  # ten of each task
  final_episodes: ${rollout.episodes}  # so that rollout.episodes=0 needs no LIBERO
