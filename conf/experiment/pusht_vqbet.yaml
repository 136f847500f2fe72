# @package _global_
# pfp: experiment/pusht_vqbet
# Push-T from state, with mirroring, and with the last pixels to the goal and to the block magnified. By VQ-BeT,
# whose codes are finer for a short chunk.
defaults:
  - override /task: pusht
  - override /model: vqbet_cool
  - override /backbone: state

task:
  mirror: true
model:
  relative: true
  features: pusht_gaps
n_obs_steps: 2
n_pred_steps: 8
n_action_steps: 4
dataset:
  train_fraction: 1.0
dataloader:
  batch_size: 256
max_duration: 9000ba
optimizer:
  lr: 1.5e-3
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 300
rollout:
  interval: 1dur
  episodes: 16
