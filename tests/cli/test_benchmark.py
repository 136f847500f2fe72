import json
import os
import shlex
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

from pfp.cli.benchmark import BenchmarkSettings
from pfp.cli.config.compose import compose
from pfp.core.errors import PfpError
from pfp.reporting.suite import TaskScore, rows_of
from pfp.tasks.metaworld.instructions import INSTRUCTIONS
from tests.commands import BIN, TYPED_TINY, command, results


def suite_of(name):
    return compose("benchmark", [f"suite={name}", "out=x"]).settings(BenchmarkSettings).suite


@pytest.mark.parametrize(("name", "count", "mean"), [("metaworld_clouds", 50, 73.1), ("metaworld_camera", 22, 24.0)])
def test_a_suite_has_its_papers_tasks_and_mean(name, count, mean):
    suite = suite_of(name)
    assert set(suite.tuning_tasks) < set(suite.published) <= set(INSTRUCTIONS)
    assert (len(suite.published), sum(suite.published.values()) / count) == (count, pytest.approx(mean, abs=0.05))
    compose("train", suite.overrides)


def test_the_means_keep_the_tuning_tasks_apart_and_compare_like_with_like():
    scores = {"push": TaskScore(10, 20, 60), "reach": TaskScore(40, 40, 180), "soccer": TaskScore(0, 20, None)}
    assert rows_of(suite_of("metaworld_clouds"), scores)[-3:] == [
        ["Mean of 1 tuning tasks", "10 of 20", "50.0", "51.0", "1.0"],
        ["Mean of 2 other tasks", "40 of 60", "50.0", "21.0", "3.0"],
        ["Mean of 3 of the suite's 50", "50 of 80", "50.0", "31.0", "2.0"],
    ]


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("tasks=[pusch]", "Did you mean 'push'"),
        ("train=['task.demos=50']", "which the suite settles"),
        ("train=['max_duraton=1ba']", "max_duration"),
        ("seeds=[]", "seeds"),
        ("train=[model=diffusion]", "each in quotes"),
        ("train=model=diffusion", "each in quotes"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(capsys, tmp_path, word, message):
    outcome = command(capsys, "benchmark", f"out={tmp_path}/out", word)
    assert outcome.code == 2 and message in outcome.err and not (tmp_path / "out").exists()


def test_the_runs_get_the_config_dir_and_a_refusals_keys_continue_them(capsys, tmp_path, monkeypatch):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text("n_obs_steps: 1\n")
    started = []

    def popen(arguments, **options):
        started.append(arguments)
        raise PfpError("No process is started here.")

    monkeypatch.setattr("pfp.cli.benchmark.subprocess", SimpleNamespace(Popen=popen, DEVNULL=None, STDOUT=None))
    words = ["benchmark", "--config-dir", tmp_path / "conf", f"out={tmp_path}/out", "tasks=[reach]"]
    command(capsys, *words, """train=["+experiment=mine","wandb.project='it ${x}, too'"]""")
    assert started[0][4:7] == ["--config-dir", str(tmp_path / "conf"), "+experiment=mine"]

    (tmp_path / "out/reach-seed-0").mkdir()
    (tmp_path / "out/reach-seed-0/run.json").touch()
    advice = command(capsys, *words).err.partition("continue that one with: ")[2]
    command(capsys, *words, *shlex.split(advice))
    assert started == [started[0]] * 2


@pytest.mark.cluster
def test_a_killed_benchmark_continues_and_takes_no_other_method(capsys, tmp_path):
    protocol = [
        "task=metaworld",
        "task.demos=2",
        "rollout.episodes=0",
        "rollout.final_episodes=2",
        "rollout.max_steps=3",
    ]
    method = [*TYPED_TINY, "backbone=state", "max_duration=4ba", "rollout.videos=0", "rollout.in_process=true"]
    words = ["benchmark", f"out={tmp_path}", "tasks=[reach,push]", f"suite.overrides={protocol}"]
    process = subprocess.Popen([BIN / "pfp", *words, f"train={method}"], start_new_session=True)
    while not (tmp_path / "push-seed-0/run.json").exists():
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()

    assert "another method" in command(capsys, *words, f"train={[*method, 'use_ema=false']}").err
    assert command(capsys, *words, f"train={method}").code == 0
    attempts = json.loads((tmp_path / "benchmark.json").read_text())["cpu_seconds"]
    assert [[bool(seconds) for seconds in each] for each in attempts.values()] == [[True], [False, True]]
    assert results(tmp_path / "push-seed-0/rollouts/final")["task"]["tasks"] in ("push", ["push"])
    assert "| Mean of 2 of the suite's 50 | 0 of 4" in (tmp_path / "table.md").read_text()
