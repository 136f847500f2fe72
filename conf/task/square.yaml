defaults:
  - lift

name: square
mishaps: null  # the share of the demonstrations that start from a failed grasp (0). No scored episode does
