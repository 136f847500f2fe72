# pfp: denoiser/transformer
# Diffusion Policy's transformer decoder: a token for each action cross-attends to the timestep and the frames' tokens.
name: transformer
width: 64
layers: 3
heads: 4
dropout: 0.0
causal: false  # a causal mask among the actions
outline_past: 16  # above this horizon, a skip connection (an MLP) also passes the condition to each step. null: never
init: torch  # torch's default initialisation of the layers and the head; or normal: the paper's, with a std of 0.02
