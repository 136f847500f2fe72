"""An export acts as the Controller of its model does."""

import json
from functools import partial
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from scipy.spatial.transform import Rotation

import pfp
from pfp.control.joining import blended
from pfp.core import randomness
from pfp.deploy.export import export
from pfp.deploy.facts import PolicyFacts
from pfp.tensors import noise
from pfp.testing.model import synthetic_episodes
from tests import datasets
from tests.commands import command, prepared

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
SMALL = ["task=real", "backbone=state", "n_obs_steps=2", "n_pred_steps=8", "n_action_steps=3"]


def episode(seed):
    """A hand that moves and turns, past where its quaternion changes sign."""
    rng = np.random.default_rng(seed)
    positions = np.linspace(rng.uniform(0.3, 0.4, 3), rng.uniform(0.5, 0.6, 3), 21)
    turns = Rotation.from_rotvec(np.linspace([2.8, 0, 0], rng.normal([3.4, 0, 0], 0.1), 21))
    poses = np.hstack([positions, turns.as_quat(canonical=True)]).astype(np.float32)
    return {"state": poses[:-1], "action": poses[1:]}


FRAMES = [{"state": state} for state in episode(0)["state"]]


@torch.no_grad()
def perturb(model):
    """A last layer that starts at zero would hide the inputs."""
    torch.manual_seed(0)
    for weights in model.parameters():
        weights += 0.02 * torch.randn_like(weights)


def exported(folder, *keys):
    data = datasets.write(folder / "data", [episode(seed) for seed in range(4)])
    layouts = [f"dataset.{column}_layout=[position,quaternion]" for column in ("state", "action")]
    model = prepared([*SMALL, f"data_path={data}", *layouts, *keys])[0].eval()
    perturb(model)
    export(model, folder / "policy.onnx", 1e-3, clamp=False)
    return model, folder / "policy.onnx"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("exported"), "denoiser.width=16", "model.steps=2", "model.max_delay=2")


def test_numpys_normal_draws_are_torchs():
    rng_keys = randomness.rng_keys_at(3, range(4))
    expected = noise.normal(torch.from_numpy(rng_keys), "sampling", (500,))
    np.testing.assert_allclose(randomness.normal(rng_keys, "sampling", 500), expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"ensemble": True}, {"latency_steps": 2}])
def test_it_gives_a_controllers_actions(pair, options):
    model, file = pair
    robots = [pfp.Controller(model, 7, clamp=False, **options), pfp.ExportedController(file, 7, **options)]
    expected, found = ([robot.act(frame) for frame in FRAMES] for robot in robots)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("chunking", [None, "blend", "switch"])
@pytest.mark.parametrize("delay", [0, 2, 3])
def test_it_joins_chunks_as_a_controller_does(pair, chunking, delay):
    model, file = pair
    robots = [pfp.Controller(model, clamp=False, chunking=chunking), pfp.ExportedController(file, chunking=chunking)]
    expected, found = (robot.predict(FRAMES[:2], episode(1)["action"][8:13], delay) for robot in robots)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_it_knows_the_same_of_the_robot_and_stops_the_same_rotation(pair):
    model, file = pair
    robot = pfp.ExportedController(file, background=None)
    assert robot.background and robot.facts.to_json() == PolicyFacts.of(model).to_json()
    with pytest.raises(pfp.PfpError, match="the quaternion from column 3 on"):
        robot.act({"state": np.float32([0.35, 0.35, 0.35, 0, 0, 0, 1])})


def test_the_guard_can_be_switched_off_though_the_graph_has_one(pair):
    far = {"state": FRAMES[0]["state"] * np.float32([9, 9, 9, 1, 1, 1, 1])}
    with pytest.raises(pfp.PfpError, match="guard=False"):
        pfp.ExportedController(pair[1]).act(far)
    assert np.isfinite(pfp.ExportedController(pair[1], guard=False).act(far)).all()


@pytest.mark.long
def test_a_policy_without_noise_weighs_its_ensemble_alike(tmp_path):
    model, file = exported(tmp_path, "model=act", "model.width=16")
    robots = [pfp.Controller(model, clamp=False, ensemble=True), pfp.ExportedController(file, ensemble=True)]
    expected, found = ([robot.act(frame) for frame in FRAMES[:5]] for robot in robots)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(pfp.PfpError, match="needs gradients"):
        pfp.ExportedController(file, chunking="realtime")


def written_as(form, turns):
    return {
        "euler_deg": lambda: turns.as_euler("xyz", degrees=True),
        "euler": lambda: turns.as_euler("xyz"),
        "quaternion": turns.as_quat,
        "axis_angle": turns.as_rotvec,
        "rot6d": lambda: turns.as_matrix().swapaxes(1, 2)[:, :2].reshape(-1, 6),
        "angle": lambda: turns.as_euler("xyz")[:, :1],
    }[form]().astype(np.float32)


