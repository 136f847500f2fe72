"""pfp's ACT beside LeRobot's, at the paper's size, in turn on one core. It runs in the venv of `make lerobot`.

.venv-lerobot/bin/python -m benchmarks.speed.act_against_lerobot   # 6 minutes

LeRobot's dataset, processors, policy and optimizer are used as its training script uses them, without Accelerate.
"""

import os
import tempfile
import time
from pathlib import Path

import torch
from lerobot.configs.types import FeatureType
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
from lerobot.policies.act.configuration_act import ACTConfig
from lerobot.policies.act.modeling_act import ACTPolicy
from lerobot.policies.act.processor_act import make_act_pre_post_processors
from lerobot.utils.feature_utils import dataset_to_policy_features

import pfp
from benchmarks.speed.precisions import HEADER, speed_rows
from benchmarks.timing import publish, use_one_core
from pfp.tasks.aloha.task import AlohaTask
from pfp.tasks.collect import collect

REPO = "local/aloha"
STATE = "observation.state"
IMAGE = "observation.images.top"
BATCH_SIZE = 8
# The images' height and width, the steps in a round, and the rounds.
SIZES = [((120, 160), 1, 5), ((480, 640), 1, 3)]


def write_dataset(folder, size, episodes=1):
    """Collect scripted transfers, and let LeRobot's own writer store them."""
    folder.mkdir()
    collect(AlohaTask(image_size=size), episodes, folder / "demos.zarr", ["top_image"], num_envs=1)
    demos = pfp.open_episodes(folder / "demos.zarr")
    names = {STATE: "agent_state", "action": "action", IMAGE: "top_image"}
    features = {key: {"dtype": "float32", "shape": (14,), "names": None} for key in (STATE, "action")}
    features[IMAGE] = {"dtype": "video", "shape": (*size, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create(REPO, 50, features, root=folder / "dataset", video_backend="pyav")
    for episode in range(episodes):
        columns = {key: demos.read(name, episode) for key, name in names.items()}
        for step in range(demos.lengths[episode]):
            dataset.add_frame({**{key: column[step] for key, column in columns.items()}, "task": "transfer"})
        dataset.save_episode()
    dataset.finalize()
    # Run as root, the AV1 encoder leaves this thread at real-time priority, which starves the others on one core.
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return folder / "dataset"


class LeRobotTrainer:
    """Its ACT with its default sizes, which are the paper's."""

    def __init__(self, root):
        meta = LeRobotDatasetMetadata(REPO, root=root)
        features = dataset_to_policy_features(meta.features)
        config = ACTConfig(
            input_features={key: feature for key, feature in features.items() if feature.type != FeatureType.ACTION},
            output_features={"action": features["action"]},
            device="cpu",
            pretrained_backbone_weights=None,
        )
        times = resolve_delta_timestamps(config, meta)
        dataset = LeRobotDataset(REPO, root=root, delta_timestamps=times, video_backend="pyav")
        self.batches = iter(torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, drop_last=True))
        self.policy = ACTPolicy(config).train()
        self.preprocess, _ = make_act_pre_post_processors(config, meta.stats)
        self.optimizer = config.get_optimizer_preset().build(self.policy.get_optim_params())
        self.clip_norm = config.get_optimizer_preset().grad_clip_norm

    def seconds_for(self, steps, bf16):
        started = time.perf_counter()
        for _ in range(steps):
            batch = self.preprocess(next(self.batches))
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                loss, _ = self.policy(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.clip_norm)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return time.perf_counter() - started


def compare(dataset, size, steps, rounds):
    same = ["+experiment=act_paper", f"data_path={dataset}", "task.scene=transfer_cube", "grad_clip_norm=10"]
    same.append(f"task.image_size=[{size[0]},{size[1]}]")
    rows, _ = speed_rows(same, BATCH_SIZE, steps, rounds, LeRobotTrainer(dataset).seconds_for)
    return [[f"{size[1]}×{size[0]}", *row] for row in rows]  # noqa: RUF001


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        datasets = [write_dataset(Path(scratch, str(size[0])), size) for size, _, _ in SIZES]
        use_one_core()
        torch.set_num_threads(1)
        rows = []
        for dataset, setting in zip(datasets, SIZES, strict=True):
            rows += compare(dataset, *setting)
    publish("act_speed", ["Images", *HEADER], *rows)
