# pfp: command
# Shared by all commands: pfp keeps its own folders and logs, so Hydra writes none.
defaults:
  - _self_
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

plugins: []

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.select:ckpt_dir,ckpt}/.sweeps/${now:%Y%m%d-%H%M%S}
