"""The path from a real camera dataset to a robot, with Lift standing in for the robot.

Records Lift's scripted expert as a LeRobot dataset with two 640x480 videos, trains `real_rgb` on it with only the path
and a duration, and drives the simulator from a loop of its own that hands the Controller full-size frames.

    python -m benchmarks.scores.camera_loop FOLDER [--duration 1500ba] [--episodes 50] [--only record|train|play]
        [--recorder]
"""

import argparse
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torchvision  # noqa: F401  # It loads Triton, which crashes if Mesa has rendered in this process before.

import pfp
from benchmarks.lerobot_files import CAMERAS, HEIGHT, STATE, WIDTH, video_file, write_tables, write_video
from benchmarks.timing import children_cpu_seconds
from pfp.core.scores import wilson_interval
from pfp.core.storage import build_once
from pfp.tasks.base import FIRST_REPORT_SEED
from pfp.tasks.robosuite.task import LiftTask

TASK = LiftTask(image_size=[HEIGHT, WIDTH])
SIMULATOR_KEYS = dict(zip((STATE, *CAMERAS), TASK.keys_of_mode("rgb"), strict=True))  # By the dataset's names.
RUN_NAME = "real_rgb"


def open_simulator():
    return TASK.env_factory(list(SIMULATOR_KEYS.values()))()


def demonstration(env, seed):
    """Return the expert's steps under the dataset's names, or None if it fails."""
    expert = TASK.expert(seed)
    frame, _ = env.reset(seed=seed)
    steps = []
    for _ in range(TASK.max_steps):
        action = expert(frame)
        steps.append({"action": action, **{name: frame[key] for name, key in SIMULATOR_KEYS.items()}})
        frame, _, done, _, _ = env.step(action)
        if done:
            return steps
    return None


def demonstrations(count):
    """Yield the steps of so many successful episodes."""
    with open_simulator() as env:
        env.wanted_keys = [*SIMULATOR_KEYS.values(), TASK.scene.object_key]
        yield from itertools.islice(filter(None, (demonstration(env, seed) for seed in itertools.count())), count)


def record(root):
    fps = round(TASK.control_hz)
    episodes = []
    for number, steps in enumerate(demonstrations(TASK.demos)):
        for camera in CAMERAS:
            write_video(video_file(root, camera, number), [step[camera] for step in steps], fps)
        episodes.append({key: np.array([step[key] for step in steps]) for key in (STATE, "action")})
    write_tables(root, episodes, fps)


def record_with_recorder(path, count=TASK.demos, video=True):
    with pfp.Recorder(path, TASK.control_hz, video=video, wait=True) as recorder:
        for steps in demonstrations(count):
            for step in steps:
                recorder.add(step)
            recorder.end_episode()


def train(data, folder, duration):
    typed = ["+experiment=real_rgb", f"data_path={data}", f"max_duration={duration}"]
    where = [f"ckpt_dir={folder}", f"run_name={RUN_NAME}"]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "pfp", "train", *typed, *where], check=True)
    minutes = (time.perf_counter() - started) / 60
    print(f"training took {minutes:.1f} min, and {children_cpu_seconds() / 60:.1f} min of processor time")


def succeeds(robot, env, seed):
    env.wanted_keys = list(SIMULATOR_KEYS.values())
    frame, _ = env.reset(seed=seed)
    robot.reset(seed=seed)
    for _ in range(TASK.max_steps):
        action = robot.act({name: frame[SIMULATOR_KEYS[name]] for name in robot.wanted_keys})
        env.wanted_keys = [SIMULATOR_KEYS[name] for name in robot.wanted_keys]  # Rendering is most of the time.
        frame, _, done, _, _ = env.step(action)
        if done:
            return True
    return False


def play(run, count):
    robot = pfp.Controller(pfp.load(run))
    successes = 0
    with open_simulator() as env:
        for seed in range(FIRST_REPORT_SEED, FIRST_REPORT_SEED + count):
            try:
                has_succeeded = succeeds(robot, env, seed)
                print(f"seed {seed}: {'success' if has_succeeded else 'failure'}", flush=True)
                successes += has_succeeded
            except pfp.PfpError as error:
                print(f"seed {seed}: failure, stopped by the guard: {error}", flush=True)
    print("success {}/{} (95% interval {:.1%} to {:.1%})".format(successes, count, *wilson_interval(successes, count)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--duration", default="1500ba")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--only", choices=["record", "train", "play"])
    parser.add_argument("--recorder", action="store_true", help="record with pfp.Recorder, not as a LeRobot dataset")
    arguments = parser.parse_args()
    name, write = ("lift.zarr", record_with_recorder) if arguments.recorder else ("lift", record)
    data = build_once(arguments.folder / name, write)
    if arguments.only in (None, "train"):
        train(data, arguments.folder, arguments.duration)
    if arguments.only in (None, "play"):
        play(arguments.folder / RUN_NAME, arguments.episodes)


if __name__ == "__main__":
    main()
