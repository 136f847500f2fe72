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
unset "${!SLURM_CPU_BIND@}"  # Inherited, if this was submitted from inside another job.

export RANKS_PER_NODE=${SLURM_GPUS_ON_NODE:-1}
MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=${MASTER_PORT:-$((15000 + SLURM_JOB_ID % 15000))}

# One element of an array has the array's id as its SLURM_JOB_ID, and that id means all of them.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}

# Composer's launcher passes on SIGTERM, and must get only one. It goes through scancel, as srun would make it SIGKILL.
stop() {
    signalled=1
    ((stopping++)) || scancel --signal=TERM "$job"
}
warned=0
stopping=0
trap 'warned=1; stop' USR1
trap stop TERM  # From scancel or a preemption. The job must last until the run has saved.

srun --ntasks="$SLURM_JOB_NUM_NODES" \
    bash -c 'exec composer -n "$RANKS_PER_NODE" --world_size $((RANKS_PER_NODE * SLURM_JOB_NUM_NODES)) \
    --node_rank "$SLURM_NODEID" train/train.py "$@"' composer "$@" &
step=$!
while true; do  # A signal cuts the wait short.
    signalled=0
    wait "$step"
    status=$?
    ((signalled)) || break
done
((status == 0 || !warned)) || scontrol requeue "$job"
exit "$status"
