# pfp: backbone/vjepa2_video
defaults:
  - dinov2

source: facebook/vjepa2-vitl-fpc64-256
resolution: 256
cache: false
clip: 4  # frames that it reads for each, of which that one is the last
