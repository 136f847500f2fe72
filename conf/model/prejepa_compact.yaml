# pfp: model/prejepa_compact
# Slow features, trained on rollouts.
defaults:
  - prejepa

imagined_steps: 3
components: 24
predictor: {width: 192, layers: 3, heads: 1, head_size: 16, mlp_size: 384, dropout: 0.1, gated: false}
