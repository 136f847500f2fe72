# pfp: denoiser/transformer_paper
defaults:
  - transformer

width: 256
layers: 8
dropout: 0.01
causal: true
outline_past: null
init: normal
