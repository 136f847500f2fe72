# pfp: export
# Writes a policy as one ONNX file, if onnxruntime then gives the same actions as PyTorch.

defaults:
  - command
  - _self_

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, or a run's Composer checkpoint; or an s3:// or hf:// address
model: {}  # changes that need no retraining, such as model.steps=4
out: ???  # a new NAME.onnx, or a new folder
format: onnx  # or lerobot: a folder for the --policy.path of LeRobot's commands
tolerance: 1.0e-4  # in normalised action units
clamp: null  # actions stay near their recorded range. true: inside it. false: free
guard: true  # the bare graph fails on inputs far outside the training range. `pfp run` has a guard= of its own
instructions: []  # a sentence, or a ["list"], that the robot may be told beside those of training
