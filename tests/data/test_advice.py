"""Each alternative that a refusal of data offers trains when it is typed."""

import numpy as np
import pytest

from pfp.data.writing.writer import write_zarr
from tests import datasets
from tests.data.advice import advised
from tests.data.checks.test_meaning import STEPS, commanded, walks

REFUSALS = {}


def refused_for(cause):
    """Register a function that takes `write` (episodes and metadata to a path), and returns the words to refuse."""
    return lambda provoke: REFUSALS.setdefault(provoke.__name__, (provoke, cause))


def noise(*shape, high=4.0):
    return np.random.default_rng(0).uniform(0.1, high, (40, *shape))


def with_columns(**columns):
    return [{**episode, **columns} for episode in commanded(walks(4))]


def data(write, episodes, **metadata):
    return f"data_path={write(episodes, **metadata)}"


@refused_for(r"Cannot tell what 'left\.tip'")
def taxels_or_a_cloud(write):
    return [data(write, with_columns(**{"left.tip": noise(16, 3)}))]


@refused_for("Cannot tell what 'field'")
def forces_or_an_image(write):
    return [data(write, with_columns(field=noise(10, 14, 3, high=40)))]


@refused_for("cannot see grid")
def pressures_or_depths(write):
    return [data(write, with_columns(grid=noise(16, 16)))]


@refused_for("cannot see scan")
def a_large_array_alone(write):
    return [data(write, with_columns(scan=noise(20, 2)))]


@refused_for("unit in metres")
def whole_depths_for_a_cloud(write):
    depths = noise(16, 16, high=900).astype(np.uint16)
    return [data(write, with_columns(**{"top.depth": depths})), "dataset.intrinsics.top.depth=[20,20,8,8]"]


@refused_for("colours need")
def colours_that_are_not_there(write):
    return [data(write, with_columns(cloud=noise(20, 3))), "dataset.use_pc_color=true"]


@refused_for("expected one cloud")
def two_clouds(write):
    return [data(write, with_columns(cloud=noise(20, 3), wrist_cloud=noise(20, 3))), "obs_mode=pcd"]


@refused_for("expected one state")
def a_state_of_another_name(write):
    return [data(write, [{"joints": episode["state"], "action": episode["action"]} for episode in with_columns()])]


@refused_for("leaves nothing to observe")
def no_proprioception_and_nothing_else(write):
    return [data(write, with_columns()), "proprioception=false"]


@refused_for("has no column 'action'")
def actions_of_another_name(write):
    return [data(write, [{"state": episode["state"], "cmd": episode["action"]} for episode in with_columns()])]


@refused_for("also commands the robot")
def further_actions(write):
    return [data(write, with_columns(base_action=noise(2)), further_actions=["base_action"])]


@refused_for("wrist of the actions repeat.*pan, lift are on time")
def late_in_part(write):
    episodes = with_columns()
    for episode in episodes:
        episode["action"][:, 2] = episode["state"][:, 2]
    return [data(write, episodes, names={"action": ["pan", "lift", "wrist"]})]


@refused_for("a target in view")
def a_target_in_view_or_a_history(write):
    return [data(write, [{"state": np.hstack([path[:-1], path[1:]]), "action": path[1:]} for path in walks(4)])]


@refused_for("late by different numbers")
def late_in_one_dataset(write):
    late = [{"state": states, "action": states} for states in walks(4, first=10)]
    return [f"data_path=[{write(with_columns())},{write(late)}]"]


@refused_for(r"jumps from one end.*angle_1000:1")
def an_unusual_period(write):
    return [data(write, commanded([(900 + seed + 7.0 * STEPS[:, None]) % 1000 for seed in range(4)]))]


@refused_for("jumps from one end")
def a_wrap_or_a_snap(write):
    closing = np.interp(STEPS, [0, 10, 11, 20, 40], [0.02, 0.02, 6.2, 6.2, 1])[:, None]
    return [data(write, commanded([closing + 0.01 * seed for seed in range(4)]))]


@refused_for("spike.* in lift at step 20")
def a_spike(write):
    episodes = with_columns()
    episodes[1]["state"][20, 1] = 65535
    return [data(write, episodes, names={"state": ["pan", "lift", "wrist"]})]


@refused_for("stray points")
def stray_points(write):
    episodes = datasets.arm_episodes()
    for episode in episodes:
        episode["pcd_xyz"][5, 0] = 65.535
    return [data(write, episodes)]


@refused_for("Are they radians")
def radians_declared_as_degrees(write):
    return [data(write, commanded([0.1 * states[:, :1] for states in walks(4)])), "dataset.action_layout=[angle_deg]"]


@refused_for("different units")
def vectors_in_two_units(write):
    return [f"data_path=[{write(with_columns())},{write(commanded([57 * states for states in walks(4, first=9)]))}]"]


@refused_for("metres and millimetres")
def depths_in_two_units(write):
    return [f"data_path=[{write(with_columns(depth=noise(8, 8)))},{write(with_columns(depth=1000 * noise(8, 8)))}]"]


@refused_for("different rates")
def two_rates(write):
    return [f"data_path=[{write(with_columns(), control_hz=10)},{write(commanded(walks(4, first=9)), control_hz=30)}]"]


@refused_for("skips actions")
def a_stride_without_a_layout(write):
    return [data(write, with_columns()), "dataset.subs_factor=2"]


@refused_for("one number a step")
def a_weight_of_several_numbers(write):
    return [data(write, with_columns(scores=noise(2))), "dataset.sample_weight=scores"]


@pytest.mark.parametrize("name", REFUSALS)
@pytest.mark.long
def test_the_advice_of_a_refusal_works_when_it_is_typed(name, tmp_path, terminal):
    def write(episodes, **metadata):
        path = tmp_path / f"data_{len(list(tmp_path.glob('data_*')))}"
        write_zarr(path, episodes, metadata)
        return path

    provoke, cause = REFUSALS[name]
    assert terminal.after_each_advice(*provoke(write), match=cause)


def test_advice_is_read_as_a_shell_reads_it():
    message = "With a=1, it fails. If so, set b.c='d[0:1]' e=2. If not, name them, as in f=[g,h]."
    assert advised(message) == [["b.c=d[0:1]", "e=2"], ["f=[g,h]"]]
