# @package _global_
# mt10_flow from two cameras and the hand's own position.
defaults:
  - mt10_flow
  - override /backbone: cnn_linear

task:
  demos: 40
  cameras: [corner2, behindGripper]
  image_size: 96
obs_mode: rgb
model:
  draws: 4
  images: {crop: 92}
dataloader:
  batch_size: 64
max_duration: 8000ba
validation:
  max_windows: 256
