"""Lift rollouts from two 84-pixel cameras at stock rendering: pfp, and a serial loop that renders each step.

python benchmarks/rollout_speed.py

Both play the same starts with an untrained `lift_diffusion_rgb`, and may use every core. Both times include start-up.
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from timing import publish, ratios, spread

import pfp
from pfp.evaluation.settings import RolloutSettings
from pfp.registry import build

ROUNDS, SETTINGS = 3, RolloutSettings(episodes=6, max_steps=48, videos=0)  # A trained policy needs about as many steps.


def serial(model, task):
    robot = pfp.Controller(model, warn=False)
    with closing(task.env_factory(model.spec.raw_keys)()) as env:
        for seed in SETTINGS.seeds:
            frame = env.reset(seed=seed)[0]
            robot.reset(seed=seed)
            for _ in range(SETTINGS.max_steps):
                frame = env.step(robot.act(frame))[0]


def vectorized(model, task):
    from pfp.evaluation.rollouts import roll_out

    with tempfile.TemporaryDirectory() as scratch:
        records = roll_out(model, task, SETTINGS, Path(scratch))
    assert [record.steps for record in records] == [SETTINGS.max_steps] * SETTINGS.episodes


def main():
    from pfp.testing import runs

    model = runs.prepared(["+experiment=lift_diffusion_rgb", "task.demos=2"])[0].eval()
    task = build("task", {**model.description["task"], "render": "stock"})
    rivals = {("Serial loop", 4): serial, ("pfp", 4): vectorized, ("pfp", 8): vectorized}
    rates = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, play in rivals.items():
            model.n_action_steps, started = name[1], time.perf_counter()
            play(model, task)
            rates[name].append(60 * SETTINGS.episodes / (time.perf_counter() - started))
    baseline = rates["Serial loop", 4]
    rows = [[*name, spread(own), "" if own is baseline else ratios(own, baseline)] for name, own in rates.items()]
    publish("rollouts", ["Evaluator", "`n_action_steps`", "Episodes a minute", "Ratio"], *rows)


if __name__ == "__main__":
    main()
