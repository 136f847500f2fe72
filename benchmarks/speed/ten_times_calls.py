"""The programs of ten_times.py that are no commands: those that call pfp's functions, and those that make inputs.

python -m benchmarks.speed.ten_times_calls FUNCTION plain|cameras 1|10 [WORD ...]
"""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import pfp
from benchmarks.speed.ten_times_rows import KINDS

HZ = 30
STATE = "observation.state"
MOTORS = [f"{joint}.pos" for joint in ("pan", "lift", "elbow", "wrist", "roll", "gripper")]
CAMERAS = ("observation.images.front", "observation.images.wrist")
HEIGHT = 240
WIDTH = 320
# Episodes, and steps in each.
RECORDING = {"plain": (50, 300), "cameras": (5, 60)}
LONG = {"plain": (3, 5000), "cameras": (3, 60)}
DENOISER_WIDTHS = {1: 256, 10: 860}  # For about ten times its parameters.
UNET_WIDTHS = {1: (128, 256, 512), 10: (400, 808, 1624)}
FEW_ROLLOUTS = ["rollout.episodes=0", "rollout.final_episodes=5", "rollout.num_envs=5"]


def scene(rng):
    """Return a picture of twice a frame's size, with blotches of colour, and grain."""
    colors = rng.integers(30, 225, (12, 16, 3), np.uint8)
    blotches = Image.fromarray(colors).resize((2 * WIDTH, 2 * HEIGHT))
    return np.asarray(blotches) + rng.integers(0, 8, (2 * HEIGHT, 2 * WIDTH, 1), np.uint8)


def arm_episodes(kind, count, length, seed=0):
    """Yield each episode's (observation, action) pairs. Six joints follow smooth targets, and turn the cameras."""
    rng = np.random.default_rng(seed)
    scenes = {camera: scene(np.random.default_rng(index)) for index, camera in enumerate(CAMERAS) if kind == "cameras"}

    def steps(targets, joints):
        for target, state in zip(targets, joints, strict=True):
            observation = {STATE: state}
            for index, (camera, picture) in enumerate(scenes.items()):
                top, left = ((0.5 + state[2 * index : 2 * index + 2] / 100) * (HEIGHT, WIDTH)).astype(int)
                observation[camera] = picture[top : top + HEIGHT, left : left + WIDTH]
            yield observation, target

    for _ in range(count):
        seconds = np.arange(length + 2)[:, None] / HZ
        path = 40 * np.sin(seconds * rng.uniform(0.3, 1.5, 6) + rng.uniform(0, 6, 6))
        yield steps(np.float32(path[2:]), np.float32(path[:-2] + rng.normal(0, 0.05, (length, 6))))


def record(path, episodes, has_actions=True):
    names = {STATE: MOTORS, "action": MOTORS} if has_actions else {STATE: MOTORS}
    with pfp.Recorder(path, HZ, names, wait=True) as writer:
        for steps in episodes:
            for observation, action in steps:
                writer.add(observation, action if has_actions else None)
            writer.end_episode()


def act(robot, kind, n):
    for steps in arm_episodes(kind, 5 * n, 60, seed=1):
        robot.reset()
        for observation, _ in steps:
            robot.act(observation)


# Public functions


def recorder(kind, n):
    count, length = RECORDING[kind]
    record(f"recording{n}.zarr", arm_episodes(kind, n * count, length))


def open_episodes(kind, n):
    episodes = pfp.open_episodes(f"lerobot{n}")
    for episode in range(len(episodes)):
        for key in episodes.columns:
            episodes.read(key, episode)


def train(kind, n):
    pfp.train([f"data_path=long{n}.zarr", "max_duration=20ba", f"run_name=long{n}"])


def evaluate(kind, n):
    pfp.evaluate(f"ckpt/long{n}", [f"data_path=long{n}.zarr", "out=out"])


