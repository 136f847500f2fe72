"""robomimic files from robosuite's tasks beyond the three that pfp has experts for."""

import json
from contextlib import closing
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest

import pfp
from pfp.core.registry import build
from pfp.data.sampling.split import open_source
from pfp.data.settings import DatasetSettings
from pfp.sim.scene_cameras import Rendering
from pfp.tasks.robosuite.old_models import with_recorded_scene
from pfp.tasks.robosuite.robomimic_env import RecordedEnv, Recording
from tests.commands import command


def env_args(env_name):
    return {"env_name": env_name, "type": 1, "env_kwargs": {"robots": "Panda"}}


def write_raw(path, env_name, state, action_size, **attributes):
    with h5py.File(path, "w") as file:
        file["data/demo_0/states"] = [state] * 2
        file["data/demo_0/actions"] = np.zeros((2, action_size))
        file["data/demo_0"].attrs.update(attributes)
        file["data"].attrs["env_args"] = json.dumps(env_args(env_name))
    return path


def test_a_door_stands_where_an_older_model_file_put_it(tmp_path):
    with closing(RecordedEnv(Recording(env_args("Door"), None, {}), Rendering())) as env:
        env.reset(seed=5)
        env._env.sim.forward()
        sensed = env._read_sensors()
        model_file = env._env.sim.model.get_xml().replace("gripper0_right_", "gripper0_")
    task = build("task", {"name": "robomimic"})

    def remade(**attributes):
        path = write_raw(tmp_path / f"{len(attributes)}.hdf5", "Door", sensed["states"], 7, **attributes)
        with closing(task.regenerate(open_source(path, DatasetSettings(), allow_raw=True).train, "state")) as episodes:
            return episodes.read("object", 0)[0]

    np.testing.assert_allclose(remade(model_file=model_file)[:6], sensed["object"][:6], atol=1e-5)
    with pytest.raises(pfp.PfpError, match="does not say where the door stands"):
        remade()


def test_objects_take_their_recorded_size_and_the_robot_stays_as_it_is():
    template = """<mujoco><worldbody><body name="robot0_base" pos="{0} 0 0"/>
        <body name="cube" {1}><geom name="cube_g0" type="box" size="{0} {0} {0}"/></body></worldbody></mujoco>"""
    scene = with_recorded_scene(template.format(1, 'euler="0 0 1"'), template.format(2, 'quat="0 1 0 0"'))
    robot, cube = ElementTree.fromstring(scene).iter("body")
    assert (robot.get("pos"), cube.attrib, cube[0].get("size")) == (
        "1 0 0",
        {"name": "cube", "quat": "0 1 0 0"},
        "2 2 2",
    )


def test_converted_wipe_demonstrations_have_what_the_task_observes(capsys, tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", "Wipe", np.zeros(15), 6)
    assert command(capsys, "convert", f"data_path={raw}", "obs_mode=state", f"out={tmp_path}/new.hdf5").code == 0
    episodes = pfp.open_episodes(tmp_path / "new.hdf5")
    task = build("task", {"name": "robomimic"}).fitted_to(episodes)
    assert task.obs_keys(episodes, None) == ("robot0_eef_pos", "robot0_eef_quat", "object")


def test_an_environment_of_another_package_is_called_that(capsys, tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", "Coffee_D0", np.zeros(15), 7)
    outcome = command(capsys, "convert", f"data_path={raw}", "obs_mode=state", f"out={tmp_path}/new.hdf5")
    assert outcome.code == 2 and "'Coffee_D0', which robosuite" in outcome.err and "MimicGen" in outcome.err
