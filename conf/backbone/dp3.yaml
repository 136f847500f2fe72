# pfp: backbone/dp3
# 3D Diffusion Policy's encoder (Ze et al., 2024), with an MLP for the vectors.
name: dp3
widths: [64, 128, 256]  # of the per-point MLP
size: 64  # of a cloud's features
state_size: 64  # of the vectors' features. null: they pass as they are
