# pfp: run
# Drives a robot that has LeRobot's interface, at the rate of the policy's data. Ctrl-C stops it.

defaults:
  - command
  - _self_
  - task: null

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, a run's Composer checkpoint or an exported NAME.onnx; or an s3:// or hf:// address
server: null  # in place of both: a `pfp serve`, such as ws://127.0.0.1:8000. Its token is $PFP_TOKEN
model: {}  # changes that need no retraining, such as model.steps=4
device: auto  # cpu, cuda or mps

robot: null  # sim; replay; so101; a type of LeRobot's, such as so101_follower; or MODULE:NAME, a class or function that makes one
robot_args: {}  # its settings, as in robot_args.port=/dev/ttyACM0
teleop: null  # with which you may take over from the policy: so101; a type of LeRobot's, such as so101_leader; or MODULE:NAME
teleop_args: {}  # its settings, as in teleop_args.port=/dev/ttyACM1
names: {}  # where the robot's differ from the dataset's: names.action=[pan.pos,lift.pos], names.observation.images.top=front
task: {}  # for robot=sim: changes to the model's own task
data_path: null  # for robot=replay: the recording that stands in for the robot
dataset:  # how to read it, as in `pfp eval`
  columns: {}
  episodes: null
  exclude_episodes: null
  failures: skip
  corrections:
    share: 0.5
  control_hz: null
  flip_images: null
  mix_by_position: false
first_seed: 100000  # of the episodes, which also seeds the policy's noise

# By command, for what neither the data nor the robot's type says. pfp prints the keys that it needs.
meanings: {}  # meanings.vx=speed; or target, change or choice
still: {}  # what stops a speed, a change or a choice, if that is not 0: still.throttle=1500. last: a choice stays as it is
read_as: {}  # the reading of a target, in the same unit: read_as.elbow_goal=elbow
home: {}  # where a target goes between episodes, and where one without a reading starts: home.pan.pos=0. Else: as connected
same_units: false  # true: a robot that is far from the demonstrations is in their units, and may move to their start
release: home  # anywhere: it does not fall when it is disconnected

episodes: 1
seconds: 60.0  # the longest episode
instruction: null  # for a policy that takes one
dry_run: false  # read and predict, but send nothing
record: null  # a NAME.zarr to which the episodes are added, each marked as a success or not
record_format: zarr  # lerobot: record= is the folder of a LeRobot dataset, which gets them once the robot is released

control_hz: null  # null: the dataset's
paced: true  # false: do not wait between steps, as for scoring a simulated robot
background: null  # compute the next chunk while the last one runs. null: if it is paced, and the model can
chunking: null  # how the two are joined: realtime, blend or switch. null: realtime if the model can, else blend
max_change: null  # of a target in one step, in the actions' units: a number or a [list]. null: twice the most in the data
timeout: null  # seconds that a moving robot may be silent, stale or behind its rate. null: 0.4 with speeds, else 1
guard: true  # refuse inputs far outside the training range, and a dead camera's
