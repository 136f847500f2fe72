# pfp: denoiser/unet_paper
defaults:
  - unet

widths: [256, 512, 1024]
time_size: 256
outline_past: null
