# @package _global_
# pfp: experiment/pusht_patch_vqbet
# Push-T from the frozen DINOv2 patch tokens of its images alone. As in the paper, the agent's position is withheld.
defaults:
  - override /task: pusht
  - override /model: vqbet
  - override /backbone: dinov2_keypoints

task:  # Patch Policy's frames, and its rule for an episode
  image_size: 224
  horizon: 302
  stop_at_success: false
  legacy_start: false
obs_mode: rgb
proprioception: false
model:
  width: 128
  layers: 2
  offset_weight: 100.0  # the codes alone teach the read-out only rough places
  temperature: 0.4
  train_on_padding: true  # the episode goes on after the goal, where the agent must stay
n_obs_steps: 1
n_pred_steps: 12
n_action_steps: 6
dataset:
  train_fraction: 1.0
  compress: false  # the simulator's frames are not JPEG
dataloader:
  batch_size: 96
max_duration: 16000ba
optimizer:
  _target_: pfp.training.muon.Muon
  lr: 3.0e-3
  weight_decay: 0.05
rollout:
  interval: 1dur
  metric: final_coverage
