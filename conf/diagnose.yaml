# pfp: diagnose
# Says why a policy may fail, the likeliest cause first, and which demonstrations look harmful. It writes report.html.

defaults:
  - command
  - _self_

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder
model: {}  # changes that need no retraining, such as model.steps=4
device: auto  # cpu, cuda or mps
out: null  # an empty folder. null: a new one under diagnosis/ in the run's folder, or in ckpt_dir for a remote run

data_path: null  # where the run's data is now. null: where it was
dataset_number: 1  # which of a run's several datasets to look at
robot_episodes: null  # what `pfp run record=` wrote. Its last ten are set beside the demonstrations
rollouts: 10  # episodes to play, if the task has a simulator
replays: 10  # demonstrations to replay in it
