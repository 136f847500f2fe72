# pfp: backbone/pointnet
# A per-point MLP, max pooling, and an MLP. Each point also gets its offset from the agent, or without model.relative
# from the clouds' centre.
name: pointnet
widths: [32, 64]  # of the per-point MLP
head: [128, 64]  # of the MLP after pooling
norm: none  # none, layer or batch
octaves: 0  # of Fourier features of each coordinate, for details far smaller than the scene
fovea: 0.3  # the radius within which that offset is magnified, in units of the cloud's std. 0: none
