"""The SLURM entry points, against submitit's local executor and stand-ins for SLURM's commands."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.commands import BIN, ROOT, TYPED_TINY, execute, metrics
from tests.training.test_launcher import free_port

pytestmark = pytest.mark.cluster


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    state = tmp_path / "slurm"
    state.mkdir()
    program = shlex.join([sys.executable, str(Path(__file__).with_name("fake_slurm.py"))])
    for name in ("sbatch", "srun", "scontrol", "scancel", "sacct"):
        (state / name).write_text(f'#!/bin/sh\nexec {program} {name} "$@"\n')
        (state / name).chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(state), str(BIN), os.environ["PATH"]]))
    for name, value in {"FAKE_SLURM": state, "FAKE_SLURM_JOB_ID": 77, "MASTER_PORT": free_port()}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield state
    if (state / "group").exists() and not (state / "done").exists():
        with suppress(ProcessLookupError):
            os.killpg(int((state / "group").read_text()), signal.SIGKILL)


@pytest.fixture
def job(pusht_data, tmp_path):
    """Its only checkpoint before the end is the one that a warning causes."""
    times = ["max_duration=400ba", "save_interval=1dur", "validation.interval=1dur"]
    return [
        *TYPED_TINY,
        *times,
        "task=real",
        f"data_path={pusht_data}",
        "denoiser.width=16",
        "device=cpu",
        f"ckpt_dir={tmp_path}/runs",
    ]


def wait_for(condition, slurm):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and (condition() or not (slurm / "done").exists()), (
            slurm / "job.log"
        ).read_text()
        time.sleep(0.02)


def training_run(slurm):
    """Waits until a run is training, and returns its folder."""

    def started():
        return [path.parent for path in slurm.parent.glob("runs/*/metrics.jsonl") if path.stat().st_size]

    wait_for(started, slurm)
    return started()[0]


def assert_saved_and_finished(run):
    assert len(list(run.glob("ep*.pt"))) == 2 and (run / "final").exists()
    assert [row["step"] for row in metrics(run)] == list(range(1, 401))


@pytest.mark.parametrize(
    ("script", "argument", "name"), [("nodes", "run_name=big", "big"), ("seeds", "many", "many-seed2")]
)
def test_an_sbatch_script_saves_on_the_warning_and_requeues(slurm, job, script, argument, name):
    subprocess.run(["sbatch", f"train/slurm/{script}.sbatch", argument, *job], cwd=ROOT, check=True)
    run = training_run(slurm)
    os.kill(int((slurm / "shell").read_text()), signal.SIGUSR1)
    wait_for((slurm / "done").exists, slurm)
    assert (run.name, (slurm / "exit_codes").read_text().split()) == (name, ["75", "0"])
    assert_saved_and_finished(run)


def test_a_preempted_submitit_job_of_two_tasks_saves_and_is_requeued(slurm, job, tmp_path):
    launcher = ["-m", "hydra/launcher=slurm", "hydra.launcher.tasks_per_node=2", "run_name=job"]
    submitter = subprocess.Popen([BIN / "pfp", "train", *launcher, *job], cwd=tmp_path)
    try:
        wait_for((slurm / "job.log").exists, slurm)
        run = training_run(slurm)
        for name in ("TERM", "USR2"):
            subprocess.run(["scancel", f"--signal={name}", "77"], check=True)
        assert submitter.wait(300) == 0
    finally:
        submitter.kill()
    assert_saved_and_finished(run)
    logs = "".join(path.read_text() for path in tmp_path.glob("runs/.sweeps/*/.submitit/77/77_0_log.*"))
    assert "on 2 x cpu" in logs and "Requeued job 77" in logs and "Resuming from step" in logs


def test_a_job_on_submitits_local_executor_returns_its_selection_metric(job, tmp_path):
    execute("pfp", "train", "-m", "hydra/launcher=submitit_local", *job, "max_duration=5ba", cwd=tmp_path)
    (run,) = tmp_path.glob("runs/sweep*")
    (result,) = tmp_path.glob("runs/.sweeps/*/.submitit/*/*_result.pkl")
    import pickle  # Of the job that this test ran.

    returned = pickle.loads(result.read_bytes())[1].return_value
    assert (
        returned
        == metrics(run)[-1]["metrics/valid/action_error"]
        == json.loads((run / "run.json").read_text())["selection_metric"]
    )
