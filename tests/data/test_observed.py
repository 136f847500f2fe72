"""What is observed unasked, and that advice on what to observe keeps the sensors."""

import logging

import numpy as np
import pytest

import pfp
from tests.data.advice import advised, with_advice
from tests.data.checks.test_meaning import job_of
from tests.data.formats.test_formats import pictures
from tests.data.test_kinds import depths_in_millimetres, floats, written

CAMERA = ["dataset.intrinsics.depth=[30,30,16,12]", "dataset.depth_scale.depth=0.001"]


def test_commands_are_not_observed_and_all_that_is_left_out_is_listed(tmp_path, caplog):
    commands = {name: floats(40, 2, 6) for name in ("action.force", "target_force", "wrenchCmd", "next_tactile")}
    commands["desired_force"] = floats(40, 16, 6)
    others = {"xela": floats(40, 4, 4, 3), "effort": floats(40, 7), "pad_mask": floats(40, 4)}
    felt = {"reaction_force": floats(40, 2, 6), "tactile": floats(40, 48)}
    path = written(tmp_path / "a", **commands, **others, **felt)
    with caplog.at_level(logging.INFO, "pfp"):
        assert set(job_of(path).spec.keys) == {"state", *felt}
    line = next(message for message in caplog.messages if message.startswith("Not observed"))
    assert all(name in line for name in [*commands, *others])
    declared = job_of(path, "dataset.kinds.effort=vector", "dataset.kinds.target_force=vector")
    assert set(declared.spec.keys) == {"state", "effort", *felt}
    assert job_of(path, "obs_keys=[state,target_force]").spec.keys == ("state", "target_force")


@pytest.mark.parametrize(
    ("columns", "words", "said"),
    [
        ({"depth": depths_in_millimetres()}, [*CAMERA, "obs_mode=depth"], "set obs_mode=pcd"),
        ({"depth": depths_in_millimetres(), "front": pictures(40)}, [*CAMERA, "obs_mode=rgbd"], "makes a cloud"),
        ({"depth": depths_in_millimetres()}, ["obs_mode=rgb"], "set obs_mode=depth"),
        ({"depth": floats(40, 2, 16, 20)}, ["obs_mode=depth"], "a column of its own"),
        ({"depth": floats(40, 2, 16, 20), "x": floats(40, 20, 2)}, [], "a column of its own"),
        ({"front": pictures(40), "tactile": floats(40, 4, 12)}, ["obs_mode=pcd"], "expected clouds"),
        ({}, ["obs_mode=rgb"], "set obs_mode=state"),
    ],
)
def test_the_advice_for_a_mode_that_the_data_lacks_keeps_every_sensor(tmp_path, columns, words, said):
    path = written(tmp_path / "a", **columns)
    with pytest.raises(pfp.PfpError, match=said) as refusal:
        job_of(path, *words)
    advice = advised(str(refusal.value))[0]
    assert set(job_of(path, *with_advice(words, advice)).spec.keys) == {"state", *columns}


def test_the_advice_for_an_unclear_state_keeps_the_sensor(tmp_path):
    path = written(tmp_path / "a", proprio=np.ones((40, 2)), depth=depths_in_millimetres())
    with pytest.raises(pfp.PfpError, match=r"obs_keys=\[state,depth\]"):
        job_of(path, *CAMERA, "obs_mode=depth")
