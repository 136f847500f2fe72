# pfp: task/square
defaults:
  - lift

name: square
mishaps: null  # the chance that a demonstration starts from a failed grasp (0). No scored episode does
