# pfp: compare
# Tells whether B is better than A, from evaluations on the same episodes, played or recorded, or from a trial on a robot.

defaults:
  - command
  - _self_

a: null  # a run folder or a folder that `pfp eval` wrote. Several training seeds: a pattern, or a [list]
b: null
trial: null  # in place of both: the folder of a `pfp trial`
metric: null  # success_rate or score: the one that the verdict rests on. null: success_rate if that is the task's, else score.
  # On recorded data: a joint or another part of the action. null: all parts
out: null  # a new NAME.html. null: one in a new folder under ckpt/compare/
videos: 2  # how many of the episodes that flipped are shown. They are played again if they were not saved as video
