# pfp: backbone/dinov2_compact
defaults:
  - dinov2

resolution: 84
components: 32
