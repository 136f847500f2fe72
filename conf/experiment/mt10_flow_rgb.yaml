# @package _global_
# pfp: experiment/mt10_flow_rgb
# One policy for Meta-World's MT10 from two cameras and the hand's own position, which is told its task in a sentence.
defaults:
  - override /task: metaworld
  - override /model: flow_target
  - override /backbone: cnn_linear
  - override /denoiser: mlp

task:
  demos: 40
  cameras: [corner2, behindGripper]
  image_size: 96
obs_mode: rgb
model:
  draws: 4
  images: {crop: 92}
language:
  encoder: sentence-transformers/all-MiniLM-L6-v2
denoiser:
  width: 384
  blocks: 4
n_obs_steps: 1
n_pred_steps: 8
n_action_steps: 4
dataloader:
  batch_size: 64
max_duration: 8000ba
validation:
  max_windows: 256
rollout:
  interval: 1dur
  final_episodes: 200
