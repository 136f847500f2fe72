"""Starting one `pfp eval` job of a run's grid, as a local process or through submitit."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from composer.utils import dist

from pfp.core.deadlines import call_within
from pfp.core.errors import PfpError
from pfp.tensors.devices import resolve_device
from pfp.training.cluster.slurm import NotSubmitted, submitting
from pfp.training.config.settings import GridSettings, TrainRolloutSettings

# Each axis of `grid`, and the key of `pfp eval` that it sets.
AXES = {
    "planner": "planner",
    "goal_source": "task.goal_source",
    "goal_steps": "task.goal_steps",
    "proprio_weight": "planner.proprio_weight",
}
SLURM_ANSWER_SECONDS = 30.0
_MINUTES_OFF_SLURM = 24 * 60
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")


class GridLauncher:
    def __init__(self, grid: GridSettings, rollout: TrainRolloutSettings, device: str, plugins: Sequence[str]) -> None:
        if grid.launcher == "submitit":
            _executor(Path.cwd(), grid.submitit)  # A mistake is found now, and not at the first bundle.
        self._grid = grid
        self._device = device
        self._gpu_of_job: dict[subprocess.Popen, int] = {}
        self._shared_overrides = [
            f"rollout.episodes={grid.episodes}",
            f"rollout.first_seed={rollout.selection_seed}",
            f"rollout.max_steps={rollout.max_steps or 'null'}",
            f"rollout.num_envs={rollout.num_envs or 'null'}",
            f"rollout.videos={rollout.videos}",
            f"rollout.timeout={rollout.timeout}",
            "rollout.allow_errors=true",  # The job's row of metrics counts them.
            f"plugins=[{','.join(plugins)}]",
        ]

    def launch(self, bundle: Path, choices: Mapping[str, Any], out: Path) -> Any:
        """Start evaluating `bundle` with one value for each axis. Return a `Popen` or submitit's job.

        It raises `NotSubmitted` if the cluster refuses.
        """
        command = [sys.executable, "-m", "pfp", "eval", f"checkpoint={bundle}", f"out={out}", *self._shared_overrides]
        command += [f"{AXES[axis]}={value}" for axis, value in choices.items()]
        if self._grid.launcher != "local":
            return _submit([*command, f"device={self._device}"], out, self._grid.submitit)
        if ":" in self._device or resolve_device(self._device).type != "cuda":  # A named GPU is the only one to use.
            return _start_process([*command, f"device={self._device}"], out)
        gpu = self._idlest_gpu()
        job = _start_process([*command, f"device=cuda:{gpu}"], out)
        self._gpu_of_job[job] = gpu
        return job

    def _idlest_gpu(self) -> int:
        """Choose the visible GPU with the fewest ranks and jobs. Ranks hold the first, so the last wins a tie."""
        users = Counter(range(dist.get_local_world_size()))
        users.update(gpu for job, gpu in self._gpu_of_job.items() if not has_ended(job))
        return min(reversed(range(torch.cuda.device_count())), key=lambda gpu: users[gpu])


def has_ended(job: Any) -> bool:
    """It raises `NoAnswer` if the cluster gives none."""
    return job.poll() is not None if isinstance(job, subprocess.Popen) else call_within(job.done, SLURM_ANSWER_SECONDS)


def end_if_local(job: Any) -> None:
    """A job on a cluster may outlive the run, which takes up its results when it resumes."""
    if isinstance(job, subprocess.Popen):
        job.kill()
        job.wait()


def _start_process(command: list[str], out: Path) -> subprocess.Popen:
    variables = {name: value for name, value in os.environ.items() if name not in _RANK_VARIABLES}
    variables["LOCAL_RANK"] = "0"  # With it, the job ends with this process however that ends.
    with (out / "log.txt").open("wb") as log_file:
        return subprocess.Popen(command, stdout=log_file, stderr=log_file, env=variables)


def _submit(command: list[str], out: Path, parameters: Mapping[str, Any]) -> Any:
    import submitit

    job = submitit.helpers.CommandFunction(command, cwd=Path.cwd())
    executor = _executor(out, parameters)
    try:
        with submitting():
            return call_within(lambda: executor.submit(job), SLURM_ANSWER_SECONDS)
    except (OSError, submitit.core.utils.FailedJobError) as error:
        raise NotSubmitted(f"SLURM did not take the job: {error}.") from error


def _executor(folder: Path, parameters: Mapping[str, Any]) -> Any:
    import submitit

    options = {name: value for name, value in parameters.items() if value is not None}
    cluster = options.pop("cluster", "slurm")
    if options.keys().isdisjoint(("timeout_min", f"{cluster}_timeout_min", f"{cluster}_time")):
        if cluster == "slurm":  # A guess could be more than the partition allows, and the job would never start.
            raise PfpError(
                "grid.launcher=submitit needs a time limit for its jobs, or submitit ends each after 5 minutes. Give "
                "one in minutes, such as +grid.submitit.timeout_min=60"
            )
        options["timeout_min"] = _MINUTES_OFF_SLURM
    try:
        executor = submitit.AutoExecutor(str(folder).replace("%", "%%"), cluster=cluster)
        executor.update_parameters(**options)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise PfpError(f"grid.submitit cannot be used: {str(error).splitlines()[0]}") from error
    return executor
