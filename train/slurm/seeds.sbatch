#!/usr/bin/env bash
# One run a seed, called NAME-seed0, NAME-seed1 and so on, from the checkout's root with its environment active:
#   sbatch train/slurm/seeds.sbatch NAME [key=value ...]
#SBATCH --job-name=pfp
#SBATCH --array=0-2
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

name=${1:?The first argument is the name of the runs}
shift

# Composer's launcher passes on only SIGTERM.
warned=0
trap 'warned=1; kill -TERM "$launcher"' USR1

composer train/train.py "run_name=$name-seed$SLURM_ARRAY_TASK_ID" "seed=$SLURM_ARRAY_TASK_ID" "$@" &
launcher=$!
wait "$launcher"
status=$?
if ((warned)); then  # The signal cut that wait short.
    wait "$launcher"
    status=$?
    ((status == 0)) || scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
