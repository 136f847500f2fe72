# pfp: backbone/pointnet_fine
defaults:
  - pointnet

widths: [64, 128]
head: [128, 128]
octaves: 5
fovea: 0.0
