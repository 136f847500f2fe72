"""Whether a Controller's defaults stop a healthy robot or cost score: each episode with them, and with them off.

python -m benchmarks.faults.false_alarms RUN EPISODES
"""

import sys
import warnings

import numpy as np
import torch

import pfp
from pfp.runs.description import build_task
from pfp.tasks.base import FIRST_REPORT_SEED


def play(env, robot, seed, max_steps):
    """Return the episode's last outcome, and why the robot was stopped, if it was."""
    robot.reset(seed=seed)
    frame, _ = env.reset(seed=seed)
    outcome = {"success": False, "score": 0.0}
    for _ in range(max_steps):
        try:
            action = robot.act(frame)
        except pfp.PfpError as error:
            return outcome, str(error)
        vector_keys = [key for key, array in frame.items() if array.ndim == 1]
        env.wanted_keys = {*robot.wanted_keys, *vector_keys}
        frame, _, terminated, truncated, outcome = env.step(action)
        if terminated or truncated:
            break
    env.wanted_keys = None
    return outcome, None


def main(run, episodes):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", pfp.RangeWarning)
    model = pfp.load(run)
    task = build_task(model)
    env = task.env_factory(model.spec.raw_keys)()
    seeds = range(FIRST_REPORT_SEED, FIRST_REPORT_SEED + int(episodes))
    for name, options in {"defaults": {}, "guard=False, clamp=False": {"guard": False, "clamp": False}}.items():
        robot = pfp.Controller(model, **options)
        played = []
        for seed in seeds:
            env.wanted_keys = None
            played.append(play(env, robot, seed, task.max_steps))
        stops = [f"\n  seed {seed}: {stop}" for seed, (_, stop) in zip(seeds, played, strict=True) if stop]
        successes = sum(outcome["success"] for outcome, _ in played)
        score = np.mean([outcome["score"] for outcome, _ in played])
        print(f"{name}: {successes} of {episodes} succeed, score {score:.3f}, {len(stops)} stopped{''.join(stops)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
