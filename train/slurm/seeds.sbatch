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
unset "${!SLURM_CPU_BIND@}"  # Inherited, if this was submitted from inside another job.

name=${1:?The first argument is the name of the runs}
shift

# One element of an array has the array's id as its SLURM_JOB_ID, and that id means all of them.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}

# The ranks save on SIGTERM, however many they get. A second one would end Composer's launcher, and them with it.
stop() {
    signalled=1
    pkill -TERM -P "$launcher" -f train/train.py || kill -TERM "$launcher"
}
warned=0
trap 'warned=1; stop' USR1
trap stop TERM  # From scancel or a preemption. The job must last until the run has saved.

composer train/train.py "run_name=$name-seed$SLURM_ARRAY_TASK_ID" "seed=$SLURM_ARRAY_TASK_ID" "$@" &
launcher=$!
while true; do  # A signal cuts the wait short.
    signalled=0
    wait "$launcher"
    status=$?
    ((signalled)) || break
done
((status == 0 || !warned)) || scontrol requeue "$job"
exit "$status"
