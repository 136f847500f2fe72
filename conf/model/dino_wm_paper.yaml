# pfp: model/dino_wm_paper
# The paper's predictor and decoder.
defaults:
  - dino_wm

standardize: false
predictor: {width: null, layers: 6, heads: 16, head_size: 64, mlp_size: 2048, dropout: 0.1, block: vit}
decoder: {width: 384, blocks: 4, tapered: false}
rates: {decoder: 3.0e-4}
decayed: dynamics
