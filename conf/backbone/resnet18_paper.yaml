# pfp: backbone/resnet18_paper
# Diffusion Policy's.
defaults:
  - resnet18

pixel_scaling: min_max
relu: true
