"""LeRobot's half of camera_hour.py, run in LeRobot's own environment.

    python -m benchmarks.speed.lerobot_loader DATASET BATCH_SIZE ACTIONS HEIGHT WIDTH

For each line of input it reads that many shuffled batches, and answers with a line of JSON.
"""

import json
import sys
import time

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata
from torchvision.transforms.v2 import Resize

REPO = "local/cameras"


def main():
    root = sys.argv[1]
    batch_size, n_actions, height, width = map(int, sys.argv[2:])
    torch.set_num_threads(1)
    torch.manual_seed(0)
    meta = LeRobotDatasetMetadata(REPO, root=root)
    times = {"action": [step / meta.fps for step in range(n_actions)]}
    dataset = LeRobotDataset(REPO, root=root, delta_timestamps=times, image_transforms=Resize((height, width)))
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size, shuffle=True))
    for line in sys.stdin:
        started = time.perf_counter()
        cpu_started = time.process_time()
        for _ in range(int(line)):
            batch = next(batches)
        answer = {
            "seconds": time.perf_counter() - started,
            "cpu_seconds": time.process_time() - cpu_started,
            "shape": list(batch[meta.camera_keys[0]].shape),
        }
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
