# pfp: model/uwm_paper
defaults:
  - uwm

future_frames: 2
frame_size: 224
vae: {source: stabilityai/sdxl-vae, bound: 3.0}
patch: 4
shortcuts: false
network: paper
width: 768
layers: 12
heads: 12
registers: 24  # for robomimic and LIBERO. On DROID it has 8
prediction: epsilon
steps: 10
frame_steps: 10
spacing: leading
uses: {policy: 0.0, forward: 0.0, inverse: 0.0, video: 0.0}
image_weight: 1.0
motion_share: 0.0
scaling: min_max
loss_weights: {position: 0.43, rotation: 0.43, gripper: 0.14, other: 1.0}  # a plain mean over seven numbers
