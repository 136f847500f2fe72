"""Many episodes in one batch, on few workers that outlast an evaluation."""

import multiprocessing
from contextlib import closing
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pfp.core import memory
from pfp.core.errors import Interrupted
from pfp.core.spec import Observation
from pfp.evaluation import simulators
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.simulators import PoolSize, Simulators, pool_size
from pfp.sim.footprint import Footprint
from pfp.sim.workers import Request, WorkerPool
from pfp.tasks.pusht.task import PushTTask
from pfp.tasks.robosuite.task import LiftTask
from pfp.tasks.wall.task import WallTask
from tests.evaluation.test_rollouts import Walker
from tests.toy import ReachTask, start_of


@dataclass(frozen=True)
class LightTask(ReachTask):
    footprint = Footprint(first=50, further=1)
    max_steps = 40


class Stumbler(Walker):
    """Its speed is random, so its episodes end at different steps. It notes the size of each batch."""

    spec = replace(Walker.spec, action_offsets=(0, 1, 2, 3))
    n_action_steps = 4

    def __init__(self):
        super().__init__(0.04)
        self.batches = []

    def predict(self, features, noise, goal):
        self.batches.append(len(features))
        return features + self.speed * (1 + noise[:, None]) * torch.arange(1.0, 5.0)[:, None]


def played(folder, task=None, kept=None, should_stop=lambda: False, **settings):
    model = Stumbler()
    settings = RolloutSettings(**{"first_seed": 0, "videos": 0, **settings})
    return roll_out(model, task or LightTask(), settings, folder, should_stop=should_stop, kept=kept), model.batches


@pytest.fixture
def cores(monkeypatch):
    def pretend(count):
        for module in ("evaluation.simulators", "tasks.base"):
            monkeypatch.setattr(f"pfp.{module}.usable_cores", lambda: count)

    return pretend


def worker_ids():
    return {process.pid for process in multiprocessing.active_children()}


def test_one_batch_holds_every_episode_and_each_ends_as_it_does_alone(tmp_path, cores):
    cores(2)
    alone, _ = played(tmp_path, episodes=50, num_envs=1, in_process=True)
    together, batches = played(tmp_path, episodes=50)
    assert together == alone
    assert len({record.steps for record in alone}) > 10
    assert batches[0] == 50 and len(batches) == LightTask.max_steps / Stumbler.n_action_steps


def test_a_slot_that_is_free_early_waits_for_the_next_prediction(tmp_path):
    alone, single_batches = played(tmp_path, episodes=20, num_envs=1, in_process=True)
    together, batches = played(tmp_path, episodes=20, num_envs=3, in_process=True)
    assert together == alone and sum(batches) == len(single_batches)
    assert np.mean(batches) > 2.5  # Out of phase, most batches would hold one episode.


@pytest.mark.slow
def test_a_worker_that_fails_costs_only_the_episode_at_fault(tmp_path, cores):
    cores(1)
    healthy, batches = played(tmp_path, episodes=8, in_process=True)
    task = LightTask(faults=((1, "raise"), (3, "reset"), (4, "exit"), (6, "hang")))
    records, faulty_batches = played(tmp_path, task, episodes=8, timeout=4)
    assert {record.seed: record.cause for record in records if record.status == "error"} == {
        1: "ZeroDivisionError: unstable physics",
        3: "RuntimeError: no path to the start pose",
        4: "the simulator's process died in step, exit code -9",
        6: "the simulator hung in step for longer than rollout.timeout",
    }
    assert all(records[seed] == healthy[seed] for seed in (0, 2, 5, 7))
    assert len(faulty_batches) <= len(batches)  # The policy is not asked again.
    assert not worker_ids()


def test_a_new_worker_goes_on_where_a_killed_one_was():
    def exchange(slots, **request):
        return pool.exchange({slot: Request(["state"], False, **request) for slot in slots}, lambda: False)

    with WorkerPool(LightTask().env_factory(), 3, processes=1) as pool:
        for slot in range(3):
            exchange([slot], seed=10 + slot)
        (worker,) = multiprocessing.active_children()
        worker.kill()
        replies = exchange([0, 1], action=np.float32([0.5])) | exchange([2], action=np.float32([0.5]))
    assert "process died" in replies[0].error
    assert [replies[slot].outcome["start"] for slot in (1, 2)] == [start_of(11), start_of(12)]