def improve(kind, n):
    keys = ["run_name=reach", "out_name=corrected", "method=corrections", "rounds=1", f"episodes={n}"]
    pfp.improve([*keys, 'train=["max_duration=10ba","rollout.final_episodes=1","rollout.max_steps=60"]'])


def drive(kind, n, *words):
    pfp.drive(None, [*words, "run_name=a", f"episodes={4 * n}", "record=out.zarr"])


def trial(kind, n, *words):
    pfp.trial(None, words)


def controller(kind, n):
    act(pfp.Controller(pfp.load("arm-models/width1")), kind, n)


def exported_controller(kind, n):
    act(pfp.ExportedController("width1.onnx"), kind, n)


def remote_controller(kind, n, address):
    with pfp.RemoteController(address) as robot:
        act(robot, kind, n)


def load(kind, n):
    pfp.load(f"arm-models/width{n}")


def register(kind, n):
    for number in range(100 * n):
        pfp.register("task", f"task_{number}")(type(f"Task{number}", (pfp.GymTask,), {}))


# Inputs


def write_long(kind, n):
    count, length = LONG[kind]
    record(f"long{n}.zarr", arm_episodes(kind, count, n * length))


def write_videos(kind, n):
    record(f"videos{n}.zarr", arm_episodes(kind, 2 * n, 60, seed=2), has_actions=False)


def train_arm_models(kind, n):
    keys = ["data_path=recording1.zarr", "max_duration=2ba", "ckpt_dir=arm-models"]
    for size, width in DENOISER_WIDTHS.items():
        pfp.train([*keys, f"denoiser.width={width}", f"run_name=width{size}"])
    if kind == "cameras":
        pfp.train([*keys, "model=uwm", "backbone=cnn", "model.images.size=64", "run_name=uwm"])


def train_wall_models(kind, n):
    keys = ["task=wall", *KINDS[kind]["observing"].split(), "data_path=wall1.zarr", "max_duration=5ba", *FEW_ROLLOUTS]
    keys += ["task.goal_source=random_actions", "task.goal_steps=4"]  # So near that an untrained policy may succeed.
    for seed, name in enumerate("ab"):
        pfp.train([*keys, f"seed={seed}", "ckpt_dir=wall-models", f"run_name={name}"])


def train_reach_model(kind, n):
    task = ["task=metaworld", "task.tasks=reach", "task.demos=2", *KINDS[kind]["observing"].split()]
    pfp.train([*task, "max_duration=2ba", "rollout.episodes=0", "run_name=reach"])


def copy_runs(kind, n):
    """The copies are of five settings, and as many seeds as it takes."""
    for number in range(10 * n):
        file = shutil.copytree("wall-models/a", Path(f"runs{n}/{number}"), symlinks=True) / "run.json"
        run = json.loads(file.read_text())
        run["config"].update(seed=number // 5, grad_clip_norm=1.0 + number % 5, run_name=str(number))
        file.write_text(json.dumps(run))


def write_suite(kind, n):
    protocol = ["task=wall", *KINDS[kind]["observing"].split(), "task.demos=10", *FEW_ROLLOUTS]
    suite = {"overrides": protocol, "task_key": "task.goal_source", "tuning_tasks": [], "published": {"state": 0}}
    Path("conf/suite").mkdir(parents=True)
    Path("conf/suite/wall.yaml").write_text(json.dumps({**suite, "published_by": "Nobody", "published_note": ""}))


def write_checkpoints(kind, n):
    """Write Diffusion Policy's files for Push-T, with random weights."""
    from tests.importing import sources, test_import

    Path("checkpoints").mkdir()
    for size, widths in UNET_WIDTHS.items():
        with mock.patch.object(sources, "WIDTHS", widths), mock.patch.dict(sources.UNET, down_dims=list(widths)):
            config, state, *_ = test_import.image_policy() if kind == "cameras" else test_import.keypoint_policy()
        sources.write_diffusion_policy(f"checkpoints/{size}.ckpt", config, state)


if __name__ == "__main__":
    function, kind, size, *words = sys.argv[1:]
    globals()[function](kind, int(size), *words)
