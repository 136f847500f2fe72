# @package _global_
# pfp: experiment/pusht_ranker
# A world model of the Push-T benchmark itself, from its human demonstrations, to rank a policy's chunks with.
defaults:
  - override /task: pusht
  - override /model: prejepa_compact
  - override /backbone: dinov2_compact

obs_mode: rgb
n_obs_steps: 1
dataloader:
  batch_size: 128
dataset:
  frameskip: 4
max_duration: 1500ba
optimizer:
  weight_decay: 0.05
validation:
  interval: 0.25dur
rollout:
  episodes: 0
