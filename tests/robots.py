"""A seeded family of healthy made-up robots, each with what is true of its recording."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from pfp.data.writing.writer import write_zarr

TURNS = {"angle": 2 * np.pi, "angle_deg": 360.0, "angle_4096": 4096.0}
STROKES = (0.08, 1.0, 6.2, 100.0, 355.0, 4000.0)  # Metres, a share, centimetres, percent, and near a turn.
STEPS = 120


@dataclass
class Robot:
    """`words` and `meanings` have an item for each entry of an action. `waits` are the episodes' idle steps."""

    episodes: list[dict]
    names: dict | None
    words: list[str]
    meanings: list[str]
    waits: list[int]

    def write(self, path):
        write_zarr(path, self.episodes, {"control_hz": 30, **({"names": self.names} if self.names else {})})
        return path


def delayed(values, steps):
    return np.concatenate([np.repeat(values[:1], steps, axis=0), values[: len(values) - steps]])


def robot(seed):
    """Draw an arm of four joints whose leader is 1 to 4 frames ahead, with a snapping gripper.

    It may have a wrist that wraps, a noisy and sluggish follower, a force sensor, a mobile base and an idle start.
    """
    generator = np.random.default_rng(seed)
    word = list(TURNS)[seed % 3]
    turn = TURNS[word]
    lead = 1 + seed % 4
    stroke = generator.choice(STROKES)
    wraps, is_real, echoes, feels, drives, has_odometry, is_named, idles = generator.random(8) < 0.5
    lowest = 0 if word == "angle_4096" or generator.random() < 0.5 else -turn / 2
    episodes = []
    waits = []
    for _ in range(10):
        waits.append(int(generator.integers(20, 40)) * idles)
        time = np.maximum(np.arange(STEPS) - waits[-1], 0)[:, None]
        swings = np.sin(time * generator.uniform(0.04, 0.09, 4) + generator.uniform(0, 6, 4))
        leader = lowest + turn * (0.5 + 0.15 * swings)
        if wraps:
            leader[:, 3] = lowest + turn * (0.9 + generator.uniform(0.002, 0.005) * time[:, 0])
        follower = delayed(leader, lead)
        if is_real:
            follower = follower[0] + lfilter([0.6], [1, -0.4], follower - follower[0], axis=0)
            follower += generator.normal(0, 2e-4 * turn, follower.shape)
        arms = [(angles - lowest) % turn + lowest for angles in (leader, follower)]
        if word == "angle_4096":
            arms = [np.floor(angles) for angles in arms]

        is_open = (time < generator.integers(20, 35)) | (time > generator.integers(55, 70))
        grip = stroke * np.abs(is_open + is_real * generator.normal(0, 0.003, is_open.shape))
        action = [arms[0], grip]
        state = [arms[1], grip if echoes else delayed(grip, lead)]
        if drives:
            speeds = generator.uniform(0.1, 0.4, 2) * np.sin(np.pi * time / time.max() * [1, 2])
            action.append(speeds)
            state.append(delayed(speeds, 1).cumsum(axis=0) / 30 if has_odometry else delayed(speeds, 1))
        episodes.append({"state": np.hstack(state), "action": np.hstack(action)})
        if feels:
            force = generator.normal(0, 0.2, (STEPS, 3))
            touch = generator.integers(60, 100)
            force[touch : touch + 2, 2] += generator.uniform(15, 45) * np.array([1, 0.4])
            episodes[-1]["state"] = np.hstack([*state, force])

    motors = [f"{joint}.pos" for joint in ("pan", "lift", "elbow", "roll", "gripper")]
    base = ["x.vel", "theta.vel"] * int(drives)
    readings = motors + (["x", "theta"] if drives and has_odometry else base) + ["fx", "fy", "fz"] * int(feels)
    names = {"action": motors + base, "state": readings} if is_named else None
    words = ["other"] * 3 + [word if wraps else "other"] + ["other"] * (1 + len(base))
    return Robot(episodes, names, words, ["target"] * 5 + ["speed"] * len(base), waits)
