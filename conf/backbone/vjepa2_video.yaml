# pfp: backbone/vjepa2_video
# A video encoder. It encodes a clip that ends at each frame, and keeps that frame's tokens.
defaults:
  - dinov2

source: facebook/vjepa2-vitl-fpc64-256
resolution: 256
cache: false
clip: 4  # the clip's length, in frames
