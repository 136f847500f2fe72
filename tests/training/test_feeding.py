"""How batches reach the device. None of it may change a sample."""

import multiprocessing
from collections import namedtuple
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch

from pfp.core.errors import PfpError
from pfp.testing.model import synthetic_episodes
from pfp.testing.second_device import finding_waits, second_device
from pfp.training.dataloading import feeding
from pfp.training.dataloading.batches import StepBatches
from pfp.training.dataloading.cached_features import use_cached_features
from pfp.training.dataloading.resident import ResidentFrames, stored_columns
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job
from tests import datasets, pretrained
from tests.commands import assert_same_run, settings, train, train_until_killed

CUDA = torch.device("cuda:0")
TOKENS = ["backbone=dinov2", "backbone.source={net}", "backbone.resolution=16", "obs_mode=rgb"]
POSES = ["task=real", "data_path={poses}"]
# The keys of a run, and the columns that can stay on the device.
CASES = {
    "clouds": (POSES, {"robot_state", "pcd_xyz"}),
    "cropped clouds with too few points": (
        [*POSES, "dataset.crop_box=[0,0,0,1,1,0.61]", "dataset.n_points=64", "goal.source=future", "goal.frames=2"],
        {"robot_state", "pcd_xyz"},
    ),
    "a mix of denser and sparser clouds": (
        ["task=real", "data_path=[{sparse},{poses}]", "dataset.weights=[1,3]", "dataset.future_states=true"],
        {"robot_state", "pcd_xyz"},
    ),
    "moved clouds": ([*POSES, "dataset.rigid_motion.translation=0.1"], set()),
    "frames and a task's goal": (
        [*POSES, "obs_mode=rgb", "goal.source=task", "dataset.max_episodes=2"],
        {"robot_state", "front", "side"},
    ),
    "JPEG": ([*POSES, "obs_mode=rgb", "dataset.compress=true"], {"robot_state"}),
    "mirrored tokens": (["task=pusht", "data_path={pusht}", "task.mirror=true", *TOKENS], {"img"}),
    "a world model's tokens beside pixels": (
        ["task=pusht", "data_path={pusht}", "model=dino_wm", "dataset.frameskip=2", "dataset.window_stride=2", *TOKENS],
        {"agent_pos", "img"},
    ),
}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("feeding")
    pretrained.save("dinov2", folder / "net")
    generator = np.random.default_rng(0)
    pusht = datasets.pusht_episodes(3)
    for episode in pusht:
        episode["img"] = generator.integers(0, 256, (len(episode["state"]), 96, 96, 3), dtype=np.uint8)
    sparse = [{**episode, "pcd_xyz": episode["pcd_xyz"][:, :24]} for episode in datasets.arm_episodes(3, seed=1)]
    written = {"poses": synthetic_episodes(), "pusht": pusht, "sparse": sparse}
    return {"net": folder / "net", **{name: datasets.write(folder / name, each) for name, each in written.items()}}


def job_of(case, paths):
    two_frames = ["n_obs_steps=2"] if case == "JPEG" else []
    job = load_job(settings(*(word.format(**paths) for word in CASES[case][0]), "rollout.episodes=0", *two_frames))
    if job.settings.backbone["name"] == "frozen":
        use_cached_features(build_model(job), job.data, job.task, moves_agent=False)
    return job


@pytest.mark.parametrize("case", CASES)
def test_a_block_from_a_second_device_holds_the_batches_that_the_cpu_reads(case, paths):
    windows = job_of(case, paths).data.train
    columns = [column for column in stored_columns(windows) if column.can_reside]
    assert {column.observation.key for column in columns} == CASES[case][1]
    one_at_a_time = [StepBatches(windows, 8, seed=3, rank=1, world_size=2)[step] for step in range(5, 25)]
    expected = {name: torch.cat([batch[name] for batch in one_at_a_time]) for name in one_at_a_time[0]}

    with second_device() as device:
        resident = ResidentFrames(windows, columns, torch.device(device))
        block = StepBatches(windows, 8, seed=3, rank=1, world_size=2, resident=resident.keys)[range(5, 25)]
        assert not any(name == f"obs/{key}" for name in block for key in resident.keys)
        block = {name: values.to(device) for name, values in block.items()}
        with finding_waits(device) as waits:
            filled = resident.filled(block)
        torch.testing.assert_close({name: values.cpu() for name, values in filled.items()}, expected, rtol=0, atol=0)
    assert waits == []


