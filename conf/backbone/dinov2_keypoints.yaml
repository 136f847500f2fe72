# pfp: backbone/dinov2_keypoints
# A trained read-out turns each camera's patch tokens into keypoints. One small network says of every patch how likely it
# is to hold each keypoint, and where in it. So what it learns holds in all places, and keypoints are finer than a patch.
# dropout and noise keep the keypoints from telling the demonstrations apart.
defaults:
  - dinov2

name: frozen_keypoints
resolution: 168
components: 96
cache_precision: auto
keypoints: 8  # in each camera
width: 64  # of the read-out
dropout: 0.1  # of the components, in training
noise: 0.006  # on the keypoints in training, as a share of the image's side
