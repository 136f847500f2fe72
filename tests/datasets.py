"""Small synthetic datasets, written with zarr itself and not with pfp's writer."""

import numpy as np
import zarr
from scipy.spatial.transform import Rotation


def write(path, episodes, zarr_format=2):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    store_all = {"write_empty_chunks": True}
    for key in episodes[0]:
        values = np.concatenate([episode[key] for episode in episodes])
        root.create_array(f"data/{key}", data=values, chunks=(16, *values.shape[1:]), config=store_all)
    lengths = [len(next(iter(episode.values()))) for episode in episodes]
    root.create_array("meta/episode_ends", data=np.cumsum(lengths))
    return path


def numbered_episodes(lengths):
    """`state` is 100 * episode + step, and `action` its negative."""
    states = [100.0 * episode + np.arange(length, dtype=np.float32)[:, None] for episode, length in enumerate(lengths)]
    return [{"state": state, "action": -state} for state in states]


def arm_episodes(count=6, seed=0):
    """PointFlowMatch's layout: 10-D poses that approach a blob of points, and no action column."""
    generator = np.random.default_rng(seed)
    episodes = []
    for index in range(count):
        length = 12 + index
        target = generator.uniform(0.2, 0.6, 3)
        progress = np.linspace(0, 1, length)[:, None]
        rotations = Rotation.from_rotvec(progress * generator.normal(0, 0.5, 3)).as_matrix()
        poses = np.hstack([progress * target + 0.1, rotations[:, :, 0], rotations[:, :, 1], progress < 0.7])
        clouds = target + generator.normal(0, 0.02, (length, 40, 3))
        episodes.append({"robot_state": poses.astype(np.float32), "pcd_xyz": clouds.astype(np.float32)})
    return episodes


def pusht_episodes(count=6):
    """Random walks with Push-T's columns."""
    generator = np.random.default_rng(0)
    episodes = []
    for index in range(count):
        positions = generator.uniform(150, 350, 4) + np.cumsum(generator.normal(0, 8, (16 + index, 4)), axis=0)
        states = np.hstack([positions, generator.uniform(0, 6, (len(positions), 1))]).astype(np.float32)
        episodes.append({"state": states, "action": (states[:, :2] + generator.normal(0, 9, (len(states), 2)))})
    return episodes


def robot_episodes(count=12, seed=0, length=12):
    """DP3's layout: Euler poses that point down and go to a coloured blob. An action is the next pose."""
    generator = np.random.default_rng(seed)
    episodes = []
    for _ in range(count):
        progress = np.linspace(0, 1, length + 1)[:, None]
        target = generator.uniform([0.3, -0.2, 0.1], [0.7, 0.2, 0.2])
        tilts = Rotation.from_rotvec(generator.normal(0, 0.03, (length + 1, 3)) + progress * [0, 0, target[1]])
        angles = (tilts * Rotation.from_rotvec([np.pi, 0, 0])).as_euler("xyz")
        poses = np.hstack([(1 - progress) * [0.5, 0, 0.4] + progress * target, angles, progress < 0.7]).astype(
            np.float32
        )
        points = target + generator.normal(0, 0.02, (length, 40, 3))
        colors = generator.integers(0, 256, (length, 40, 3))
        clouds = np.concatenate([points, colors], axis=-1).astype(np.float32)
        episodes.append({"state": poses[:-1], "point_cloud": clouds, "action": poses[1:]})
    return episodes
