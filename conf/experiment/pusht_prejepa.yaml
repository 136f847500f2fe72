# @package _global_
# pfp: experiment/pusht_prejepa
# Push-T from DINOv2-small's 36 patch tokens at 84 pixels. It learns from the human demonstrations, noisy replays of
# them, and exploratory episodes.
defaults:
  - override /task: pusht_pose
  - override /model: prejepa_pusht
  - override /backbone: dinov2_compact
  - override /planner: cem_200  # icem's wider search finds this model's errors

task:
  demos: 1200
  replays: 4800
  demo_steps: 51  # so that the last step is a fifth one
  stop_at_goal: true
obs_mode: rgb
n_obs_steps: 1
model:
  latent_noise: 0.1
  predictor:
    dropout: 0.0
  use_decoder: false  # it would take most of the time
dataloader:
  batch_size: 128
dataset:
  frameskip: 5
  window_stride: 5
  compress: false  # the simulator's frames are not JPEG
planner:
  keep_deadline: true
  smoothing: 5
  proprio_weight: 5.0
  proprio_entries: [0, 1]
  batch_size: 1024
max_duration: 18000ba
optimizer:
  _target_: pfp.training.muon.Muon
  weight_decay: 0.05
validation:
  interval: 0.2dur
rollout:
  interval: 1dur
