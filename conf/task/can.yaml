defaults:
  - lift

name: can
