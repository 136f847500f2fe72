# pfp: report
# Tabulates finished runs. Those that differ only in their seed share a row: a mean and a standard deviation.

defaults:
  - command
  - _self_

runs: ???  # a run folder, a pattern such as 'ckpt/lift-*', or a [list] of those. Trials among them get a table of their own
metric: null  # success_rate, score, another that the rollouts log, or a joint's name for its validation error. null: the one that chose each run's best/
out: null  # a new NAME.md, NAME.csv or NAME.tex; or a new folder, for all three
