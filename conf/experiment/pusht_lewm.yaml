# @package _global_
# pfp: experiment/pusht_lewm
# pusht_prejepa's data and goals from the images alone, through a small encoder that is learnt with the predictor.
defaults:
  - override /task: pusht_pose
  - override /model: lewm
  - override /backbone: cnn_linear
  - override /planner: icem

task:
  demos: 1200
  replays: 4800
  demo_steps: 51
  stop_at_goal: true
obs_mode: rgb
proprioception: false
n_obs_steps: 1
model:
  images:
    size: 64
    crop: 1.0  # a shifted crop would hide where things are
dataloader:
  batch_size: 64
dataset:
  frameskip: 5
  compress: false  # the simulator's frames are not JPEG
planner:
  keep_deadline: true
  smoothing: 5
  batch_size: 1024
max_duration: 14000ba
optimizer:
  _target_: pfp.training.muon.Muon
  weight_decay: 0.01
validation:
  interval: 0.2dur
rollout:
  interval: 1dur
