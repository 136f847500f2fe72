# pfp: task/square
defaults:
  - lift

name: square
mishaps: null  # the fraction of recovery demonstrations, which start from a failed grasp (0). No scored episode does