@pytest.mark.long
@pytest.mark.parametrize("is_delta", [False, True])
@pytest.mark.parametrize("form", ["euler_deg", "euler", "quaternion", "axis_angle", "rot6d", "angle"])
def test_each_form_of_rotation_is_blended_and_averaged_alike(tmp_path, form, is_delta):
    episodes = []
    for seed in range(4):
        turns = Rotation.from_quat(episode(seed)["state"][:, 3:])
        actions = turns[1:] * turns[:-1].inv() if is_delta else turns[1:]
        episodes.append({"state": written_as(form, turns[:-1]), "action": written_as(form, actions)})
    layouts = [f"dataset.state_layout=[{form}]", f"dataset.action_layout=[{'delta_' * is_delta}{form}]"]
    keys = [*SMALL, f"data_path={datasets.write(tmp_path / 'data', episodes)}", *layouts, "model.steps=1"]
    model = prepared(keys)[0].eval()
    export(model, tmp_path / "a.onnx", 1e-3, clamp=False)

    def played(make):
        frames = [{"state": state} for state in episodes[0]["state"][:6]]
        ensemble = make(ensemble=True)
        return [*map(ensemble.act, frames), *make(chunking="blend").predict(frames[:2], episodes[1]["action"][:5], 1)]

    expected = played(partial(pfp.Controller, model, clamp=False))
    np.testing.assert_allclose(played(partial(pfp.ExportedController, tmp_path / "a.onnx")), expected, atol=2e-3)


@pytest.mark.long
def test_goals_cameras_and_coloured_clouds_are_prepared_alike(tmp_path):
    episodes = [columns | {"pcd_color": np.abs(np.sin(columns["pcd_xyz"]))} for columns in synthetic_episodes()]
    keys = ["task=real", f"data_path={datasets.write(tmp_path / 'data', episodes)}", "model.steps=1"]
    keys += ["obs_keys=[robot_state,front,pcd_xyz]", "dataset.use_pc_color=true", "dataset.point_sampler=farthest"]
    model = prepared([*keys, "goal.source=future"])[0].eval()
    perturb(model)
    export(model, tmp_path / "a.onnx", 1e-3)
    frames = [{key: column[step] for key, column in episodes[0].items()} for step in range(6)]
    actions = []
    for robot in (pfp.Controller(model, guard=False), pfp.ExportedController(tmp_path / "a.onnx", guard=False)):
        robot.reset(frames[-1], seed=3)
        actions.append([robot.act(frame) for frame in frames])
    np.testing.assert_allclose(*actions, atol=1e-4)


def test_a_side_graph_that_differs_from_pytorch_is_refused(pair, tmp_path):
    def with_a_baked_in_number(policy, chunks, committed):
        return blended(policy, chunks, committed) + len(chunks.tolist())

    with (
        mock.patch("pfp.deploy.side_graphs.blended", with_a_baked_in_number),
        pytest.raises(pfp.PfpError, match="`blend` differs"),
    ):
        export(pair[0], tmp_path / "a.onnx", 1e-3, clamp=False)


def with_metadata(file, **entries):
    model = onnx.load(file)
    onnx.helper.set_model_props(model, entries)
    return model.SerializeToString()


def with_zeroed_weights(file):
    weights = max((tensor.raw_data for tensor in onnx.load(file).graph.initializer), key=len)
    return file.read_bytes().replace(weights, bytes(len(weights)))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (lambda file: file.read_bytes()[:5000], "Was it copied whole"),
        (with_zeroed_weights, "does not match its checksum"),
        (with_metadata, "lacks the metadata"),
        (lambda file: with_metadata(file, pfp=json.dumps({"format_version": 3})), "If a newer pfp wrote it, upgrade"),
        (lambda file: with_metadata(file, pfp=json.dumps({"format_version": 2})), "is malformed"),
    ],
)
def test_a_file_that_is_no_whole_export_is_refused(pair, tmp_path, content, problem):
    (tmp_path / "a.onnx").write_bytes(content(pair[1]))
    with pytest.raises(pfp.PfpError, match=problem):
        pfp.ExportedController(tmp_path / "a.onnx")


def test_an_export_without_its_checksum_opens_and_pfp_load_says_what_takes_it(pair, tmp_path):
    entries = {entry.key: entry.value for entry in onnx.load(pair[1]).metadata_props}
    del entries["pfp_sha256"]
    (tmp_path / "a.onnx").write_bytes(with_metadata(pair[1], **entries))
    pfp.ExportedController(tmp_path / "a.onnx")
    with pytest.raises(pfp.PfpError, match="is an export, which only `pfp run`"):
        pfp.load(pair[1])


def test_a_provider_that_is_missing_is_not_replaced_by_the_cpu(pair):
    with pytest.raises(pfp.PfpError, match="has no TensorrtExecutionProvider"):
        pfp.ExportedController(pair[1], providers=["TensorrtExecutionProvider"])


@pytest.mark.parametrize(
    ("key", "problem"),
    [("model.steps=1", "an export is fixed"), ("device=mps", "device=mps"), ("run_name=a", "one of")],
)
def test_a_key_that_an_export_cannot_follow_is_refused(pair, capsys, key, problem):
    outcome = command(capsys, "run", f"checkpoint={pair[1]}", "robot=so101", key)
    assert outcome.code == 2 and problem in outcome.err
