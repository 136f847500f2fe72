# pfp: import
# Turns a checkpoint of another project into a bundle that gives the same actions. No code from the file is run.
defaults:
  - command
  - _self_

source: ???  # pointflowmatch or diffusion_policy
path: ???  # PointFlowMatch: a .pt file with its config.yaml beside it. Diffusion Policy: a .ckpt file
out: ???  # a new folder
