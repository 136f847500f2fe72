# @package _global_
# pfp: experiment/aloha_act
# ACT on ALOHA from the top camera and 50 scripted demonstrations. task.scene=insertion gives the other task.
defaults:
  - override /task: aloha
  - override /model: act
  - override /backbone: cnn_linear  # cnn's keypoints overlook a cube of four pixels

obs_mode: rgb
n_obs_steps: 1
n_pred_steps: 25  # two seconds, as in the paper
n_action_steps: 25
dataset:
  subs_factor: 4
model:
  images: {crop: 0.95}  # the random shifts stand in for cubes at more places
  state_noise: 0.3  # or the joints give the cube's place away after a few steps
dataloader:
  batch_size: 32
max_duration: 4000ba
optimizer:
  lr: 1.5e-3
validation:
  max_windows: 256
rollout:
  interval: 1dur
