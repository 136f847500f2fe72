defaults:
  - cnn@image_backbone

name: tactile
key: tactile  # the observed array, of shape (rows, columns) or (rows, columns, axes)
size: 32  # of its features
