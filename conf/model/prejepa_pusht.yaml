defaults:
  - prejepa

repeats: {agent_state: 6}
