"""What recording two 640x480 cameras costs, and what it keeps. The frames are Lift's, with a sensor's noise added.

python benchmarks/recording.py FOLDER loop [--seconds 60]   # bytes, memory and missed ticks at 50 Hz, beside a policy
python benchmarks/recording.py FOLDER quality               # how far the stored frames are from the camera's
python benchmarks/recording.py FOLDER kills [--kills 30]    # what SIGKILL loses
"""

import argparse
import itertools
import multiprocessing
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from camera_loop import RUN_NAME, record_with_recorder, train
from lerobot_files import CAMERAS, STATE

import pfp
from pfp.core.storage import build_once
from pfp.data.formats.video import resize_frames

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


def ticks(count):
    """Yield, at each tick, how many were missed before it. After a late step the next ones are not hurried."""
    due = time.perf_counter()
    for _ in range(count):
        time.sleep(max(0, due - time.perf_counter()))
        missed = int((time.perf_counter() - due) * HZ)
        yield missed
        due += (1 + missed) / HZ


def loop(data, folder, scratch, seconds):
    if not (folder / RUN_NAME / "final").exists():
        train(data, folder, "2ba")
    robot = pfp.Controller(pfp.load(folder / RUN_NAME), background=True, guard=False, warn=False)
    steps = itertools.cycle(camera_steps(data))
    process = psutil.Process()
    for is_recorded in (False, True):
        robot.reset()
        robot.act(next(steps))
        missed = 0
        add_seconds = []
        memory = []
        started = time.process_time()
        with pfp.Recorder(scratch / f"{is_recorded}.zarr", HZ) as recorder:
            for tick, missed_before in enumerate(ticks(seconds * HZ)):
                missed += missed_before
                observation = {name: reading for name, reading in next(steps).items() if name != "action"}
                action = robot.act(observation)
                if is_recorded:
                    add_seconds.append(seconds_of(partial(recorder.add, observation, action)))
                if tick % HZ == 0:
                    memory.append(process.memory_info().rss / 1e6)
            cores = (time.process_time() - started) / seconds
            print(
                f"{'recording' if is_recorded else 'policy alone'}: {missed} of {seconds * HZ} ticks missed, ", end=""
            )
            print(f"{robot.late_steps} late chunks, {cores:.2f} cores")
            if is_recorded:
                print(f"end_episode took {1e3 * seconds_of(recorder.end_episode):.0f} ms")
    print(f"add took {1e3 * np.median(add_seconds):.2f} ms in the median, and {1e3 * max(add_seconds):.1f} ms at most")
    print(f"memory: {memory[len(memory) // 6]:.0f} MB after a sixth of the time, {memory[-1]:.0f} MB at the end")
    print(f"stored: {megabytes(scratch / 'True.zarr'):.1f} MB")


def seconds_of(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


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
    with pfp.Recorder(path, HZ) as recorder:
        for _, step in zip(ticks(10**9), itertools.cycle(steps)):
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
