# pfp: backbone/pointmlp
name: pointmlp
widths: [16, 32, 64]  # the embedding's, then those of stages that each halve the cloud
neighbours: 8
blocks: 1  # residual, before and after each pooling
bottleneck: 4  # by which a block narrows
size: 64  # of a cloud's features
norm: layer  # none, layer or batch
