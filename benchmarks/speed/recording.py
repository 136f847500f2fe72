"""What recording two 640x480 cameras costs, and what it keeps. The frames are Lift's, with a sensor's noise added.

python -m benchmarks.speed.recording FOLDER loop [--seconds 60]   # bytes, memory and missed ticks of `pfp run` at 50 Hz
python -m benchmarks.speed.recording FOLDER quality               # how far the stored frames are from the camera's
python -m benchmarks.speed.recording FOLDER kills [--kills 30]    # what SIGKILL loses
"""

import argparse
import itertools
import math
import multiprocessing
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import pfp
from benchmarks.lerobot_files import CAMERAS, STATE
from benchmarks.scores.camera_loop import RUN_NAME, record_with_recorder, train
from pfp.core.storage import build_once
from pfp.data.formats.video import resize_frames
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.ticker import Ticker
from pfp.deploy.robot.wiring import Wiring

HZ = 50
NOISE = 3  # Its standard deviation, in levels of 255.
TRAINED_SIZE = (120, 160)  # What `real_rgb` shrinks the frames to.


def camera_steps(data, noise=NOISE):
    """Return one demonstration's steps, played forwards and then backwards, so that they can be repeated."""
    episodes = pfp.open_episodes(data)
    generator = np.random.default_rng(0)
    columns = {name: episodes.read(name, 0) for name in episodes.columns}
    for frame in itertools.chain(*(columns[camera] for camera in CAMERAS)):
        frame[:] = np.rint(frame + generator.normal(0, noise, frame.shape)).clip(0, 255)
    length = episodes.lengths[0]
    return [
        {name: rows[step] for name, rows in columns.items()} for step in [*range(length), *range(length - 2, 0, -1)]
    ]


def megabytes(path):
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) / 1e6


class Rig:
    """A robot that shows recorded steps over and over, and notes the memory in use once a second."""

    def __init__(self, wiring, steps):
        self.observation_features = wiring.features({key: values.shape for key, values in steps[0].items()})
        self.action_features = dict.fromkeys(wiring.commands, float)
        self._readings = enumerate(itertools.cycle(map(wiring.readings, steps)))
        self.megabytes = []

    def connect(self):
        self._started = time.process_time()

    def disconnect(self):
        self.cpu_seconds = time.process_time() - self._started

    def begin_episode(self, seed):
        return {}

    def episode_outcome(self):
        return {"done": False}

    def get_observation(self):
        step, readings = next(self._readings)
        if step % HZ == 0:
            self.megabytes.append(psutil.Process().memory_info().rss / 1e6)
        return readings

    def send_action(self, action):
        return action


def loop(data, folder, scratch, seconds):
    run = folder / RUN_NAME
    if not (run / "final").exists():
        train(data, folder, "2ba")
    wiring = Wiring(PolicyFacts.of(pfp.load(run)), {})
    steps = camera_steps(data)
    keys = [f"checkpoint={run}", f"control_hz={HZ}", f"seconds={seconds}", "meanings.*=change", "release=anywhere"]
    for record in ([], [f"record={scratch}/loop.zarr"]):
        robot = Rig(wiring, steps)
        report = pfp.drive(robot, [*keys, *record])
        timing = report["timing"]
        print(
            f"{'recording' if record else 'policy alone'}: {timing['missed']} of {timing['ticks']} ticks missed, "
            f"{report['episodes'][0]['late_steps']} late steps, {robot.cpu_seconds / seconds:.2f} cores, "
            f"{robot.megabytes[seconds // 6]:.0f} MB after a sixth of the time and {robot.megabytes[-1]:.0f} at the end"
        )
    print(f"stored: {megabytes(scratch / 'loop.zarr'):.1f} MB")


def psnr(frames, others):
    return 10 * np.log10(255**2 / np.mean(np.square(frames.astype(np.float32) - others)))


def quality(data, scratch):
    for noise in (0, NOISE):
        steps = camera_steps(data, noise)
        with pfp.Recorder(scratch / f"{noise}.zarr", HZ) as recorder:
            for step in steps:
                recorder.add(step)
        for camera in CAMERAS:
            shown = np.stack([step[camera] for step in steps])
            stored = pfp.open_episodes(scratch / f"{noise}.zarr").read(camera, 0)
            shrunk = psnr(resize_frames(shown, TRAINED_SIZE), resize_frames(stored, TRAINED_SIZE))
            kilobytes = 1e3 * megabytes(scratch / f"{noise}.zarr/videos/{camera}") / len(steps)
            print(f"noise {noise}, {camera}, {len(steps)} frames: {kilobytes:.1f} KB a frame, ", end="")
            print(f"PSNR {psnr(shown, stored):.1f} dB, and {shrunk:.1f} dB at the size that training sees")


def record_until_killed(path, steps, added):
    """Record episodes of 4 s, and count the steps in `added`."""
    ticker = Ticker(Clock(), HZ, patience=math.inf)
    with pfp.Recorder(path, HZ) as recorder:
        for step in itertools.cycle(steps):
            ticker.wait()
            recorder.add({**step, "count": added.value})
            added.value += 1
            if recorder.open_steps == 4 * HZ:
                recorder.end_episode(success=True)


def kills(data, scratch, count):
    steps = camera_steps(data)
    context = multiprocessing.get_context("fork")
    path = scratch / "killed.zarr"
    generator = np.random.default_rng(0)
    lost = []
    stored = 0
    for _ in range(count):
        added = context.RawValue("i", stored)
        process = context.Process(target=record_until_killed, args=(path, steps, added))
        process.start()
        time.sleep(generator.uniform(2, 6))
        assert process.is_alive()
        process.kill()
        process.join()
        episodes = pfp.open_episodes(path)
        stored = int(episodes.lengths.sum())
        lost.append((added.value - stored) / HZ)
    for episode, length in enumerate(episodes.lengths):
        attributes = episodes.episode_metadata(episode)
        assert (attributes["success"] and length == 4 * HZ) or attributes["stopped_by"]
        assert all(len(episodes.read(name, episode)) == length for name in (STATE, *CAMERAS))
    counts = np.concatenate([episodes.read("count", episode) for episode in range(len(episodes))])
    assert counts.tolist() == list(range(stored))
    print(f"{count} kills lost {np.median(lost):.2f} s in the median, and {max(lost):.2f} s at most")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["loop", "quality", "kills"])
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--kills", type=int, default=30)
    arguments = parser.parse_args()
    folder = arguments.folder
    data = build_once(folder / "exact.zarr", partial(record_with_recorder, count=3, video=False))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        if arguments.part == "loop":
            loop(data, folder, Path(scratch), arguments.seconds)
        elif arguments.part == "quality":
            quality(data, Path(scratch))
        else:
            kills(data, Path(scratch), arguments.kills)


if __name__ == "__main__":
    main()
