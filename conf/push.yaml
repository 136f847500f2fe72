# pfp: push
# Publishes a bundle on the Hugging Face Hub, with a model card that holds its spec, scores and trials. Run `hf auth login` first.
# With data_path, it publishes a LeRobot dataset, with a card and LeRobot's version tag.
defaults:
  - command
  - _self_

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, or a run's Composer checkpoint
model: {}  # changes that need no retraining, such as model.steps=4
data_path: null  # in place of a model: the folder of a LeRobot dataset
repo: ???  # OWNER/NAME
private: true
replace: false  # commit over a model or a dataset that the repository already holds
