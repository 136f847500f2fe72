# pfp: model/lewm_paper
defaults:
  - lewm

latent_size: 192
projector_size: 2048
imagined_steps: 1
predictor: {width: 192, layers: 6, heads: 16, head_size: 64, mlp_size: 2048, action_width: 192, dropout: 0.1}
directions: 1024
use_decoder: false
