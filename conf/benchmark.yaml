# pfp: benchmark
# Trains and scores one policy for each task of a suite, and writes one table beside the published figures.
# The same command continues after a stop or a kill.

defaults:
  - command
  - _self_
  - suite: metaworld_clouds

out: ???  # the folder for the runs, their logs, and table.md
train: []  # the keys of `pfp train` that make your method, each in quotes, as in 'train=["model=diffusion","+experiment=mine"]'
tasks: null  # a [list] of the suite's, or tuning, for those that a recipe may be tuned on. null: all
seeds: [0]  # of the training
jobs: 1  # runs at a time
