defaults:
  - vit

width: 192
layers: 12
heads: 3