def test_a_run_continues_exactly_whether_or_not_its_data_is_resident(arm_data, tmp_path):
    options = ["task=real", f"data_path={arm_data}", "max_duration=70ba", "save_interval=5ba", "denoiser.width=16"]
    options.append("validation.interval=1dur")
    train_until_killed(tmp_path / "run", 7, *options)
    resumed = train(tmp_path / "run", *options, "dataloader.resident=true")
    assert_same_run(resumed, train(tmp_path / "unbroken", *options))


def planned(job, device=CUDA, steps=1000, gpu_bytes=10**10, shared_bytes=10**10, megabytes=10**5, **changes):
    with (
        mock.patch.object(feeding, "bytes_beside_validation", return_value=gpu_bytes),
        mock.patch.object(feeding, "usable_megabytes", return_value=megabytes),
        mock.patch.object(feeding.shutil, "disk_usage", return_value=namedtuple("Usage", "free")(shared_bytes)),
        mock.patch.object(feeding, "usable_cores", return_value=6),
    ):
        return feeding.plan_feeding(job.data.train, replace(job.settings.dataloader, **changes), 8, steps, device)


def plan(job, **circumstances):
    chosen = planned(job, **circumstances)
    return [column.observation.key for column in chosen.resident], chosen.workers


@pytest.mark.parametrize(
    ("case", "circumstances", "expected"),
    [
        ("clouds", {}, (["robot_state", "pcd_xyz"], 0)),
        ("clouds", {"device": torch.device("cpu")}, ([], 0)),
        ("clouds", {"gpu_bytes": 50_000}, (["robot_state"], 5)),
        ("clouds", {"gpu_bytes": 50_000, "resident": True}, (["robot_state", "pcd_xyz"], 0)),
        ("clouds", {"resident": False}, ([], 5)),
        ("clouds", {"resident": False, "num_workers": 0}, ([], 0)),
        ("clouds", {"num_workers": 2}, (["robot_state", "pcd_xyz"], 2)),
        ("clouds", {"steps": 2}, ([], 5)),
        ("moved clouds", {}, ([], 5)),
        ("JPEG", {}, (["robot_state"], 5)),
        ("JPEG", {"shared_bytes": 3 * 10**6}, (["robot_state"], 2)),
        ("JPEG", {"shared_bytes": 10**5}, (["robot_state"], 0)),
        ("JPEG", {"megabytes": 2048}, (["robot_state"], 2)),
        ("mirrored tokens", {}, (["img"], 0)),
    ],
)
def test_what_stays_on_a_gpu_and_how_many_workers_read_the_rest(case, circumstances, expected, paths):
    assert plan(job_of(case, paths), **circumstances) == expected


def in_a_script(batch):
    return batch


@pytest.mark.parametrize("obstacle", ["a lambda", "a script's function", "a daemon"])
def test_no_workers_start_by_default_where_they_could_not_read(obstacle, paths, monkeypatch, caplog):
    job = job_of("JPEG", paths)
    monkeypatch.setattr(in_a_script, "__module__", "__main__")
    monkeypatch.setattr("__main__.in_a_script", in_a_script, raising=False)
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", obstacle == "a daemon")
    augmentations = {"a lambda": [lambda batch: batch], "a script's function": [in_a_script], "a daemon": []}
    job.data.train.parts[0].augmentations = augmentations[obstacle]
    assert planned(job).workers == 0 and "reads the batches itself" in caplog.text


def test_insisting_on_data_that_does_not_fit_is_refused(paths):
    with pytest.raises(PfpError, match=r"dataloader\.resident=true cannot be met: 'pcd_xyz' takes"):
        plan(job_of("clouds", paths), gpu_bytes=10_000, resident=True)


@pytest.mark.parametrize("workers", [None, 3])
def test_the_blocks_under_way_fit_in_a_containers_shared_memory(workers, paths):
    job = job_of("JPEG", paths)
    chosen = planned(job, shared_bytes=2**26, num_workers=workers)
    block = StepBatches(job.data.train, 8, seed=0, rank=0, world_size=1)[range(chosen.block_steps)]
    under_way = chosen.workers * job.settings.dataloader.prefetch_factor * sum(each.nbytes for each in block.values())
    assert chosen.workers == (workers or 5) and 2**24 < under_way < 2**26
