defaults:
  - cnn

pooling: linear
size: 128
