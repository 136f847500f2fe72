#!/usr/bin/env bash
# One run on several nodes, from the checkout's root with its environment active:
#   sbatch train/slurm/nodes.sbatch run_name=NAME [key=value ...]
#SBATCH --job-name=pfp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

export RANKS_PER_NODE=${SLURM_GPUS_ON_NODE:-1}
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-$((15000 + SLURM_JOB_ID % 15000))}

# Composer's launcher passes on only SIGTERM. It goes through scancel, since srun would turn it into SIGKILL.
warned=0
trap 'warned=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun bash -c 'exec composer -n "$RANKS_PER_NODE" --world_size $((RANKS_PER_NODE * SLURM_JOB_NUM_NODES)) \
    --node_rank "$SLURM_NODEID" train/train.py "$@"' composer "$@" &
step=$!
wait "$step"
status=$?
if ((warned)); then  # The signal cut that wait short.
    wait "$step"
    status=$?
    ((status == 0)) || scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
