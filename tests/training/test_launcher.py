"""Real `composer` commands: several ranks, several nodes, and kills."""

import os
import socket
import subprocess

import pytest

import pfp
from benchmarks.faults.kill_and_resume import compare
from tests import datasets
from tests.commands import BIN, ROOT, TYPED_TINY, execute, metrics, results, train, train_until_killed
from tests.models.latent_world.conftest import sliding_episodes


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def assert_close_runs(run, reference):
    """Ranks add gradients in another order, so the runs agree only to rounding."""
    for row, expected in zip(metrics(run), metrics(reference), strict=True):
        assert row == pytest.approx(expected, rel=1e-4, abs=1e-6)
    episodes, expected = (results(folder / "rollouts/final")["episodes"] for folder in (run, reference))
    assert [(item["seed"], item["steps"]) for item in episodes] == [(item["seed"], item["steps"]) for item in expected]


@pytest.mark.cluster
def test_two_nodes_carry_on_the_run_of_one_process(base, unbroken, tmp_path):
    train_until_killed(tmp_path / "run", 6, *base)
    node = ["-n", "1", "--world_size", "2", "--master_addr", "127.0.0.1", "--master_port", str(free_port())]
    arguments = ["train/train.py", *TYPED_TINY, *base, "device=cpu", f"ckpt_dir={tmp_path}", "run_name=run"]
    env = {"OMP_NUM_THREADS": "1"}
    second = subprocess.Popen([BIN / "composer", *node, "--node_rank", "1", *arguments], cwd=ROOT, env=os.environ | env)
    try:
        execute("composer", *node, "--node_rank", "0", *arguments, env=env)
        assert second.wait(120) == 0
    finally:
        second.kill()
    assert_close_runs(tmp_path / "run", unbroken)


@pytest.mark.slow
def test_two_ranks_match_one_process(base, unbroken, tmp_path):
    execute("composer", "-n", 2, "train/train.py", *TYPED_TINY, *base, "device=cpu", f"ckpt_dir={tmp_path}")
    (run,) = tmp_path.iterdir()  # They agreed on a made-up name.
    assert_close_runs(run, unbroken)


def test_a_batch_that_the_ranks_do_not_divide_is_refused(base, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    with pytest.raises(pfp.PfpError, match="3 ranks do not divide"):
        train(tmp_path / "run", *base)


@pytest.mark.cluster
def test_killed_launchers_end_as_an_unbroken_one_and_leave_no_process(base, tmp_path):
    overrides = [*TYPED_TINY, *base, "device=cpu", "max_duration=240ba", "rollout.in_process=false"]
    result = compare(
        tmp_path, kills=2, ranks=2, overrides=[*overrides, "rollout.num_envs=1", "rollout.interval=0.5dur"]
    )
    assert result["weights_equal"] and result["metrics_equal"] and result["steps_complete"]


@pytest.mark.cluster
def test_two_ranks_of_a_loss_over_the_whole_batch_match_one_process(tmp_path):
    data = datasets.write(tmp_path / "data", sliding_episodes())
    options = ["task=real", f"data_path={data}", "obs_keys=[camera]", "model=lewm", "backbone=cnn_linear", "device=cpu"]
    options += ["max_duration=4ba", "validation.max_windows=9", "model.decoder.share=0.5"]
    execute("composer", "-n", 2, "train/train.py", *TYPED_TINY, *options, f"ckpt_dir={tmp_path}", "run_name=two")
    for row, expected in zip(metrics(tmp_path / "two"), metrics(train(tmp_path / "one", *options)), strict=True):
        assert row == pytest.approx(expected, rel=1e-2, abs=1e-4)


@pytest.mark.cluster
def test_two_ranks_with_batch_norm_match_one_process(arm_data, tmp_path):
    options = ["task=real", f"data_path={arm_data}", "backbone.norm=batch", "max_duration=6ba", "device=cpu"]
    options += ["dataset.n_points=16", "optimizer._target_=torch.optim.SGD"]  # Adam would magnify rounding errors.
    execute("composer", "-n", 2, "train/train.py", *TYPED_TINY, *options, f"ckpt_dir={tmp_path}", "run_name=two")
    for row, expected in zip(metrics(tmp_path / "two"), metrics(train(tmp_path / "one", *options)), strict=True):
        assert row == pytest.approx(expected, rel=1e-3, abs=1e-5)
