# pfp: denoiser/mlp_deep
defaults:
  - mlp

blocks: 4
