defaults:
  - dinov2

resolution: 56
