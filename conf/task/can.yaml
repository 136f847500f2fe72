# pfp: task/can
defaults:
  - lift

name: can
