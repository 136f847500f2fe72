# @package _global_
# pfp: experiment/patch_diffusion_paper_libero
# Patch Policy's own LIBERO-Goal settings for diffusion, for a GPU. Score not reproduced.
defaults:
  - patch_diffusion_paper
  - override /task: libero

goal:
  source: task
  task_by: task
model:
  loss_weights: {position: 0.43, rotation: 0.43, gripper: 0.14}  # a plain mean over seven numbers
n_obs_steps: 2
n_pred_steps: 3
n_action_steps: 3
dataloader:
  batch_size: 256
epochs: 200
optimizer:
  lr: 5.0e-5
  weight_decay: 2.0e-4
rollout:
  max_steps: 300
  interval: 0.1dur
  episodes: 100  # ten of each task
  final_episodes: ${rollout.episodes}  # so that rollout.episodes=0 needs no LIBERO
