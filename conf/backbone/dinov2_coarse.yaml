# pfp: backbone/dinov2_coarse
defaults:
  - dinov2

resolution: 84
