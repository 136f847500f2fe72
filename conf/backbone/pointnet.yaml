name: pointnet
widths: [32, 64]  # of the MLP on each point
head: [128, 64]  # of the MLP after pooling
norm: none  # none, layer or batch
