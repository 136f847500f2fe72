"""LeRobot's own ACT in fp32, in `lerobot-train` and inside pfp, in turn. It runs in the venv of `make lerobot`.

.venv-lerobot/bin/python -m benchmarks.speed.lerobots_act   # 3 minutes
"""

import argparse
import os
import tempfile
from pathlib import Path

from lerobot.datasets.lerobot_dataset import LeRobotDataset

import pfp
from benchmarks.speed.lerobot_turns import add_turn_options, beside_lerobot_train
from benchmarks.speed.precisions import HEADER
from benchmarks.timing import publish
from pfp.tasks.aloha.task import AlohaTask
from pfp.tasks.collect import collect

REPO = "local/aloha"
STATE = "observation.state"
IMAGE = "observation.images.top"
BATCH_SIZE = 8
SIZES = [(96, 96), (240, 320)]
KEYS = ["model=lerobot", "model.policy=act", "model.settings.pretrained_backbone_weights=null"]
SETTINGS = ["type=act", "optimizer_fused=true"]  # Not its default, but faster.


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_turn_options(parser)
    turns = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for height, width in SIZES:
            dataset = write_dataset(Path(scratch, str(height)), (height, width))
            ((_, *speeds),) = beside_lerobot_train(dataset, KEYS, SETTINGS, BATCH_SIZE, turns, with_bf16=False)
            rows.append([f"{width}×{height}", *speeds])  # noqa: RUF001
    publish("lerobots_act", ["Images", *HEADER[1:]], *rows)
