# pfp: model/act_paper
defaults:
  - act

width: 512
heads: 8
mlp_size: 3200
encoder_layers: 4
style_layers: 4
dropout: 0.1
