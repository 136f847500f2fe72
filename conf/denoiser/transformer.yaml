# pfp: denoiser/transformer
name: transformer
width: 64
layers: 3
heads: 4
dropout: 0.0
causal: false  # an action attends to no later one
outline_past: 16  # in a longer chunk, each step is also told the condition by an MLP. null: never
init: torch  # torch's own first weights in the layers and the head; or normal: a standard deviation of 0.02
