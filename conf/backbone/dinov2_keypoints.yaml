# pfp: backbone/dinov2_keypoints
# A trained read-out turns each camera's patch tokens into places.
defaults:
  - dinov2

name: frozen_keypoints
components: 96
cache_precision: auto
keypoints: 16  # in each camera
width: 64  # of the read-out
