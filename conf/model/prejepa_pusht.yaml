defaults:
  - prejepa

imagined_steps: 3
components: 128
repeats: {action: 3, agent_state: 3}
predictor: {width: 256, layers: 4, heads: 1, head_size: 16, mlp_size: 512, gated: false}
use_decoder: true
decoder: {share: 0.04}
