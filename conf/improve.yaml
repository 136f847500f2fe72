# pfp: improve
# Improves a trained policy in rounds of playing and learning. The same command continues after a kill, or adds rounds.

defaults:
  - run
  - _self_

run_name: ???  # the run to start from, which is left as it is
out_name: ???  # the folder in ckpt_dir for the rounds. Other commands take it as their run_name
method: corrections  # by you, with robot= and teleop=, or else by a scripted expert. reward: from success alone
rounds: 3
episodes: null  # that are played in each round. null: 20 with corrections, and 200 with reward
first_seed: 25000  # of those episodes
train: []  # keys of `pfp train` to change from the source's, each in quotes: 'train=["max_duration=1000ba"]'

takeover:  # when the scripted expert takes over, in its second attempt at an episode that the policy failed
  episodes: null  # the most that it corrects in a round. Other failures are left out. null: all
  times: 4  # the most in one episode
  tolerance: 0.7  # the policy strays if its moves are further from the expert's than this share of the expert's pace
  patience: null  # steps over which the moves are averaged. null: two chunks' worth
  steps: null  # that the expert then acts for. null: two chunks' worth

residual:  # what method=reward learns: an offset for each chunk of the frozen policy
  scale: 0.5  # the largest, in normalised actions
  noise: 0.3  # that is added while it explores, as a share of that
  updates: 8  # for each episode

# `pfp run --help` explains the keys of a robot: robot, robot_args, teleop, teleop_args, seconds, instruction and the rest.
