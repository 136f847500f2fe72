defaults:
  - transformer_paper

dropout: 0.1
