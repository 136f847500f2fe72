"""`planner.batch_size=null`, and where planners and policies draw their noise."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from pfp.control import batched, planners
from pfp.control.batch_sizes import DeviceBatchSize
from pfp.control.choice import controller_for
from pfp.control.planning import change_planner
from pfp.control.ranking import Ranking
from pfp.tensors.noise import normal
from pfp.testing.second_device import second_device
from tests.commands import prepared

GIB = 2**30


@pytest.fixture
def on_pusht(pusht_data):
    def build(*overrides):
        return prepared(["task=pusht", f"data_path={pusht_data}", "obs_mode=state", *overrides])[0].eval()

    return build


@pytest.fixture
def world(on_pusht):
    search = ["planner.samples=100", "planner.iterations=2", "planner.horizon=1"]
    return on_pusht("model=lewm", "model.use_decoder=false", "backbone=state", *search)


def first_actions(controller, episodes=3):
    frame = {"state": np.float32([100, 200, 300, 200, 1])}
    for slot in range(episodes):
        controller.reset(slot, seed=slot, goal=frame if controller.spec.goal else None)
    return np.array(list(controller.act(dict.fromkeys(range(episodes), frame)).values()))


def imagined_batches(world, monkeypatch):
    sizes = []
    imagine = world.imagine
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(world, "imagine", lambda start, actions: sizes.append(len(actions)) or imagine(start, actions))
    return sizes


def test_null_is_128_on_a_cpu(world, monkeypatch):
    sizes = imagined_batches(world, monkeypatch)
    change_planner(world, {"batch_size": 128})
    expected = first_actions(controller_for(world))
    change_planner(world, {"batch_size": None})
    np.testing.assert_array_equal(first_actions(controller_for(world)), expected)
    assert sizes == [128, 128, 44] * 4


def test_a_ranker_keeps_to_its_batch_size(world, on_pusht, monkeypatch):
    sizes = imagined_batches(world, monkeypatch)
    change_planner(world, {"batch_size": 20})
    first_actions(controller_for(on_pusht(), ranking=Ranking(world, proposals=16)))
    assert sizes == [20, 20, 8]


def test_noise_is_drawn_on_the_second_device(world, on_pusht, monkeypatch):
    devices = []
    for module in (batched, planners):
        monkeypatch.setattr(module, "normal", lambda keys, *rest: devices.append(keys.device) or normal(keys, *rest))
    models = [world, on_pusht()]
    with second_device() as name:
        for model in models:
            first_actions(controller_for(model.to(name)))
    assert [device.type for device in devices] == [name] * 3


class CudaCandidates:
    is_cuda = True
    device = "cuda:0"

    def __init__(self, count=1000):
        self.shape = torch.Size([count, 5, 2])

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, rows):
        return CudaCandidates(rows.stop)


@pytest.mark.parametrize(
    ("total", "free", "candidate_bytes", "expected"),
    [
        (80 * GIB, 70 * GIB, 1000, [8192, 8192]),
        (80 * GIB, 70 * GIB, 30 * 2**20, [512, 32]),
        (80 * GIB, 3 * GIB, 30 * 2**20, [64, 2]),
        (8 * GIB, 7 * GIB, GIB, [2, 1]),
    ],
)
def test_on_cuda_it_is_as_many_as_fit(monkeypatch, total, free, candidate_bytes, expected):
    memory = SimpleNamespace(peak=total, calls=0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, total))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: GIB)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 2 * GIB)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: memory.peak)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: setattr(memory, "peak", GIB))

    def cost(actions, episodes, factor=1):
        memory.calls += 1
        memory.peak = max(memory.peak, GIB + factor * candidate_bytes * len(actions))

    def gradient(actions, episodes):
        cost(actions, episodes, factor=20)

    batch_size = DeviceBatchSize()
    for _ in range(3):
        assert [batch_size(compute, CudaCandidates(), CudaCandidates()) for compute in (cost, gradient)] == expected
    assert memory.calls == 4  # Only the first iteration measures.
