# pfp: hydra/launcher/slurm
# pfp train -m hydra/launcher=slurm hydra.launcher.partition=NAME run_name=NAME [key=value ...]
# Needs the `slurm` extra. Each task is one rank, so give a node as many tasks as GPUs.
defaults:
  - submitit_slurm

name: pfp
nodes: 1
tasks_per_node: 1
gpus_per_node: ${.tasks_per_node}
cpus_per_task: 8
timeout_min: 1440
signal_delay_s: 180  # between the warning and the time limit: long enough to save
max_num_timeout: 20  # requeues after a time limit; those after a preemption are not counted
