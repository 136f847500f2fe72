"""Making the tasks of one submitit job the ranks of one run."""

import os
import zlib

from pfp.training.stopping import under_submitit


def adopt_submitit_ranks() -> None:
    """Set the variables that Composer's launcher would, from `SLURM_*` or from submitit's local executor."""
    if not under_submitit():
        return
    import submitit

    job = submitit.JobEnvironment()
    if job.num_tasks == 1:
        return
    os.environ.update(
        RANK=str(job.global_rank),
        WORLD_SIZE=str(job.num_tasks),
        LOCAL_RANK=str(job.local_rank),
        LOCAL_WORLD_SIZE=str(job.num_tasks // job.num_nodes),
        NODE_RANK=str(job.node),
    )
    os.environ.setdefault("MASTER_ADDR", job.hostnames[0] if job.num_nodes > 1 else "127.0.0.1")
    # The same for all of a job's tasks, another for the next job, and below the ports that the kernel hands out.
    os.environ.setdefault("MASTER_PORT", str(15_000 + zlib.crc32(job.job_id.encode()) % 15_000))
