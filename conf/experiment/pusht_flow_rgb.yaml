# @package _global_
# Push-T from its 96-pixel images and the agent's position.
defaults:
  - pusht_flow_corners
  - override /model: flow_target
  - override /backbone: cnn_linear

obs_mode: rgb
model:
  features: null
  draws: 2
  images:
    crop: 1.0  # the camera never moves, and a pixel is worth more than the variety
    top_down_view: [0, 0, 512, 512]
dataloader:
  batch_size: 64
max_duration: 15000ba
