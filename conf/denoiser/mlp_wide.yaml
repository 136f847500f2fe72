defaults:
  - mlp

width: 384
blocks: 4
