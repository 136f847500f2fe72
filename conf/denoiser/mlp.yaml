# pfp: denoiser/mlp
# A residual MLP over the whole chunk. It learns fastest on a CPU.
name: mlp
width: 256
blocks: 3
time_size: 32  # of the timestep's embedding
