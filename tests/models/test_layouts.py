"""Other robots' ways of writing states and actions."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pfp
from pfp.control.frames import prepare_frame
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import frames_of
from pfp.geometry.rotations import to_rotation
from pfp.training.job import load_job
from tests import datasets
from tests.commands import prepared, settings
from tests.models.test_contract import MOVED
from tests.tensors.test_rotations import FORMS


def rewritten(folder, form, delta=False, arms=1):
    """The overrides for `robot_episodes` in another layout. A second arm works 2 m away."""
    episodes = datasets.robot_episodes(count=4)
    for episode in episodes:
        state = episode["state"]
        action = episode["action"]
        now, then = (Rotation.from_euler("xyz", poses[:, 3:6]) for poses in (state, action))
        for key, position, rotation, apart in [
            ("state", state[:, :3], now, 2),
            ("action", action[:, :3] - delta * state[:, :3], then * now.inv() if delta else then, 0 if delta else 2),
        ]:
            rest = [FORMS[form](rotation), episode[key][:, 6:]]
            episode[key] = np.hstack([piece for arm in range(arms) for piece in (position + apart * arm, *rest)])
    state = ["position", form, "gripper"]
    action = [f"{'delta_' * delta}position", f"{'delta_' * delta}{form}", "gripper"]
    layouts = [f"dataset.state_layout={state * arms}", f"dataset.action_layout={action * arms}"]
    return [
        "task=real",
        "model.draws=1",
        f"data_path={datasets.write(folder, episodes)}",
        "dataset.train_fraction=1",
        *layouts,
    ]


@pytest.mark.parametrize("form", ["euler", "euler_ZYX_deg", "quaternion_wxyz", "axis_angle"])
def test_the_network_sees_the_same_whatever_the_layout(tmp_path, form):
    (model, batch), (plain, plain_batch) = (prepared(rewritten(tmp_path / name, name)) for name in (form, "rot6d"))
    features, target = model.training_inputs(batch)[:2]
    torch.testing.assert_close((features, target), plain.training_inputs(plain_batch)[:2], atol=2e-3, rtol=0)
    restored = model.preprocessor.restore_actions(target, features["anchor"])
    torch.testing.assert_close(restored, batch["action"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("delta", [False, True])
def test_each_of_two_arms_is_measured_from_itself(tmp_path, delta):
    model, batch = prepared(rewritten(tmp_path / "data", "quaternion", delta, arms=2))
    features, target = model.training_inputs(batch)[:2]
    first, second = model.preprocessor.actions.restore(target).chunk(2, dim=-1)
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)
    assert first[..., :3].abs().max() < 0.3
    torch.testing.assert_close(model.preprocessor.restore_actions(target, features["anchor"]), batch["action"])


@pytest.mark.parametrize(
    ("form", "delta"), [("rot6d", False), ("euler", False), ("quaternion", True), ("axis_angle", True)]
)
def test_a_rigid_motion_moves_each_sample_whole_and_differently(tmp_path, form, delta):
    overrides = rewritten(tmp_path / "data", form, delta)
    indices = np.zeros(400, int)
    still, moved = (load_job(settings(*overrides, *extra)) for extra in ([], MOVED))
    before, after = (job.data.train.gather(indices, rng_keys_at(0, np.arange(400))) for job in (still, moved))
    state_part = still.spec.state_layout.parts[1]
    action_part = still.spec.action_layout.parts[1]

    def seen_from_the_gripper(batch):
        state = batch["obs/state"][:, -1]
        action = batch["action"][:, 3]
        back = to_rotation(state[:, state_part.span], state_part).inv()
        target = to_rotation(action[:, action_part.span], action_part)
        point = batch["obs/point_cloud"][:, 0, 5] - state[:, :3]
        turn = back * target * back.inv() if delta else back * target
        return np.hstack(
            [
                back.apply(point),
                back.apply(action[:, :3] - (not delta) * state[:, :3]),
                turn.as_rotvec(),
                action[:, -1:],
            ]
        )

    np.testing.assert_allclose(seen_from_the_gripper(after), seen_from_the_gripper(before), atol=1e-5)
    shifts = (after["obs/state"] - before["obs/state"])[:, -1, :3]
    first, second = (to_rotation(batch["obs/state"][:, -1, state_part.span], state_part) for batch in (after, before))
    np.testing.assert_allclose([shifts.std(axis=0), (first * second.inv()).as_rotvec().std(axis=0) / 2], 0.1, rtol=0.12)


@pytest.mark.parametrize(
    ("form", "overrides", "message"),
    [
        (
            "euler_ZYX_deg",
            ["dataset.state_layout=[position,euler,gripper]"],
            "columns 3 to 5: an angle is .* euler_deg",
        ),
        ("euler", ["dataset.action_layout=[position,quaternion]"], "episode 0 .* quaternion .* length"),
        ("euler", ["dataset.action_layout=[rot6d,gripper]"], "not perpendicular"),
        ("euler_ZYX_deg", ["dataset.action_layout=[position,delta_euler,gripper]"], "a step turns by"),
        ("euler", [*MOVED, "dataset.action_layout=[joints:7]"], "joint angles cannot follow"),
        ("euler", [*MOVED, "dataset.action_layout=null"], "must both be declared"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(tmp_path, form, overrides, message):
    with pytest.raises(pfp.PfpError, match=message):
        load_job(settings(*rewritten(tmp_path / "data", form), *overrides))


@pytest.mark.parametrize("sampler", ["random", "voxel", "farthest"])
def test_a_raw_cloud_gives_the_tensor_that_training_saw(tmp_path, sampler):
    options = ["dataset.crop_box=[0,-1,0,1,1,0.5]", f"dataset.point_sampler={sampler}", "dataset.voxel_size=0.03"]
    job = load_job(
        settings(*rewritten(tmp_path / "data", "euler"), *options, "n_obs_steps=1", "dataset.use_pc_color=true")
    )
    keys = rng_keys_at(0, [0])
    stored = pfp.open_episodes(tmp_path / "data")
    clutter = np.vstack([np.random.default_rng(0).uniform(2, 3, (5000, 6)), np.full((9, 6), np.nan), np.zeros((9, 6))])
    raw = {"state": stored.read("state", 0)[0], "point_cloud": np.vstack([clutter, stored.read("point_cloud", 0)[0]])}
    seen = frames_of(job.data.train.gather(np.array([0]), keys))["point_cloud"][0, 0]
    np.testing.assert_array_equal(prepare_frame(job.spec, raw, keys)["point_cloud"], seen)
    distinct = np.unique(seen[:, :3], axis=0)
    assert sampler != "voxel" or len(np.unique(distinct // 0.03, axis=0)) == len(distinct)


@pytest.mark.parametrize(
    ("delta", "declared", "message"),
    [
        (True, "action_layout=[position,euler,gripper]", "Are they deltas?"),
        (False, "action_layout=[delta_position,euler,gripper]", "Are they absolute?"),
        (False, "state_layout=[position,euler_deg,gripper]", "Are they radians?"),
    ],
)
def test_an_unlikely_layout_is_refused(tmp_path, delta, declared, message):
    overrides = rewritten(tmp_path / "data", "euler", delta)
    load_job(settings(*overrides))
    with pytest.raises(pfp.PfpError, match=message):
        load_job(settings(*overrides, f"dataset.{declared}"))


def test_differences_of_wrapped_angles_are_clamped_as_the_small_turns_they_are(tmp_path):
    episodes = [{**episode, "action": episode["action"] - episode["state"]} for episode in datasets.robot_episodes()]
    assert max(episode["action"][:, 3].max() for episode in episodes) > 6
    layouts = [
        "dataset.state_layout=[position,euler,gripper]",
        "dataset.action_layout=[delta_position,delta_euler,other]",
    ]
    model = prepared(
        ["task=real", "model.draws=1", f"data_path={datasets.write(tmp_path / 'data', episodes)}", *layouts]
    )[0]
    assert 0.05 < model.preprocessor.action_range.high[3] < 0.3
