"""Lift rollouts from two 84-pixel cameras at stock rendering: pfp, and serial loops that render each step.

python -m benchmarks.speed.rollout_speed

All play the same starts with an untrained `lift_diffusion_rgb`, and may use every core. All times include start-up.

python -m benchmarks.speed.rollout_speed RUN

This prints what 50 episodes of a trained flow or diffusion policy cost, in the default batch and in smaller ones.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import pfp
from benchmarks.timing import publish, ratios, spread
from pfp.core.registry import build
from pfp.evaluation.settings import RolloutSettings
from pfp.sim import opengl
from pfp.sim.robosuite.startup import global_numpy_seed, import_robosuite
from pfp.tasks.robosuite.env_args import make_arguments

ROUNDS = 3
SETTINGS = RolloutSettings(episodes=6, max_steps=48, videos=0)  # A trained policy needs about as many steps.


def play_serially(model, reset, step):
    robot = pfp.Controller(model, warn=False)
    for seed in SETTINGS.seeds:
        frame = reset(seed)
        robot.reset(seed=seed)
        for _ in range(SETTINGS.max_steps):
            frame = step(robot.act(frame))


def on_robosuite(model, task):
    """Play in robosuite's own env and cameras, as robomimic's rollouts use them."""
    cameras = [observation.key for observation in model.spec.of_kind("image")]
    robosuite = import_robosuite()
    names = [key.removesuffix("_image") for key in cameras]
    seeing = {"has_offscreen_renderer": True, "use_camera_obs": True, "camera_heights": 84, "camera_widths": 84}
    arguments = {**make_arguments(robosuite, task.simulator_args, None), **seeing, "camera_names": names}

    def upright(frame):
        return {**frame, **{key: frame[key][::-1] for key in cameras}}

    def reset(seed):
        with global_numpy_seed(int(np.random.default_rng(seed).integers(2**32))):
            return upright(env.reset())

    with closing(robosuite.make("Lift", **arguments)) as env:
        play_serially(model, reset, lambda action: upright(env.step(action)[0]))


def on_our_env(model, task):
    with closing(task.env_factory(model.spec.raw_keys)()) as env:
        play_serially(model, lambda seed: env.reset(seed=seed)[0], lambda action: env.step(action)[0])


def vectorized(model, task):
    from pfp.evaluation.rollouts import roll_out

    with tempfile.TemporaryDirectory() as scratch:
        records = roll_out(model, task, SETTINGS, Path(scratch))
    assert [record.steps for record in records] == [SETTINGS.max_steps] * SETTINGS.episodes


def compare_batches(run):
    from pfp.evaluation.rollouts import roll_out
    from pfp.evaluation.simulators import Simulators
    from pfp.runs.description import build_task

    model = pfp.load(run, device="auto")
    task = build_task(model)
    calls = []
    model.denoiser.register_forward_hook(lambda *_: calls.append(None))
    first_ends = None
    for num_envs in (None, 8):
        with closing(Simulators()) as kept:
            for simulators in ("new", "kept"):
                calls.clear()
                started = time.perf_counter()
                records = roll_out(model, task, RolloutSettings(num_envs=num_envs, videos=0), Path(), kept=kept)
                seconds = time.perf_counter() - started
                ends = [(record.status, record.steps) for record in records]
                first_ends = first_ends or ends
                alike = sum(end == first for end, first in zip(ends, first_ends, strict=True))
                print(
                    f"num_envs={num_envs}, {simulators} simulators: {seconds:.1f} s, {len(calls):,} denoiser calls, "
                    f"{alike} of {len(ends)} episodes end as in the first row"
                )


def main():
    with opengl.using_opengl(opengl.require_backend("This benchmark")):
        import robosuite  # noqa: F401  # First, or pfp would load it without its renderer.
    from pfp.testing import runs

    model = runs.prepared(["+experiment=lift_diffusion_rgb", "task.demos=2"])[0].eval()
    task = build("task", {**model.description["task"], "render": "stock"})
    rivals = {"Serial loop on robosuite's env": on_robosuite, "Serial loop on pfp's env": on_our_env, "pfp": vectorized}
    rates = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, play in rivals.items():
            started = time.perf_counter()
            play(model, task)
            rates[name].append(60 * SETTINGS.episodes / (time.perf_counter() - started))
    rows = []
    for name, rival_rates in rates.items():
        ratio = "" if name == "pfp" else ratios(rates["pfp"], rival_rates)
        rows.append([name, spread(rival_rates), ratio])
    publish("rollouts", ["Evaluator", "Episodes a minute", "pfp's ratio to it"], *rows)


if __name__ == "__main__":
    compare_batches(sys.argv[1]) if sys.argv[1:] else main()
