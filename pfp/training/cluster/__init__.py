"""Ranks, SLURM jobs, signals and the run's copy in a bucket."""
