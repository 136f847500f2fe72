defaults:
  - lift

name: square
