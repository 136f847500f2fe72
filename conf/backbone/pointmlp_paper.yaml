# pfp: backbone/pointmlp_paper
defaults:
  - pointmlp

widths: [64, 128, 256, 512, 1024]
neighbours: 24
blocks: 2
bottleneck: 1
size: 256
norm: batch
