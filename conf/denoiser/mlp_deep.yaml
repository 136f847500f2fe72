defaults:
  - mlp

blocks: 4
