defaults:
  - dinov2_coarse

components: 32
