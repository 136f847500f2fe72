defaults:
  - dinov2

resolution: 84
