import multiprocessing
import os
import signal
from dataclasses import asdict
from multiprocessing.context import SpawnProcess

import av
import numpy as np
import pytest
import torch

from pfp.core.scores import score_interval, summarize
from pfp.core.spec import Observation, Spec
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.summary import headline
from pfp.models.declaration import Declaration
from pfp.processing.preprocessing import Preprocessor
from tests.toy import ReachTask, bare_description, start_of


class Walker(torch.nn.Module):
    """Moves right by `speed` a step."""

    spec = Spec((Observation("state", "vector", (1,)),), "action", 1, (0,), (0, 1))
    declaration = Declaration()
    noise_shape = (1,)
    n_action_steps = 2

    def __init__(self, speed):
        super().__init__()
        self.description = bare_description(2)
        self.preprocessor = Preprocessor(self.spec, relative=False)
        self.speed = torch.nn.Parameter(torch.tensor(speed))

    def reusable_keys(self):
        return []

    def encode_batch(self, batch):
        return batch["obs/state"], None

    def predict(self, features, noise, goal):
        return features + self.speed * torch.tensor([[1.0], [2.0]])


def play(folder, speed=0.35, task=None, **settings):
    settings = RolloutSettings(**{"first_seed": 0, "videos": 0, "in_process": True, **settings})
    return roll_out(Walker(speed), task or ReachTask(), settings, folder)


def summary_of(records):
    return summarize([asdict(record) for record in records])


def test_the_rate_is_over_exactly_the_episodes_asked_for(tmp_path):
    records = play(tmp_path, task=ReachTask(unfair=True), episodes=7, num_envs=3)
    assert [(record.seed, record.status, record.steps) for record in records] == [
        (seed, "failure", 12) if seed in (0, 3, 6) else (seed, "success", 3) for seed in range(7)
    ]
    assert summary_of(records)["success_rate"] == 4 / 7


@pytest.mark.parametrize("in_process", [True, False])
@pytest.mark.parametrize("num_envs", [1, 4, 5])
def test_start_states_do_not_depend_on_the_workers(tmp_path, num_envs, in_process):
    records = play(tmp_path, episodes=12, num_envs=num_envs, in_process=in_process)
    assert [record.metrics["start"] for record in records] == [start_of(seed) for seed in range(12)]


def test_early_success_changes_no_start_and_nothing_counts_after_it(tmp_path):
    instant = play(tmp_path, speed=2.0, episodes=9, num_envs=4)
    idle = play(tmp_path, speed=0.0, episodes=9, num_envs=4)
    assert [record.metrics["start"] for record in instant] == [record.metrics["start"] for record in idle]
    assert {(record.status, record.steps) for record in instant} == {("success", 1)}
    assert {(record.status, record.steps) for record in idle} == {("failure", 12)}


@pytest.mark.slow
def test_a_worker_that_fails_costs_only_its_episode(tmp_path):
    task = ReachTask(faults=((1, "raise"), (3, "reset"), (4, "exit"), (7, "hang")))
    summary = summary_of(play(tmp_path, task=task, episodes=10, num_envs=2, in_process=False, timeout=8))
    assert summary["errors"] == [
        {"seed": 1, "cause": "ZeroDivisionError: unstable physics"},
        {"seed": 3, "cause": "RuntimeError: no path to the start pose"},
        {"seed": 4, "cause": "the simulator's process died in step, exit code -9"},
        {"seed": 7, "cause": "the simulator hung in step for longer than rollout.timeout"},
    ]
    assert (summary["n_episodes"], summary["success_rate"], summary["score"]) == (6, 1, 1)
    assert "error on seed 3, left out: RuntimeError" in headline(summary)
    assert multiprocessing.active_children() == []


def test_a_non_finite_action_is_the_policys_failure(tmp_path):
    outcomes = [(record.status, record.cause) for record in play(tmp_path, np.nan, episodes=3)]
    assert outcomes == [("failure", "the policy's action was not finite")] * 3


def test_a_video_has_a_frame_for_each_step(tmp_path):
    records = play(tmp_path / "a: b", episodes=3, videos=2)
    assert [record.video for record in records] == ["seed-0.mp4", "seed-1.mp4", None]
    with av.open(str(tmp_path / "a: b/seed-1.mp4")) as container:
        columns = [frame.to_ndarray(format="gray").mean(axis=0).argmax() for frame in container.decode(video=0)]
    assert len(columns) == records[1].steps + 1 and columns == sorted(set(columns))


def test_nine_of_ten_prints_its_wilson_interval(tmp_path):
    summary = summary_of([*play(tmp_path, episodes=9), *play(tmp_path, speed=0.0, episodes=1)])
    assert "9/10 = 90.0% (95% interval 59.6% to 98.2%)" in headline(summary)


def test_the_score_interval_covers_the_true_mean_about_95_times_in_100():
    generator = np.random.default_rng(0)
    intervals = [score_interval(generator.beta(4, 1, 50).tolist()) for _ in range(200)]
    assert 0.9 <= np.mean([low <= 0.8 <= high for low, high in intervals]) <= 0.99


@pytest.mark.parametrize(
    ("number", "statuses"), [(signal.SIGTERM, ["success"] * 2), (signal.SIGKILL, ["error", "success"])]
)
def test_a_signal_to_a_worker_that_is_still_starting(tmp_path, monkeypatch, number, statuses):
    original = SpawnProcess.start
    started = []

    def start(process):
        original(process)
        started.append(process)
        if len(started) == 1:
            os.kill(process.pid, number)

    monkeypatch.setattr(SpawnProcess, "start", start)
    assert [record.status for record in play(tmp_path, episodes=2, num_envs=1, in_process=False)] == statuses
