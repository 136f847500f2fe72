"""LeRobot's own ACT in fp32, in `lerobot-train` and inside pfp, in turn. It runs in the venv of `make lerobot`.

.venv-lerobot/bin/python -m benchmarks.speed.lerobots_act   # 3 minutes
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed.act_against_lerobot import BATCH_SIZE, write_dataset
from benchmarks.speed.lerobot_turns import add_turn_options, beside_lerobot_train
from benchmarks.speed.precisions import HEADER
from benchmarks.timing import publish

SIZES = [(96, 96), (240, 320)]
KEYS = ["model=lerobot", "model.policy=act", "model.settings.pretrained_backbone_weights=null"]
SETTINGS = ["type=act", "optimizer_fused=true"]  # Not its default, but faster.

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
