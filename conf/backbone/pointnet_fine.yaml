defaults:
  - pointnet

widths: [64, 128]
head: [128, 128]
octaves: 5
