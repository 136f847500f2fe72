from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pfp.control.hold_action import HoldAction
from pfp.control.interval import Interval
from pfp.core.columns import stated_meaning
from pfp.core.layouts import Layout
from pfp.deploy.robot.commands import Commands
from pfp.deploy.robot.step_limit import StepLimit
from pfp.geometry.rotations import from_rotation, to_rotation


def limit_of(words, recorded, typed=None, width=1e4, first_action=0.0, whole=False, control_hz=10):
    layout = Layout.parse(words)
    size = layout.size
    meanings = [stated_meaning(part, None).value for part in layout.part_of_each_column()]
    commands = Commands(
        [""] * size, layout, np.array(meanings), HoldAction.of(layout, meanings), {}, {}, np.zeros(size)
    )
    poses = SimpleNamespace(
        starts=np.full((1, size), first_action), commanded=Interval(np.zeros(size), np.full(size, width))
    )
    limits = np.full(size, recorded)
    facts = SimpleNamespace(
        max_change=limits, largest_steps=limits / 2, whole_actions=whole, spec=SimpleNamespace(control_hz=10)
    )
    return StepLimit(commands, poses, facts, typed, control_hz)


def followed(limit, start, action, steps):
    commands = [np.float32(start)]
    for _ in range(steps):
        commands.append(limit(np.float32(action), commands[-1]))
    return np.array(commands[1:])


def test_a_turn_or_a_sign_is_no_change_and_a_delta_is_limited_only_on_request():
    words = ["angle", "quaternion", "delta_other", "choice"]
    action = np.float32([-3.1, 0, 0, 0, -1, -5, 9])
    np.testing.assert_array_equal(followed(limit_of(words, 0.2), [3.1, 0, 0, 0, 1, 5, 0], action, 1)[0], action)
    limited = followed(limit_of(words, 0.2), action, [-2, 0.6, 0, 0, -0.8, 0, 0], 1)[0]
    np.testing.assert_allclose([limited[0], np.linalg.norm(limited[1:5])], [-2.9, 1], rtol=1e-6)
    assert followed(limit_of(words, 0.2, typed=1.0), [0, 0, 0, 0, 1, 0, 0], action, 1)[0, 5:].tolist() == [-1, 9]


@pytest.mark.parametrize(
    ("word", "start", "target", "expected"),
    [
        ("angle_4096", 4080, 100, [4090, 4, 14]),
        ("angle_4096", 15, 4000, [5, 4091, 4081]),
        ("angle_deg", 165, -150, [175, -175, -165]),
    ],
)
def test_a_limited_angle_stays_within_its_turn(word, start, target, expected):
    assert followed(limit_of([word], 10.0), [start], [target], 3).ravel().tolist() == expected
    path = np.ravel(list(limit_of([word], 20.0).slow_path(np.float32([start]), np.float32(expected[-1:]))))
    assert path.tolist() == expected


def test_a_speed_grows_as_in_the_data_and_falls_to_rest_at_once():
    assert followed(limit_of(["speed"], 0.25), [0], [1], 2).ravel().tolist() == [0.25, 0.5]
    assert followed(limit_of(["speed"], 0.25, first_action=0.5), [0], [1], 2).ravel().tolist() == [0.5, 1]
    assert followed(limit_of(["speed"], 0.25), [1], [-1], 2).ravel().tolist() == [0, -0.25]


@pytest.mark.parametrize("word", ["quaternion", "rot6d", "rot6d_rows", "euler"])
def test_a_slow_path_passes_through_valid_rotations_in_small_steps(word):
    (part,) = Layout.parse([word])
    ends = from_rotation(Rotation.from_euler("xyz", [[3.0, 0.1, 0.2], [-2.8, -0.3, 0.9]]), part).astype(np.float32)
    path = np.array([ends[0], *limit_of([word], 0.1).slow_path(*ends)])
    rotations = to_rotation(path, part)
    np.testing.assert_allclose(np.abs(from_rotation(rotations, part)), np.abs(path), atol=1e-5)
    assert (rotations[1:] * rotations[:-1].inv()).magnitude().max() < 0.15 and (path[-1] == ends[1]).all()


def test_whole_numbers_stay_whole_and_a_higher_rate_is_no_faster():
    ticks = limit_of(["joints"], 7.5, whole=True)
    assert followed(ticks, [0], [100], 2).ravel().tolist() == [7, 14]
    assert np.ravel(list(ticks.slow_path(np.float32([0]), np.float32([10])))).tolist() == [3, 7, 10]
    assert followed(limit_of(["joints"], 8.0, control_hz=40), [0], [100], 4)[-1] == 8
