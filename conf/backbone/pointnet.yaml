# pfp: backbone/pointnet
name: pointnet
widths: [32, 64]  # of the MLP on each point
head: [128, 64]  # of the MLP after pooling
norm: none  # none, layer or batch
octaves: 0  # of sines and cosines of each coordinate, for fine detail
fovea: 0.3  # the radius around the agent that is magnified, in units of the cloud's spread. 0: none
