"""The sbatch scripts and the grid's submissions, against shell scripts that stand for SLURM's commands."""

import os
import signal
import subprocess
import time
from dataclasses import replace

import pytest

import pfp
from pfp.training.callbacks import grid
from pfp.training.cluster import grid_jobs
from tests.commands import ROOT, command, settings

SAVES_ON_TERM = """trap 'sleep 0.3; touch saved; exit 75' TERM
echo $$ > task; printf '%s\\n' "$@" > words; env > variables; touch running
for i in $(seq 600); do sleep 0.05; done"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    inherited = {"SLURM_CPU_BIND": "mask_cpu:0xF0", "SLURM_NTASKS": "8", "SLURM_CONF": "/x", "SBATCH_ACCOUNT": "lab"}
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)

    def install(**programs):
        for name, text in programs.items():
            (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
            (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize("script", ["seeds", "nodes"])
@pytest.mark.parametrize(("number", "requeued"), [(signal.SIGUSR1, ["requeue 36_2"]), (signal.SIGTERM, [])])
def test_a_script_waits_for_the_save_and_requeues_only_its_own_element(install, tmp_path, script, number, requeued):
    install(composer=SAVES_ON_TERM, scontrol='echo "$@" >> asked', srun='shift; exec "$@"', scancel="kill $(cat task)")
    job = {"JOB_ID": "36", "ARRAY_JOB_ID": "36", "ARRAY_TASK_ID": "2", "JOB_NODELIST": "n", "JOB_NUM_NODES": "1"}
    variables = os.environ | {f"SLURM_{name}": value for name, value in {**job, "NODEID": "0"}.items()}
    shell = subprocess.Popen(["bash", ROOT / f"train/slurm/{script}.sbatch", "a ${b}", "x=${y}"], env=variables)
    while not (tmp_path / "running").exists():
        assert shell.poll() is None
        time.sleep(0.01)
    shell.send_signal(number)
    assert shell.wait(60) == 75 and (tmp_path / "saved").exists()
    (tmp_path / "asked").touch()
    assert [line for line in (tmp_path / "asked").read_text().splitlines() if "requeue" in line] == requeued
    words = (tmp_path / "words").read_text()
    assert "a ${b}" in words and "x=${y}" in words and "SLURM_CPU_BIND" not in (tmp_path / "variables").read_text()


@pytest.fixture
def evaluations(install, tmp_path, monkeypatch):
    """The grid of a run that has one bundle, and the rows that it has merged."""
    monkeypatch.setattr(grid, "_POLL_SECONDS", 0.01)
    monkeypatch.setattr(grid, "RETRY_SECONDS", (0.01, 0.01))
    install(srun="exit 1", sacct='echo "JobID|State|NodeList"; echo "7|FAILED|node"')
    (tmp_path / "run/bundles/step-2").mkdir(parents=True)
    run = settings()
    options = replace(run.grid, episodes=1, launcher="submitit", submitit={"timeout_min": 60})
    launcher = grid_jobs.GridLauncher(options, run.rollout, "cpu", [])
    rows = []
    return grid.EvaluationGrid(options, launcher, tmp_path / "run", lambda *row: rows.append(row), lambda: False), rows


@pytest.mark.parametrize(
    "failure", ["echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1", "sleep 2; exit 1"]
)
def test_a_submission_that_fails_is_made_again_from_a_clean_environment(
    install, evaluations, tmp_path, caplog, monkeypatch, failure
):
    monkeypatch.setattr(grid_jobs, "SLURM_ANSWER_SECONDS", 1.0)
    note = 'env > variables; cp "${@: -1}" script'
    install(sbatch=f"if mkdir tried 2>&-; then {failure}; fi; {note}; echo Submitted batch job 7")
    evaluations[0].finish(2)
    assert evaluations[1] == [(2, {"grid/default/failed": 1.0})] and "the grid is tried again" in caplog.text
    names = {line.partition("=")[0] for line in (tmp_path / "variables").read_text().splitlines()}
    assert {name for name in names if name.startswith(("SLURM", "SBATCH"))} == {"SLURM_CONF", "SBATCH_ACCOUNT"}
    assert "--time=60" in (tmp_path / "script").read_text() and os.environ["SLURM_NTASKS"] == "8"


@pytest.mark.parametrize(
    ("sbatch", "cause"),
    [("echo 'Invalid partition' >&2; exit 1", "Invalid partition"), ("echo Submitted batch job 8", "No job has ended")],
)
def test_the_wait_for_the_cluster_ends(install, evaluations, monkeypatch, sbatch, cause):
    monkeypatch.setattr(grid, "PATIENCE_WITH_REFUSALS", 0.1)
    monkeypatch.setattr(grid, "PATIENCE_WITH_JOBS", 0.1)
    install(sbatch=sbatch)
    with pytest.raises(pfp.PfpError, match=f"{cause}.* is whole.*Repeat the command"):
        evaluations[0].finish(2)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({}, r"\+grid.submitit.timeout_min=60"), ({"timeout_min": 60, "slurm_partion": "gpu"}, "slurm_partion")],
)
def test_a_mistake_in_the_jobs_parameters_is_found_at_the_start(install, parameters, message):
    install(srun="exit 1")
    run = settings()
    with pytest.raises(pfp.PfpError, match=message):
        grid_jobs.GridLauncher(replace(run.grid, launcher="submitit", submitit=parameters), run.rollout, "cpu", [])


def test_a_sweep_that_slurm_refuses_is_explained(install, tmp_path, capsys):
    install(srun="exit 1", sbatch="env > variables; echo 'sbatch: error: Invalid partition' >&2; exit 1")
    outcome = command(capsys, "train", "-m", "hydra/launcher=slurm", "run_name=x")
    assert outcome.code == 2 and "did not take the job: sbatch: error: Invalid partition" in outcome.err
    assert "SLURM_CPU_BIND" not in (tmp_path / "variables").read_text()
