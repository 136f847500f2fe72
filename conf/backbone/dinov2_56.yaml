defaults:
  - dinov2

resolution: 56
components: 32
