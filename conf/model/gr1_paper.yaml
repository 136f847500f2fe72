# pfp: model/gr1_paper
defaults:
  - gr1

future_frames: 2
width: 768
layers: 12
heads: 12
resampler: {latents: 9, layers: 3, heads: 4, head_size: 128, latent_std: 1.0}
decoder: {patch: 32, width: 768, layers: 3, heads: 16}
image_weight: 1.0
motion_share: 0.0
relative: false
scaling: min_max
loss_weights: {position: 0.43, rotation: 0.43, gripper: 0.14, other: 1.0}  # a plain mean over seven numbers
