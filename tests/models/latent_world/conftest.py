import numpy as np
import pytest

from pfp.tasks.collect import collect
from pfp.tasks.pusht.pose_task import PushTPoseTask
from tests import datasets, pretrained
from tests.commands import train


def sliding_episodes(count=12, length=14):
    """A square slides along a line by the action, which `place` records."""
    generator = np.random.default_rng(0)
    episodes = []
    for _ in range(count):
        places = generator.integers(0, 4, length + 1)
        images = np.zeros((length, 16, 16, 3), np.uint8)
        for image, place in zip(images, places, strict=False):
            image[4:12, 4 * place : 4 * place + 4] = 255
        columns = {"place": places[:-1, None], "action": np.diff(places)[:, None]}
        episodes.append({"camera": images, **{key: values.astype(np.float32) for key, values in columns.items()}})
    return episodes


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    """A tiny DINO-WM, without its task."""
    folder = tmp_path_factory.mktemp("net")
    pretrained.save("dinov2", folder)
    backbone = ["backbone=dinov2", f"backbone.source={folder}", "backbone.resolution=16"]
    sizes = [
        "model.predictor.width=32",
        "model.predictor.mlp_size=64",
        "model.decoder.width=8",
        "model.open_loop_steps=2",
    ]
    search = ["planner.samples=8", "planner.elites=2", "planner.iterations=1", "planner.horizon=2"]
    return ["model=dino_wm", "obs_mode=rgb", *backbone, *sizes, *search, "validation.interval=1dur"]


@pytest.fixture(scope="package")
def sliding(small, tmp_path_factory):
    data = datasets.write(tmp_path_factory.mktemp("sliding") / "data", sliding_episodes())
    return [*small, "task=real", f"data_path={data}", "obs_keys=[camera,place]", "max_duration=2ba"]


@pytest.fixture(scope="package")
def trained(sliding, tmp_path_factory):
    options = ["max_duration=250ba", "dataloader.batch_size=16", "optimizer.lr=5e-3", "model.use_decoder=false"]
    return train(tmp_path_factory.mktemp("sliding") / "run", *sliding, *options)


@pytest.fixture(scope="package")
def explored(tmp_path_factory):
    path = tmp_path_factory.mktemp("explored") / "data.zarr"
    collect(PushTPoseTask(demo_steps=12), 4, path, ["img"], num_envs=1)
    return path


@pytest.fixture(scope="package")
def options(small, explored):
    task = ["task=pusht_pose", f"data_path={explored}", "task.goal_steps=6", "task.horizon=6", "dataset.frameskip=2"]
    return [*small, *task, "max_duration=2ba", "rollout.episodes=0", "rollout.in_process=true"]


@pytest.fixture(scope="package")
def run(options, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "run", *options, "rollout.episodes=1", "rollout.final_episodes=2")
