defaults:
  - vqbet

width: 64
layers: 2
