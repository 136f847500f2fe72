# pfp: backbone/cnn_linear
defaults:
  - cnn

pooling: linear
size: 128
