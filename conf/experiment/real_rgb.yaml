# @package _global_
# pfp: experiment/real_rgb
# For 50 to 500 of a real robot's demonstrations from cameras of about 640x480, as LeRobot records them. Pass data_path.
defaults:
  - override /task: real
  - override /model: flow_target
  - override /backbone: resnet18_imagenet_short

obs_mode: rgb
n_obs_steps: 1  # a second frame doubles the cost, and tempts a policy to carry on its last motion without looking
n_pred_steps: 16
n_action_steps: 8
model:
  draws: 16  # the cameras' networks are nearly all of the cost
  images: {size: 120, crop: 0.95, brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0.03}
dataloader:
  batch_size: 16
optimizer:
  lr: 1.0e-3
max_duration: 20000ba
validation:
  max_windows: 256
