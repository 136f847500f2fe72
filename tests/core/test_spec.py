import json

import pytest

from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec


def spec(**changes):
    return Spec((Observation("state", "vector", (7,)),), "action", 7, (-1, 0), (0, 1), **changes)


def test_a_layout_gives_each_part_its_columns():
    parts = Layout.parse(["delta_position", "axis_angle", "gripper:2"]).parts
    assert [(part.role, list(part.columns), part.delta) for part in parts] == [
        ("position", [0, 1, 2], True),
        ("rotation", [3, 4, 5], False),
        ("gripper", [6, 7], False),
    ]


@pytest.mark.parametrize(
    ("word", "message"), [("postion", "'position'"), ("rot6d:4", "always has 6"), ("other:0", "written")]
)
def test_a_wrong_layout_is_explained(word, message):
    with pytest.raises(PfpError, match=message):
        Layout.parse([word])


def test_a_spec_survives_json():
    layout = Layout.parse(["position", "euler", "gripper"])
    original = spec(stride=2, state_key="state", state_layout=layout, action_layout=layout, control_hz=10.0)
    assert Spec.from_json(json.loads(json.dumps(original.to_json()))) == original


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stride": 2}, "Declare dataset.action_layout"),
        ({"stride": 2, "action_layout": Layout.parse(["delta_position", "other:4"])}, "deltas"),
        ({"action_layout": Layout.parse(["position"])}, "covers 3 columns, but 'action' has 7"),
        ({"state_key": "state", "state_layout": Layout.parse(["position"])}, r"has shape \(7,\)"),
    ],
)
def test_what_needs_a_fitting_layout_is_refused_without(changes, message):
    with pytest.raises(PfpError, match=message):
        spec(**changes)


@pytest.mark.parametrize(
    "word", ["euler_ZYX_deg:3", "euler_deg:3", "delta_quaternion_wxyz:4", "rot6d_rows:6", "joints:7"]
)
def test_a_convention_survives_as_a_word(word):
    assert Layout.parse([word]).words() == [word]


@pytest.mark.parametrize("word", ["euler_xxy", "euler_xYz", "quaternion_xyz", "axis_angle_deg", "position_xyz"])
def test_an_unknown_convention_is_refused(word):
    with pytest.raises(PfpError, match=f"{word}' is wrong"):
        Layout.parse([word])
