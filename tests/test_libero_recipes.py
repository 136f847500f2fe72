"""The papers' LIBERO experiments take their sources' data with only `data_path`, and read it as the sources do."""

import h5py
import numpy as np
import pytest
import torch

from pfp.training.job import load_job
from tests.commands import settings

STEPS = 24
NO_SIMULATOR = "rollout.episodes=0"


def random_demo(seed):
    """Return two cameras' frames, and the actions."""
    generator = np.random.default_rng(seed)
    return *generator.integers(0, 255, (2, STEPS, 16, 16, 3), np.uint8), generator.uniform(-1, 1, (STEPS, 7))


@pytest.fixture(scope="module")
def hdf5_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libero_90")
    for number, task in enumerate(["open_the_drawer", "turn_on_the_stove"]):
        with h5py.File(folder / f"{task}_demo.hdf5", "w") as file:
            file.create_group("data").attrs["problem_info"] = f'{{"language_instruction": "{task}"}}'
            for demo in range(2):
                columns = ("obs/agentview_rgb", "obs/eye_in_hand_rgb", "actions")
                for column, values in zip(columns, random_demo(2 * number + demo), strict=True):
                    file[f"data/demo_{demo}/{column}"] = values
    return folder


@pytest.fixture(scope="module")
def demo_folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libero_dataset")
    for number in range(4):
        demo = folder / f"libero_goal/task_{number // 2}/demo_{number % 2}"
        demo.mkdir(parents=True)
        front, wrist, actions = random_demo(number)
        torch.save(torch.from_numpy(front), demo / "agentview_image.pth")
        torch.save(torch.from_numpy(wrist), demo / "robot0_eye_in_hand_image.pth")
        np.save(demo / "actions.npy", actions)
    return folder


@pytest.mark.parametrize("method", ["gr1", "uwm"])
def test_pretraining_and_fine_tuning_take_the_actions_as_stored(hdf5_files, method):
    pretraining = settings(f"+experiment={method}_paper_libero_90", f"data_path={hdf5_files}")
    one_task = hdf5_files / "open_the_drawer_demo.hdf5"
    fine_tuning = settings(f"+experiment={method}_paper_libero", f"data_path={one_task}", NO_SIMULATOR)
    assert (pretraining.model, pretraining.backbone) == (fine_tuning.model, fine_tuning.backbone)
    for recipe in (pretraining, fine_tuning):
        spec = load_job(recipe).spec
        assert (spec.obs_offsets, spec.action_offsets, spec.future_offsets) == ((-1, 0), tuple(range(16)), (16, 17))
        assert (spec.keys, recipe.precision) == (("agentview_rgb", "eye_in_hand_rgb"), "fp32")


@pytest.mark.parametrize(("head", "frames", "horizon"), [("vqbet", 10, 1), ("diffusion", 2, 3)])
def test_patch_policy_observes_both_cameras_and_a_goal(demo_folders, head, frames, horizon):
    recipe = settings(f"+experiment=patch_{head}_paper_libero", f"data_path={demo_folders}", NO_SIMULATOR)
    spec = load_job(recipe).spec
    assert (len(spec.obs_offsets), spec.action_offsets) == (frames, tuple(range(horizon)))
    assert spec.keys == spec.goal.keys == ("agentview_rgb", "eye_in_hand_rgb")