def test_kept_simulators_are_used_again_and_remember_nothing(tmp_path, cores):
    cores(2)
    expected, _ = played(tmp_path, episodes=6, in_process=True)
    with closing(Simulators()) as kept:
        played(tmp_path, kept=kept, episodes=3, first_seed=100, max_steps=5)
        workers = worker_ids()
        assert played(tmp_path, kept=kept, episodes=6)[0] == expected
        assert len(workers) == 2 and worker_ids() == workers

        idle_worker = multiprocessing.active_children()[0]
        idle_worker.kill()
        idle_worker.join()
        assert played(tmp_path, kept=kept, episodes=6)[0] == expected

        with pytest.raises(Interrupted):
            played(tmp_path, kept=kept, should_stop=lambda: True, episodes=6)
        assert not worker_ids()


def test_kept_simulators_give_way_to_those_of_another_task(tmp_path):
    with closing(Simulators()) as kept:
        played(tmp_path, kept=kept, episodes=1, in_process=True)
        (record,), _ = played(tmp_path, LightTask(faults=((0, "reset"),)), kept, episodes=1, in_process=True)
    assert record.status == "error"


@pytest.mark.parametrize(
    ("task", "key", "device", "count", "gigabytes", "num_envs", "expected"),
    [
        (PushTTask(), "state", "cuda", 16, 128, None, (64, 16)),
        (PushTTask(), "img", "cpu", 2, 8, None, (64, 2)),
        (PushTTask(), "state", "cpu", 32, 128, None, (64, 8)),
        (PushTTask(), "state", "cuda", 16, 128, 5, (5, 5)),
        (LiftTask(), "pcd_xyz", "cuda", 16, 128, None, (64, 16)),
        (LiftTask(), "pcd_xyz", "cuda", 4, 16, None, (9, 4)),
        (LiftTask(), "pcd_xyz", "mps", 8, 8, None, (8, 8)),
        (LiftTask(), "pcd_xyz", "cpu", 2, 128, None, (2, 2)),
        (LiftTask(), "pcd_xyz", "cpu", 2, 128, 6, (6, 2)),
        (LiftTask(cloud_source="depth"), "pcd_xyz", "cuda", 16, 128, None, (8, 8)),
        (LiftTask(), "agentview_image", "cuda", 16, 128, None, (8, 8)),
        (ReachTask(), "state", "cuda", 64, 128, None, (8, 8)),
        (ReachTask(), "state", "cpu", 2, 128, 6, (6, 6)),
    ],
)
def test_the_size_of_the_pool(monkeypatch, cores, task, key, device, count, gigabytes, num_envs, expected):
    cores(count)
    monkeypatch.setattr(simulators, "usable_megabytes", lambda: gigabytes * 1024)
    spec = replace(Walker.spec, observations=(Observation(key, "vector", (1,)),))
    assert pool_size(model_on(device), task, spec, RolloutSettings(num_envs=num_envs)) == PoolSize(*expected)


def test_a_planner_gets_a_large_batch_only_on_a_gpu(cores):
    cores(2)
    sizes = [pool_size(model_on(on, plans=True), WallTask(), Walker.spec, RolloutSettings()) for on in ("cpu", "cuda")]
    assert sizes == [PoolSize(2, 2), PoolSize(64, 2)]


def model_on(device, plans=False):
    weight = SimpleNamespace(device=torch.device(device))
    return SimpleNamespace(parameters=lambda: iter([weight]), declaration=SimpleNamespace(plans=plans))


@pytest.mark.parametrize(
    ("line", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")]
)
def test_a_jobs_memory_limit_counts_and_its_ranks_share_it(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{2**30}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"3:cpu:/other\n{line}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS_ROOT", tmp_path)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert memory.usable_megabytes() == 512
