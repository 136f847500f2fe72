"""What a column is taken for, and that a model gets its values alike in training and from a robot."""

import numpy as np
import pytest
import torch

import pfp
from pfp.control.frames import prepare_frame
from pfp.core.columns import DataDescription, Fact
from pfp.core.randomness import rng_keys_at
from pfp.data.column_names import may_show_impacts
from pfp.data.columns import classify_column
from pfp.data.episodes import Column
from pfp.data.writing.writer import write_zarr
from pfp.deploy.export import export
from tests import datasets
from tests.commands import command, prepared, train
from tests.data.checks.test_meaning import commanded, job_of, walks
from tests.data.formats.test_formats import pictures
from tests.data.sampling.test_windows import everything

GENERATOR = np.random.default_rng(0)
KEY = rng_keys_at(0, [0])


def written(path, **columns):
    return datasets.write(path, [{**episode, **columns} for episode in commanded(walks(3))])


def floats(*shape, high=1.0):
    return np.random.default_rng(0).uniform(0, high, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "frame", "kind", "source"),
    [
        ("x", floats(9, 2), "vector", "values"),
        ("x", floats(16, 3), None, None),
        ("x", floats(1024, 3), "cloud", "values"),
        ("x", np.where(np.arange(16)[:, None] < 9, floats(16, 3), np.nan), "cloud", "values"),
        ("pcd_xyz", floats(16, 3), "cloud", "name"),
        ("tactile", floats(1024, 3), "vector", "name"),
        ("contact_points", floats(16, 3), None, None),
        ("joint_history", floats(20, 6), "vector", "name"),
        ("x", floats(10, 14, 3, high=40), None, None),
        ("x", floats(10, 14, 3), None, None),
        ("x", floats(48, 48, 3, high=40), None, None),
        ("x", floats(48, 48, 3), "image", "values"),
        ("x", floats(8, 8, 3, high=255).round(), "image", "values"),
        ("force", floats(10, 14, 3, high=255).astype(np.uint8), "vector", "name"),
        ("tactile", floats(60, 80, 3, high=255).astype(np.uint8), "image", "values"),
        ("wrist_rgb", floats(3, 10, 14), "image", "name"),
        ("x", floats(16, 16), None, None),
        ("pad", floats(16, 16), "vector", "name"),
        ("front_depth", floats(1, 16, 16), "depth", "name"),
    ],
)
def test_a_kind_is_taken_only_where_nothing_else_fits(name, frame, kind, source):
    assert classify_column(name, Column(frame.shape, frame.dtype), lambda: frame).kind == (kind and Fact(kind, source))


@pytest.mark.parametrize("shape", [(16, 3), (10, 14, 3), (16, 16), (20, 6)])
def test_an_array_keeps_its_values_and_the_camera(tmp_path, shape):
    taxels = floats(40, *shape, high=40)
    job = job_of(written(tmp_path / "a", tactile=taxels, front=pictures(40)))
    assert job.spec.keys == ("state", "front", "tactile")
    np.testing.assert_array_equal(everything(job.data.train)["obs/tactile"][:40, -1], taxels)
    frame = {"state": np.zeros(3), "front": pictures(1)[0], "tactile": taxels[0]}
    np.testing.assert_array_equal(prepare_frame(job.spec, frame, KEY)["tactile"], taxels[0])


def test_a_backbone_gets_an_array_in_its_shape_behind_a_state_that_has_grown(tmp_path):
    episodes = [{**episode, "tactile": floats(12, 16, 3)} for episode in datasets.robot_episodes(3)]
    layouts = [f"dataset.{name}_layout=[position,euler,gripper]" for name in ("state", "action")]
    path = datasets.write(tmp_path / "a", episodes)
    model, batch = prepared(["task=real", f"data_path={path}", "obs_keys=[state,tactile]", *layouts])
    frames = {"state": batch["obs/state"], "tactile": batch["obs/tactile"]}
    vectors, _ = model.preprocessor(frames, model.preprocessor.anchor(frames))
    raw = model.backbone.array(model.preprocessor.vectors.restore(vectors), model.preprocessor.output_spec.vectors[1])
    torch.testing.assert_close(raw, frames["tactile"])


def test_a_recorder_stores_the_kinds_and_a_key_overrules_them(tmp_path):
    with pfp.Recorder(tmp_path / "a", kinds={"x": "vector"}) as recorder:
        for step in range(20):
            recorder.add({"state": [step], "x": floats(16, 3)}, [step + 1])
    assert job_of(tmp_path / "a").data_description.observations[1].kind == Fact("vector", "metadata")
    assert job_of(tmp_path / "a", "dataset.kinds.x=cloud").data_description.observations[1].kind == Fact("cloud", "key")
    for typed, message in {"x=image": "needs numbers of", "y=cloud": "names no column", "x=clod": "'cloud'"}.items():
        with pytest.raises(pfp.PfpError, match=message):
            job_of(tmp_path / "a", f"dataset.kinds.{typed}")


