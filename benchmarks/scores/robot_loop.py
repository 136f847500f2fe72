"""The real-robot path, with Lift standing in for the robot.

Rewrites Lift's demonstrations with Euler angles and deltas, trains `real_pcd` on them, and drives the simulator from
a loop of its own that hands the Controller uncropped clouds.

    python -m benchmarks.scores.robot_loop FOLDER [--episodes 100]
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import pfp
from pfp.core.scores import wilson_interval
from pfp.geometry.poses import pack_pose, unpack_pose
from pfp.tasks.base import FIRST_REPORT_SEED
from pfp.tasks.robosuite.task import LiftTask

TASK = LiftTask()
SETTINGS = [
    "+experiment=real_pcd",
    "dataset.state_layout=[position,euler,gripper]",
    "dataset.action_layout=[delta_position,delta_euler,gripper]",
    f"dataset.crop_box={list(TASK.scene.workspace[0])}",
]


def euler_state(pose):
    """The gripper points down, so its roll keeps jumping between π and -π."""
    position, rotation, openness = unpack_pose(pose)
    return np.concatenate([position, Rotation.from_matrix(rotation).as_euler("xyz"), [openness]])


def rewrite(path):
    demos = pfp.open_episodes(TASK.data_path())
    with pfp.Recorder(path, TASK.control_hz) as recorder:
        for episode in range(len(recorder), len(demos)):
            columns = (demos.read(key, episode) for key in ("robot_state", "pcd_xyz", "action"))
            for pose, cloud, target in zip(*columns, strict=True):
                state = euler_state(pose)
                wanted = euler_state(target)
                recorder.add({"state": state, "point_cloud": cloud}, np.append(wanted[:6] - state[:6], wanted[6]))
            recorder.end_episode()


def succeeds(robot, env, seed):
    frame, _ = env.reset(seed=seed)
    robot.reset(seed=seed)
    for _ in range(TASK.max_steps):
        state = euler_state(frame["robot_state"])
        action = robot.act({"state": state, "point_cloud": env.raw_cloud()} if robot.wanted_keys else {})
        rotation = Rotation.from_euler("xyz", state[3:6] + action[3:6]).as_matrix()
        frame, _, done, _, _ = env.step(pack_pose(state[:3] + action[:3], rotation, action[6]))
        if done:
            return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int, default=100)
    arguments = parser.parse_args()
    data = arguments.folder / "euler_deltas.zarr"
    count = arguments.episodes
    rewrite(data)
    where = [f"data_path={data}", f"ckpt_dir={arguments.folder}", "run_name=euler_deltas"]
    subprocess.run([sys.executable, "-m", "pfp", "train", *SETTINGS, *where], check=True)

    robot = pfp.Controller(pfp.load(arguments.folder / "euler_deltas"), clamp=True)
    with TASK.env_factory()() as env:
        env.wanted_keys = ["robot_state"]
        successes = sum(succeeds(robot, env, FIRST_REPORT_SEED + index) for index in range(count))
    print("success {}/{} (95% interval {:.1%} to {:.1%})".format(successes, count, *wilson_interval(successes, count)))


if __name__ == "__main__":
    main()
