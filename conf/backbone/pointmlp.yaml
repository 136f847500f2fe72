# pfp: backbone/pointmlp
# PointMLP (Ma et al., 2022).
name: pointmlp
widths: [16, 32, 64]  # the embedding's, then those of stages that each halve the cloud
neighbours: 8  # k, of the k-NN grouping
blocks: 1  # residual, before and after each pooling
bottleneck: 4  # the factor by which a block narrows
size: 64  # of a cloud's features
norm: layer  # none, layer or batch
