# pfp: model/dino_wm_compact
# What the recipes use: slow features, trained on rollouts.
defaults:
  - dino_wm

imagined_steps: 4
components: 12
repeats: {action: 2, agent_state: 3}
predictor: {width: 128, layers: 3, heads: 1, head_size: 16, mlp_size: 256}
decoder: {share: 0.04}