def test_a_column_that_only_training_reads_is_neither_observed_nor_taken_for_actions(tmp_path):
    episodes = [{"state": states, "w": np.ones(41), "proprio": np.ones(41)} for states in walks(3)]
    path = datasets.write(tmp_path / "a", episodes)
    with pytest.raises(pfp.PfpError, match="no column 'action', but has w"):
        job_of(path)
    spec = job_of(path, "dataset.sample_weight=w", "obs_keys=[state]").spec
    assert spec.action_key == "state"
    assert job_of(path, "dataset.sample_weight=proprio", "dataset.future_states=true").spec.keys == ("state",)


def depths_in_millimetres():
    depths = np.random.default_rng(0).integers(600, 1400, (40, 24, 32)).astype(np.uint16)
    depths[:, :2] = 0
    depths[:, -2:] = 65535
    return depths


def test_depths_reach_the_network_unrounded_and_alike_from_every_side(tmp_path):
    depths = depths_in_millimetres()
    options = ["task=real", f"data_path={written(tmp_path / 'a', depth=depths)}", "dataset.depth_size=12"]
    model = pfp.load(train(tmp_path / "run", *options, "max_duration=1ba"))
    assert model.description["model"]["backbone"]["name"] == "depth_cnn"
    trained = everything(job_of(tmp_path / "a", options[-1]).data.train)["obs/depth"][5, -1]
    np.testing.assert_array_equal(trained[..., 0], (depths[5] % 65535)[1::2, 1::2])

    from_a_robot = np.where(depths[5] == 0, np.nan, np.where(depths[5] == 65535, np.inf, depths[5]))
    frame = {"state": np.zeros(3), "depth": from_a_robot}
    np.testing.assert_array_equal(prepare_frame(model.spec, frame, KEY)["depth"], trained)
    shrunk, raw = (
        model.preprocessor.sensor("depth", torch.tensor(picture).float()[None, None], torch.zeros(1, 1))[0, 0]
        for picture in (trained, from_a_robot[..., None])
    )
    torch.testing.assert_close(raw, shrunk, rtol=0, atol=0)
    assert (raw[1] == torch.tensor(trained[..., 0] > 0)).all() and not raw[0, 0].any()
    assert raw[0, 1:-1].std() == pytest.approx(1, abs=0.15)

    robot = pfp.Controller(model)
    for wrong, message in ((from_a_robot / 1000, "millimetres"), (np.zeros((24, 32)), "blank")):
        with pytest.raises(pfp.PfpError, match=message):
            robot.act({**frame, "depth": wrong})
    assert np.isfinite(robot.act(frame)).all()
    assert "within" in export(model, tmp_path / "a.onnx", tolerance=1e-3)


def test_depths_beside_a_camera_are_observed_on_request(tmp_path, capsys):
    path = written(tmp_path / "a", depth=depths_in_millimetres(), front=pictures(40))
    assert job_of(path).spec.keys == ("state", "front")
    model, batch = prepared(["task=real", f"data_path={path}", "obs_mode=rgbd"])
    assert [name for name, _ in model.backbone.named_children()] == ["images", "depths"]
    assert model.loss(model(batch), batch)["total"].isfinite()
    shown = command(capsys, "inspect", f"data_path={path}", "obs_mode=depth", f"out={tmp_path}/out")
    assert "depth: from 600 to 1399, and 17% without a reading" in shown.out


def test_intrinsics_turn_depths_into_the_points_of_the_scene(tmp_path):
    # A camera 1 m above the origin looks straight down on the slope z = x / 5. Its x is the world's, and its y is -y.
    rows, columns = np.indices((24, 32))
    metres = 1 / (1 + (columns - 15.5) / 30 / 5)
    depths = np.broadcast_to(np.where(rows < 2, 0, metres * 10_000).round().astype(np.uint16), (40, 24, 32))
    path = written(tmp_path / "a", depth=depths)
    keys = ["dataset.intrinsics.depth=[30,20,15.5,11.5]", "dataset.depth_scale.depth=0.0001"]
    pose = "dataset.extrinsics.depth=[1,0,0,0,0,-1,0,0,0,0,-1,1]"
    job = job_of(path, *keys, pose)
    points = job.data.train.parts[0].table.episode("depth", 0)[0]
    points = points[~np.isnan(points[:, 0])]
    assert len(points) == 22 * 32
    np.testing.assert_allclose(points[:, 2], points[:, 0] / 5, atol=1e-4)
    np.testing.assert_allclose(points[:, 1], (-(rows - 11.5) / 20 * metres)[2:].ravel(), atol=1e-4)

    spec = type(job.spec).from_json(job.spec.to_json())
    drawn = prepare_frame(spec, {"state": np.zeros(3), "depth": depths[0]}, KEY)["depth"]
    np.testing.assert_array_equal(drawn, job.data.train.gather(np.array([0]), KEY)["obs/depth"][0, 0])
    with pytest.raises(pfp.PfpError, match="to which its intrinsics belong"):
        prepare_frame(spec, {"state": np.zeros(3), "depth": depths[0, ::2, ::2]}, KEY)

    layouts = ["dataset.state_layout=[position]", "dataset.action_layout=[position]"]
    for more, is_relative in (([pose], True), ([], False)):
        model, _ = prepared(["task=real", f"data_path={path}", *keys, *layouts, *more])
        assert model.description["model"]["relative"] == is_relative


