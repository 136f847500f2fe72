defaults:
  - pointnet

widths: [64, 128, 1024]
head: [512, 256]
norm: batch
