# pfp: push
# Publishes a bundle on the Hugging Face Hub, with a model card that holds its spec, scores and trials. Run `hf auth login` first.
defaults:
  - command
  - _self_

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, or a run's Composer checkpoint
model: {}  # changes that need no retraining, such as model.steps=4
repo: ???  # OWNER/NAME
private: true
replace: false  # commit over a model that the repository already holds
