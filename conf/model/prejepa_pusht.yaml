# pfp: model/prejepa_pusht
defaults:
  - prejepa_compact

repeats: {action: 3, agent_state: 3}
use_decoder: true
decoder: {share: 0.04}
