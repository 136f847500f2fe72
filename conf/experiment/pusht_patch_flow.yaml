# @package _global_
# pfp: experiment/pusht_patch_flow
# pusht_patch_vqbet's inputs and episodes, with a flow head.
defaults:
  - override /task: pusht
  - override /model: flow
  - override /backbone: dinov2_keypoints
  - override /denoiser: mlp

task:  # Patch Policy's frames, and its rule for an episode
  image_size: 224
  horizon: 302
  stop_at_success: false
  legacy_start: false
obs_mode: rgb
proprioception: false
model:
  times: logit_normal
  precondition: false
  draws: 2
  train_on_padding: true  # the episode goes on after the goal, where the agent must stay
n_obs_steps: 1
n_pred_steps: 16
n_action_steps: 6
dataset:
  train_fraction: 1.0
  compress: false  # the simulator's frames are not JPEG
dataloader:
  batch_size: 96
max_duration: 8000ba
optimizer:
  _target_: pfp.training.muon.Muon
  lr: 3.0e-3
  weight_decay: 0.05
rollout:
  interval: 1dur
  metric: final_coverage
