"""Which GPU a rank and a grid job take, with CUDA's answers mocked, and how the ranks wait for the grid."""

import uuid
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from pfp.core.errors import Interrupted, PfpError
from pfp.tensors import devices
from pfp.tensors.devices import require_own_gpu, resolve_device
from pfp.training.callbacks import grid
from pfp.training.cluster import grid_jobs, ranks
from pfp.training.launch import launch
from tests.commands import settings


@pytest.fixture
def machine(monkeypatch):
    def pretend(gpus, ranks=1, rank=0, gpu_uuid=None):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid=gpu_uuid))
        monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
        monkeypatch.setenv("LOCAL_RANK", str(rank))

    return pretend


def test_a_rank_takes_its_own_gpu_or_the_only_one_that_it_sees(machine):
    machine(gpus=4, ranks=4, rank=2)
    assert resolve_device("auto") == torch.device("cuda:2")
    machine(gpus=1, ranks=4, rank=2)
    assert resolve_device("auto") == torch.device("cuda:0")
    machine(gpus=2, ranks=4, rank=2)
    with pytest.raises(PfpError, match="cuda:2 is not available"):
        resolve_device("auto")


def test_two_ranks_that_see_the_same_gpu_are_refused(machine, monkeypatch):
    claims = []
    claim = devices._claim.__wrapped__  # Without the cache, each call is as if from another process.
    monkeypatch.setattr(devices, "_claim", lambda name: claims.append(claim(name)))
    first = uuid.uuid4()
    second = uuid.uuid4()
    for rank, gpu_uuid in enumerate([first, second]):
        machine(gpus=1, ranks=3, rank=rank, gpu_uuid=gpu_uuid)
        require_own_gpu(resolve_device("cuda"))
    machine(gpus=1, ranks=3, rank=2, gpu_uuid=first)
    with pytest.raises(PfpError, match=f"3 ranks, and two of them see only the same GPU, {first}"):
        launch(SimpleNamespace(settings=SimpleNamespace(device="cuda")), {}, print)
    for held in claims:
        held.close()


@pytest.mark.parametrize(
    ("device", "gpus", "ranks", "expected"),
    [
        ("auto", 4, 2, ["cuda:3", "cuda:2", "cuda:3", "cuda:2", "cuda:3"]),
        ("cuda", 3, 3, ["cuda:2", "cuda:1", "cuda:0", "cuda:2", "cuda:2"]),
        ("cuda", 1, 2, ["cuda:0"] * 5),
        ("cuda:1", 4, 1, ["cuda:1"] * 5),
        ("cpu", 4, 1, ["cpu"] * 5),
    ],
)
def test_local_grid_jobs_take_the_idlest_gpu(machine, monkeypatch, tmp_path, device, gpus, ranks, expected):
    chosen = settings("task=wall", "grid.episodes=1", "rollout.videos=0")
    machine(gpus, ranks)
    monkeypatch.setattr(grid_jobs, "_start_process", lambda command, out: mock.Mock(command=command, ended=False))
    monkeypatch.setattr(grid_jobs, "has_ended", lambda job: job.ended)
    launcher = grid_jobs.GridLauncher(chosen.grid, chosen.rollout, device, [])
    jobs = [launcher.launch(tmp_path, {}, tmp_path) for _ in range(4)]
    jobs[0].ended = True
    jobs.append(launcher.launch(tmp_path, {}, tmp_path))
    assert [job.command[-1] for job in jobs] == [f"device={name}" for name in expected]
    assert "rollout.videos=0" in jobs[0].command


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("is_stopped", [False, True])
def test_every_rank_meets_the_others_at_each_poll_of_the_grid(monkeypatch, tmp_path, rank, is_stopped):
    """The other rank is played by a script. If a stop is asked for, it is the one that is asked."""
    owed = [True, True, False]
    polls = []

    def broadcast_object_list(outcome):
        polls.append(outcome[0])
        if rank == 1:
            outcome[0] = owed[len(polls) - 1]

    scripted = SimpleNamespace(
        get_global_rank=lambda: rank, get_world_size=lambda: 2, broadcast_object_list=broadcast_object_list
    )
    scripted.all_gather_object = lambda should_stop: [should_stop, is_stopped and len(polls) == 2]
    monkeypatch.setattr(grid, "dist", scripted)
    monkeypatch.setattr(ranks, "dist", scripted)
    monkeypatch.setattr(grid, "_POLL_SECONDS", 0)
    callback = grid.EvaluationGrid(None, None, tmp_path, print, lambda: False)
    callback._poll = mock.Mock(side_effect=owed)
    if is_stopped:
        with pytest.raises(Interrupted):
            callback.finish(1)
    else:
        callback.finish(1)
    assert len(polls) == (2 if is_stopped else 3)
    assert callback._poll.call_count == (0 if rank else len(polls))
