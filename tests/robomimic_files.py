"""A robomimic file written by robosuite's and robomimic's own code, with frames from robosuite's own renderer.

It runs as a program, because robosuite fixes its OpenGL backend on import.
"""

import json
import runpy
import sys
from pathlib import Path

import h5py
import numpy as np
import robosuite
from robosuite.scripts.collect_human_demonstrations import gather_demonstrations_as_hdf5
from robosuite.wrappers import DataCollectionWrapper

CAMERAS = ["agentview", "robot0_eye_in_hand"]
GRASP_STEP = 18
LIFT_STEP = 24
EPISODE_STEPS = 34


def lift_the_cube(env):
    obs = env.reset()
    for step in range(EPISODE_STEPS):
        towards_cube = np.clip(25 * (obs["cube_pos"] - obs["robot0_eef_pos"]), -1, 1)
        move = towards_cube if step < LIFT_STEP else [0, 0, 1]
        turn = [0, 0, 0.1]
        gripper = 1 if step >= GRASP_STEP else -1
        obs, *_ = env.step(np.array([*move, *turn, gripper]))
    assert env._check_success()


def record_demos(folder, settings):
    """Write two demonstrations to `demo.hdf5`, as a user of robosuite and robomimic would."""
    env_info = json.dumps({"env_name": "Lift", **settings})
    env = robosuite.make("Lift", **settings, use_camera_obs=False, has_offscreen_renderer=False)
    recorder = DataCollectionWrapper(env, str(folder / "steps"))
    for _ in range(2):
        lift_the_cube(recorder)
    recorder.close()
    gather_demonstrations_as_hdf5(folder / "steps", str(folder), env_info)
    sys.argv = ["convert_robosuite", "--dataset", str(folder / "demo.hdf5")]
    runpy.run_module("robomimic.scripts.conversion.convert_robosuite", run_name="__main__")


def render_step_20(folder, settings):
    """Write what robosuite itself observes at one step of `demo_1` to `step20.npz`."""
    env = robosuite.make("Lift", **settings, camera_names=CAMERAS, camera_heights=84, camera_widths=84)
    with h5py.File(folder / "demo.hdf5") as file:
        demo = file["data/demo_1"]
        env.reset_from_xml_string(env.edit_model_xml(demo.attrs["model_file"]))
        env.sim.set_state_from_flattened(demo["states"][20])
    env.sim.forward()
    np.savez(folder / "step20.npz", **env._get_observations(force_update=True))


def main(folder):
    np.random.seed(0)
    settings = {"robots": ["Panda"], "controller_configs": robosuite.load_composite_controller_config(robot="Panda")}
    record_demos(folder, settings)
    render_step_20(folder, settings)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
