"""A seeded family of sound recordings of a made-up arm that a person drives, with the habits of real ones."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from tests.robots import delayed

REST = np.array([0.0, -100.0, 95.0, 50.0, 0.0, 0.0])  # Five joints in degrees, and a gripper in percent.
PICK = np.array([35.0, 20.0, 10.0, 90.0, 20.0, 0.0])
PLACE = np.array([-20.0, 25.0, 20.0, 70.0, -10.0, 0.0])
OPEN = np.array([0, 0, 0, 0, 0, 60.0])


def recording(seed, count=None):
    """Return the episodes of a pick and place, and their rate in Hz.

    The operator's pace varies from move to move, and a few episodes are done in 60% of the time. The follower trails
    its leader by 0.03 to 0.5 s. The arm may return to its rest, wait at either end, and have two ways to the object.
    """
    rng = np.random.default_rng(seed)
    hz = (10, 15, 30, 50)[seed % 4]
    lag = max(1, round(rng.uniform(0.03, 0.5) * hz))
    returns, is_sluggish, waits_at_end, has_two_ways, sends_changes = rng.random(5) < [0.7, 0.5, 0.5, 0.3, 0.25]
    scatter = rng.choice([3, 10])
    episodes = []
    for number in range(count or rng.choice([10, 20, 50])):
        start, end = REST + rng.normal(0, 1, (2, 6))
        pick, place = np.array([PICK, PLACE]) + rng.normal(0, scatter, (2, 6)) * (OPEN == 0)
        above = (start + pick) / 2 + has_two_ways * rng.choice([-40, 40]) * np.eye(6)[0]
        poses = [start, start, above, pick + OPEN, pick, place, place + OPEN, *([end] * int(returns))]
        seconds = np.array([0.4, 1, 1, 0.6, 2, 0.6, 1.5][: len(poses) - 1]) * rng.lognormal(0, 0.25, len(poses) - 1)
        seconds *= 0.6 if number % 8 == 3 else 1
        times = np.cumsum([0, *seconds, 0.6 + waits_at_end * rng.exponential(1.0)])
        steps = np.arange(0, times[-1], 1 / hz)
        leader = np.stack([np.interp(steps, times, joint) for joint in np.transpose([*poses, poses[-1]])], axis=1)
        is_moving = np.abs(np.gradient(leader, axis=0)).sum(axis=1, keepdims=True) > 0
        tremor = is_moving * rng.normal(0, 0.4 * np.sqrt(hz), leader.shape)
        leader = gaussian_filter1d(leader + tremor, 0.12 * hz, axis=0, mode="nearest")

        follower = delayed(leader, max(1, lag // 2) if is_sluggish else lag)
        if is_sluggish:
            kept = lag / (lag + 2)
            follower = follower[0] + lfilter([1 - kept], [1, -kept], follower - follower[0], axis=0)
        follower = np.round((follower + rng.normal(0, 0.04, follower.shape)) / 0.088) * 0.088  # An encoder's ticks.
        action = np.diff(leader, axis=0, prepend=leader[:1]) if sends_changes else leader
        episodes.append({"state": follower, "action": action})
    return episodes, hz
