# pfp: model/prejepa_pusht
# With a decoder, and more weight on the agent's embedding.
defaults:
  - prejepa_compact

repeats: {action: 3, agent_state: 3}
use_decoder: true
decoder: {share: 0.04}