def test_a_videos_depth_codes_give_no_cloud(tmp_path):
    episodes = [{**episode, "top": depths_in_millimetres()} for episode in commanded(walks(3))]
    write_zarr(tmp_path / "a", episodes, {"kinds": {"top": "depth"}, "coded_depths": ["top"]})
    assert job_of(tmp_path / "a", "dataset.columns.range=top").spec.keys == ("state", "range")
    with pytest.raises(pfp.PfpError, match="would be bent"):
        job_of(tmp_path / "a", "dataset.columns.range=top", "dataset.intrinsics.range=[30,30,16,12]")


def test_a_bundle_and_inspect_say_what_is_known_and_from_where(tmp_path, capsys):
    names = {"state": ["x", "y", "grip"], "action": ["x", "y.vel", "grip"]}
    with pfp.Recorder(tmp_path / "a", names=names) as recorder:
        for states in walks(3):
            for now, following in zip(states[:-1] + 20, states[1:] + 20, strict=True):
                recorder.add({"state": now}, [following[0] - now[0], GENERATOR.normal(), following[2]])
            recorder.end_episode()
    options = [f"data_path={tmp_path / 'a'}", "dataset.state_layout=[other:2,angle_deg]"]
    stored = pfp.load(train(tmp_path / "run", "task=real", *options, "max_duration=1ba")).description
    description = DataDescription.from_json(stored["data_description"])
    meanings = [entry.meaning for entry in description.action.entries]
    assert meanings == [Fact("change", "values"), Fact("speed", "name"), Fact("target", "values")]
    assert description.observations[0].entries[2].period == Fact(360, "key") and description.names == names

    shown = command(capsys, "inspect", *options, f"out={tmp_path}/out").out
    rows = [" ".join(line.split()) for line in shown.splitlines()]
    assert {"y.vel speed (name)", "grip reading (format) deg (key) 360 (key)"} <= set(rows)
    assert any(row.startswith("state[grip] ") for row in rows)


@pytest.mark.parametrize("dtype", [np.uint32, np.int32, np.float32])
def test_depths_in_a_fine_unit_are_readings_above_65535(tmp_path, dtype):
    depths = np.random.default_rng(0).integers(70_000, 150_000, (40, 24, 32)).astype(dtype)
    expected = np.where(np.arange(24)[:, None] < 2, 0, depths)
    depths[:, 0] = 65535
    depths[:, 1] = (np.finfo if dtype == np.float32 else np.iinfo)(dtype).max
    path = written(tmp_path / "a", depth=depths)
    job = job_of(path)
    np.testing.assert_array_equal(job.data.train.parts[0].table.episode("depth", 0)[..., 0], expected)
    frame = prepare_frame(job.spec, {"state": np.zeros(3), "depth": depths[0]}, KEY)
    np.testing.assert_array_equal(frame["depth"][..., 0], expected[0])
    job = job_of(path, "dataset.intrinsics.depth=[30,30,16,12]", "dataset.depth_scale.depth=0.00001")
    assert np.isfinite(job.data.train.parts[0].table.episode("depth", 0)[0, :, 0]).sum() == 22 * 32


def test_a_force_is_known_however_its_name_is_spelt():
    forces = ["Fz", "F_z", "f.z", "leftFz", "f_ext_z", "FextZ", "O_F_ext_hat_K", "tau_ext_3", "tau_J", "M_x", "accX"]
    assert [name for name in forces if not may_show_impacts(name)] == []
    assert [name for name in ("half_z", "eef_x", "tf_x", "plateau", "arm_x", "next_x") if may_show_impacts(name)] == []


@pytest.mark.parametrize("value", [["a", "b"], [], [[1], [1, 2]], np.zeros(3), b"a", {"a": {1}}])
def test_a_recorder_refuses_an_attribute_that_it_cannot_store_and_keeps_the_steps(tmp_path, value):
    with pfp.Recorder(tmp_path / "a") as recorder:
        recorder.add({"state": [0.0]}, [1.0])
        with pytest.raises(pfp.PfpError, match="one text, number or boolean, but instruction is"):
            recorder.end_episode(instruction=value)
        recorder.end_episode(instruction="a")
        assert len(recorder) == 1
