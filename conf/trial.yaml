# pfp: trial
# Compares policies on a robot, blind: each plays every start, in a random order. The same command continues a trial.

defaults:
  - run
  - _self_

run_names: ???  # two or more, as in 'run_names=[a,b]'
out_name: null  # the trial's folder in ckpt_dir. null: trial-a-vs-b
starts: 60  # the most that are played. It may be raised later
stop_early: true  # as soon as one policy is shown to beat all others
seed: null  # of the order. null: a new one, so that an earlier trial's order tells nothing

# `pfp run --help` explains the other keys: robot, robot_args, seconds, instruction and the rest of a robot's, and
# ckpt_dir, remote_dir, which, model and device, which apply to every policy.
