# pfp: backbone/pointnet_paper
defaults:
  - pointnet

widths: [64, 128, 1024]
head: [512, 256]
norm: batch
fovea: 0.0
