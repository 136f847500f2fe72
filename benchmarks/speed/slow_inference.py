"""A minute of `pfp run` at 50 Hz, while each chunk keeps a core busy for 100 ms.

python -m benchmarks.speed.slow_inference RUN   # a Push-T policy from state
"""

import sys
import time
from unittest import mock

import torch

import pfp
from benchmarks.timing import publish
from pfp.control.batched import BatchedController
from pfp.deploy.robot.simulated import SimulatedRobot

INFERENCE_SECONDS = 0.1
predict = BatchedController.predict
ballast = torch.randn(256, 256)


def slow_predict(*arguments):
    deadline = time.perf_counter() + INFERENCE_SECONDS
    chunks = predict(*arguments)
    while time.perf_counter() < deadline:
        ballast @ ballast
    return chunks


def row_for(background):
    playing = ["robot=sim", "control_hz=50", "seconds=60", "guard=false", f"background={background}"]
    report = pfp.drive(None, [f"checkpoint={sys.argv[1]}", *playing, *([] if background else ["seconds=5"])])
    timing = report["timing"]
    jitter = [f"{value:.1f}" for value in timing["jitter_ms"].values()]
    return [
        str(background).lower(),
        f"{timing['missed']} of {timing['ticks']:,}",
        report["episodes"][0]["late_steps"],
        *jitter,
    ]


if __name__ == "__main__":
    torch.set_num_threads(1)
    never_done = mock.patch.object(SimulatedRobot, "episode_outcome", lambda robot: {"done": False})
    with mock.patch.object(BatchedController, "predict", slow_predict), never_done:
        header = ["`background`", "Missed ticks", "Late steps", "Median jitter, ms", "99th percentile", "Most"]
        publish("slow_inference", header, row_for(True), row_for(False))
