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


def lift_the_cube(env):
    seen = env.reset()
    for step in range(34):
        move = np.clip(25 * (seen["cube_pos"] - seen["robot0_eef_pos"]), -1, 1) if step < 24 else [0, 0, 1]
        seen = env.step(np.array([*move, 0, 0, 0.1, 1 if step >= 18 else -1]))[0]
    assert env._check_success()


def main(folder):
    np.random.seed(0)
    settings = {"robots": ["Panda"], "controller_configs": robosuite.load_composite_controller_config(robot="Panda")}
    stored = json.dumps({"env_name": "Lift", **settings})
    env = robosuite.make("Lift", **settings, use_camera_obs=False, has_offscreen_renderer=False)
    recorder = DataCollectionWrapper(env, str(folder / "steps"))
    for _ in range(2):
        lift_the_cube(recorder)
    recorder.close()
    gather_demonstrations_as_hdf5(folder / "steps", str(folder), stored)
    sys.argv = ["convert_robosuite", "--dataset", str(folder / "demo.hdf5")]
    runpy.run_module("robomimic.scripts.conversion.convert_robosuite", run_name="__main__")

    env = robosuite.make("Lift", **settings, camera_names=CAMERAS, camera_heights=84, camera_widths=84)
    with h5py.File(folder / "demo.hdf5") as file:
        demo = file["data/demo_1"]
        env.reset_from_xml_string(env.edit_model_xml(demo.attrs["model_file"]))
        env.sim.set_state_from_flattened(demo["states"][20])
    env.sim.forward()
    np.savez(folder / "step20.npz", **env._get_observations(force_update=True))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
