from unittest import mock

import numpy as np
import pytest

from pfp.models.flow.policy import FlowPolicy
from pfp.nets.backbones.pointnet import PointNetEncoder
from pfp.testing.model import act, synthetic_episodes
from tests import datasets
from tests.commands import prepared


@pytest.mark.parametrize(
    ("options", "frames_encoded"),
    [
        (["model.relative=false"], 6),
        (["model.relative=true"], 18),
        (["obs_keys=[robot_state,front]", "backbone=cnn", "backbone.stack_frames=false", "goal.source=future"], 6 + 1),
        (["obs_keys=[robot_state,front]", "backbone=cnn"], 18),
    ],
)
@pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
def test_a_frame_is_encoded_once_unless_its_features_depend_on_the_window(tmp_path, options, frames_encoded):
    data = datasets.write(tmp_path / "data", synthetic_episodes())
    model = prepared(["task=real", f"data_path={data}", "n_obs_steps=3", "n_action_steps=1", *options])[0].eval()
    with mock.patch.object(model.backbone, "encode_sensor", wraps=model.backbone.encode_sensor) as embed:
        actions = act(model, steps=6)
    assert sum(call.args[1].shape[:2].numel() for call in embed.call_args_list) == frames_encoded
    with mock.patch.object(model, "reusable_keys", list):
        np.testing.assert_allclose(actions, act(model, steps=6), atol=1e-4)


class ReadsClouds(FlowPolicy):
    def encode(self, frames, rng_keys=None):
        return super().encode(frames, rng_keys)


class LeavesClouds(ReadsClouds):
    accepts_encoded_frames = True


class OtherForward(PointNetEncoder):
    def forward(self, vectors, sensors):
        return super().forward(vectors, sensors)


class OtherForwardByFrame(OtherForward):
    def frame_wise_keys(self):
        return ["pcd_xyz"]


@pytest.mark.parametrize(
    ("policy", "backbone", "reused"),
    [
        (ReadsClouds, PointNetEncoder, []),
        (LeavesClouds, PointNetEncoder, ["pcd_xyz"]),
        (FlowPolicy, OtherForward, []),
        (FlowPolicy, OtherForwardByFrame, ["pcd_xyz"]),
    ],
)
def test_a_plugin_that_may_read_raw_frames_gets_them_unless_it_declares_otherwise(arm_data, policy, backbone, reused):
    model = prepared(["task=real", f"data_path={arm_data}", "model.relative=false"])[0]
    model.__class__ = policy
    model.backbone.__class__ = backbone
    assert model.reusable_keys() == reused
