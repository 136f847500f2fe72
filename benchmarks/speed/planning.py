"""Times one plan of each world model, and its evaluation with and without a training job on the same cores.

python -m benchmarks.speed.planning RUN [RUN ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pfp
from benchmarks.timing import publish, spread
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.runs.description import build_task

PLANS = 10
EPISODES = 20
TRAINING = ["task=wall", "task.demos=20", "backbone=state", "rollout.episodes=0", "max_duration=10000000ba"]
TRAINING += ["dataloader.batch_size=1024", "dataset.train_fraction=1", "save_interval=1dur", "run_name=rival"]


def plan_seconds(model):
    """Time a Controller's first action in some episodes. That encodes the frame and the goal, and searches."""
    env = build_task(model).for_model(model.description["trained_on"]).env_factory(model.spec.raw_keys)()
    robot = pfp.Controller(model, warn=False)
    seconds = []
    for seed in range(1 + PLANS):
        frame, info = env.reset(seed=seed)
        robot.reset(info["goal"])
        started = time.perf_counter()
        robot.act(frame)
        seconds.append(time.perf_counter() - started)
    env.close()
    return seconds[1:]


def evaluation_seconds(model):
    started = time.perf_counter()
    roll_out(model, build_task(model), RolloutSettings(EPISODES, videos=0), Path())
    return time.perf_counter() - started


@contextmanager
def training_job():
    """Keep a run of pfp training on all cores."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pfp", "train", *TRAINING, f"ckpt_dir={scratch}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            try:
                metrics = Path(scratch, "rival/metrics.jsonl")
                while not (metrics.exists() and metrics.stat().st_size):
                    assert job.poll() is None, "the training job failed"
                    time.sleep(0.5)
                yield
                assert job.poll() is None, "the training job ended early"
            finally:
                job.kill()


def main(runs):
    assert "OMP_NUM_THREADS" not in os.environ, "this measures the default use of the cores"
    models = {Path(run).name: pfp.load(run) for run in runs}
    plans = {name: plan_seconds(model) for name, model in models.items()}
    alone = {name: evaluation_seconds(model) for name, model in models.items()}
    with training_job():
        beside = {name: evaluation_seconds(model) for name, model in models.items()}

    rows = []
    for name in models:
        seconds = [f"{alone[name]:.1f}", f"{beside[name]:.1f}", f"{beside[name] / alone[name]:.1f}"]
        rows.append([f"`{name}`", spread(plans[name], digits=3), *seconds])
    header = ["Model", "Seconds a plan", f"Seconds for {EPISODES} episodes", "Beside a training job", "Ratio"]
    publish("planning_speed", header, *rows)


if __name__ == "__main__":
    main(sys.argv[1:])
