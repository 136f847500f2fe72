defaults:
  - dinov2

resolution: 196
