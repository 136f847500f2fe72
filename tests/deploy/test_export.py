import io
import warnings
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.nn.functional import interpolate

import pfp
from pfp.deploy.operators import ExportableFunctions
from pfp.models.flow.policy import FlowPolicy
from tests import datasets
from tests.commands import command, train


def test_an_export_acts_as_a_controller(pusht_data, tmp_path, capsys):
    options = ["task=pusht", f"data_path={pusht_data}", "model.features=pusht_corners", "dataset.subs_factor=2"]
    run = train(tmp_path / "run", *options, "max_duration=3ba", "rollout.episodes=0", "n_action_steps=2")
    assert command(capsys, "export", f"checkpoint={run}", f"out={tmp_path}/a.onnx", "model.steps=3").code == 0
    exported = pfp.ExportedController(tmp_path / "a.onnx", warn=False)
    robot = pfp.Controller(pfp.load(run, settings={"steps": 3}), warn=False)
    for state in datasets.pusht_episodes()[0]["state"]:
        np.testing.assert_allclose(exported.act({"state": state}), robot.act({"state": state}), atol=0.01)
    played = [
        command(capsys, "run", *policy, "robot=sim", "paced=false", "seconds=1", f"record={tmp_path}/a.zarr").code
        for policy in ([f"checkpoint={run}", "model.steps=3"], [f"checkpoint={tmp_path}/a.onnx", "task=pusht"])
    ]
    recorded = pfp.open_episodes(tmp_path / "a.zarr")
    assert played == [0, 0] and recorded.episode_metadata(0) == pytest.approx(recorded.episode_metadata(1), abs=1e-3)
    np.testing.assert_allclose(recorded.read("action", 1), recorded.read("action", 0), atol=0.1)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(7, 11), (48, 20), (30, 41)])
def test_antialiased_resizing_is_written_without_resize(mode, size):
    class Resizing(torch.nn.Module):
        def forward(self, images):
            with ExportableFunctions():
                return interpolate(images, size, mode=mode, antialias=True)

    images = torch.rand(3, 2, 30, 41, generator=torch.Generator().manual_seed(0))
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Resizing(), (images[:2],), file, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)
    assert "Resize" not in {node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node}
    (resized,) = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x": images.numpy()})
    np.testing.assert_allclose(resized, interpolate(images, size, mode=mode, antialias=True), atol=1e-5)


@pytest.mark.parametrize("form", ["euler_deg", "quaternion", "axis_angle"])
def test_each_form_of_rotation_is_exported(form, tmp_path, capsys):
    from scipy.spatial.transform import Rotation

    episodes = []
    for seed in range(3):
        turns = Rotation.from_rotvec(np.random.default_rng(seed).normal([2.5, 0, 0], 0.6, (12, 3)))
        written = {
            "euler_deg": turns.as_euler("xyz", degrees=True),
            "quaternion": turns.as_quat(),
            "axis_angle": turns.as_rotvec(),
        }
        episodes.append({"state": written[form]})
    options = [
        "task=real",
        f"data_path={datasets.write(tmp_path / 'data', episodes)}",
        f"dataset.state_layout=[{form}]",
    ]
    run = train(tmp_path / "run", *options, "max_duration=1ba", "model.steps=2", "denoiser.width=16")
    outcome = command(capsys, "export", f"checkpoint={run}", f"out={tmp_path}/a.onnx")
    assert outcome.code == 0, outcome


def test_a_graph_that_differs_from_pytorch_is_not_written(arm_run, tmp_path, capsys):
    predict = FlowPolicy.predict

    def with_a_baked_in_number(policy, features, noise, goal):
        return predict(policy, features, noise * float(noise.std()), goal)

    with mock.patch.object(FlowPolicy, "predict", with_a_baked_in_number):
        outcome = command(capsys, "export", f"checkpoint={arm_run}", f"out={tmp_path}/a.onnx", "model.steps=1")
    assert "differ from PyTorch's" in outcome.err and list(tmp_path.iterdir()) == []
