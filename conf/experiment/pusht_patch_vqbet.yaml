# @package _global_
# pfp: experiment/pusht_patch_vqbet
# Push-T from the frozen DINOv2 patch tokens of its images alone. As in the paper, the agent's position is withheld.
defaults:
  - override /task: pusht
  - override /model: vqbet
  - override /backbone: dinov2_compact

obs_mode: rgb
proprioception: false
model:
  width: 64
  layers: 2
  temperature: 0.4
n_obs_steps: 1
n_pred_steps: 12
n_action_steps: 6
dataset:
  train_fraction: 1.0
dataloader:
  batch_size: 64
max_duration: 12000ba
optimizer:
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 300
rollout:
  interval: 1dur
