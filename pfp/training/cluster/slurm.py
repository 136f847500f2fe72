"""Submitting jobs through submitit, and making the tasks of one job the ranks of one run."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from pfp.core.errors import PfpError, require_extra
from pfp.training.cluster.stopping import under_submitit

# They say how to reach the cluster, or are the user's own defaults for sbatch. The others describe the present job.
_KEPT_VARIABLES = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_")


class NotSubmitted(PfpError):
    """SLURM did not take a job. It may do so later."""


@contextmanager
def submitting() -> Iterator[None]:
    """Hide the job that this process may run in from those that the block submits, which would inherit its binding."""
    require_extra("Submitting a job", "slurm", "submitit")
    from submitit.core.utils import FailedJobError
    from submitit.helpers import clean_env

    kept = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
    with clean_env(extra_names=["NODE_RANK"]):
        os.environ.update(kept)
        try:
            yield
        except FailedJobError as error:
            if "sbatch" not in str(error):  # A job that ran and failed.
                raise
            raise NotSubmitted(f"SLURM did not take the job: {str(error).strip().rstrip('.')}.") from error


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
