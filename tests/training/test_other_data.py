"""Data that differs from a model's, or within itself: in its unit of depth, its camera, its marks or its joints."""

from itertools import count

import numpy as np
import pytest

import pfp
from pfp.data.checks.lengths import differ_in_unit
from pfp.data.writing.writer import write_zarr
from tests.data.advice import advised

BRIEF = ["task=real", "denoiser.width=8", "model.steps=1", "max_duration=1ba", "dataloader.batch_size=2", "device=cpu"]
CAMERA = ["dataset.intrinsics.top.depth=[20,20,10,8]", "dataset.depth_scale.top.depth=0.001"]
JOINTS = ["pan", "lift", "elbow"]
SLICES = ["dataset.columns.state='state[0:2]'", "dataset.columns.action='action[0:2]'"]


def arm(seed):
    generator = np.random.default_rng(seed)
    angles = 0.5 * np.sin(np.linspace(0, 1, 13)[:, None] * generator.uniform(2, 5, 3) + generator.uniform(0, 6, 3))
    return {"state": angles[:-1].astype(np.float32), "action": angles[1:].astype(np.float32)}


class Lab:
    def __init__(self, folder):
        self._paths = (folder / f"n{number}" for number in count())

    def write(self, episodes, **metadata):
        path = next(self._paths)
        write_zarr(path, episodes, metadata)
        return path

    def sensed(self, *scales, key="top.depth", shape=(16, 20)):
        """An episode for each scale, whose readings lie around that number."""
        readings = np.random.default_rng(0).uniform(0.5, 1.5, (len(scales), 12, *shape)).astype(np.float32)
        return self.write([{**arm(index), key: readings[index] * scale} for index, scale in enumerate(scales)])

    def train(self, data, *words):
        run = next(self._paths)
        return pfp.train([*BRIEF, f"data_path={data}", f"ckpt_dir={run.parent}", f"run_name={run.name}", *words])

    def score(self, run, data, *words):
        results = pfp.evaluate(run, [f"data_path={data}", f"out={next(self._paths)}", "device=cpu", *words])
        return {group: results[group] for group in ("held_out", "trained_on") if group in results}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for plot in ("draw_errors", "draw_episode"):  # They would take most of the time.
            patch.setattr(f"pfp.evaluation.offline.report.{plot}", lambda *_: None)
        yield Lab(tmp_path_factory.mktemp("lab"))


@pytest.fixture(scope="module")
def millimetres(lab):
    return lab.sensed(1000, 1000, 1000)


@pytest.fixture(scope="module")
def metres(lab):
    return lab.sensed(1, 1, 1)


@pytest.fixture(scope="module")
def depth_run(lab, millimetres):
    return lab.train(millimetres)


@pytest.fixture(scope="module")
def cloud_run(lab, millimetres):
    return lab.train(millimetres, *CAMERA)


def first_advice(attempt, match):
    with pytest.raises(pfp.PfpError, match=match) as refusal:
        attempt()
    return advised(str(refusal.value))[0]


def errors(scores):
    return [part["policy"] for group in scores.values() for part in group["errors"].values()]


def n_episodes(run):
    return pfp.load(run).description["data"]["training_episodes"]


@pytest.mark.parametrize(
    ("first", "second", "differ"),
    [(1, 1000, True), (80, 0.8, True), (0.1, 120, True), (0.05, 4, False), (60, 5000, False), (1, 30, False)],
)
def test_a_unit_is_told_from_a_near_scene(first, second, differ):
    assert differ_in_unit(first, second) == differ


def test_fine_tuning_takes_the_new_unit_of_depth(lab, depth_run, metres):
    before = pfp.load(depth_run).preprocessor
    after = pfp.load(lab.train(metres, f"load_path={depth_run}")).preprocessor
    assert after.depths[0].spread.item() == pytest.approx(before.depths[0].spread.item() / 1000, rel=1e-3)
    assert after.range_of["top.depth"].high.item() <= 1.5


def test_fine_tuning_on_a_nearer_scene_keeps_the_scale(lab, depth_run):
    tuned = lab.train(lab.sensed(80, 80, 80), f"load_path={depth_run}")
    assert pfp.load(tuned).preprocessor.depths[0].mean == pfp.load(depth_run).preprocessor.depths[0].mean


def test_a_stored_cloud_in_another_unit(lab):
    large, small = (lab.sensed(scale, scale, scale, key="cloud", shape=(20, 3)) for scale in (1000, 1))
    run = lab.train(large)
    with pytest.raises(pfp.PfpError, match="as large as in training"):
        lab.score(run, small)
    with pytest.raises(pfp.PfpError, match="metres and millimetres"):
        lab.train(f"[{large},{small}]")
    assert pfp.load(lab.train(small, f"load_path={run}")).preprocessor.clouds[0].spread.max() < 1


def test_an_inherited_depth_scale_must_fit(lab, cloud_run, metres):
    advice = first_advice(lambda: lab.train(metres, f"load_path={cloud_run}"), "another unit")
    tuned = pfp.load(lab.train(metres, f"load_path={cloud_run}", *advice))
    assert tuned.spec.observations[1].depth_camera.scale == 1


def test_evaluation_refuses_another_unit_and_reads_the_typed_one(lab, depth_run, cloud_run, millimetres, metres):
    assert first_advice(lambda: lab.score(depth_run, metres), "as large as in training") == ["guard=false"]
    advice = first_advice(lambda: lab.score(cloud_run, metres), "as large as in training")
    assert errors(lab.score(cloud_run, metres, *advice)) == pytest.approx(errors(lab.score(cloud_run, millimetres)))
    with pytest.raises(pfp.PfpError, match=r"episodes \[2\]"):
        lab.score(depth_run, lab.sensed(1000, 1000, 1))


@pytest.mark.parametrize("camera", [[], CAMERA])
def test_two_units_are_not_trained_on_together(lab, millimetres, metres, camera):
    with pytest.raises(pfp.PfpError, match="in dataset 2 as in dataset 1"):
        lab.train(f"[{millimetres},{metres}]", *camera)
    both = lab.sensed(1000, 1, 1000, 1000, 1)
    with pytest.raises(pfp.PfpError, match=r"in the episodes \[1,4\]"):
        lab.train(both, *camera)
    assert lab.train(both, *camera, "dataset.exclude_episodes=[1,4]").exists()
    assert lab.train(lab.sensed(60, 4000, 4000, 70), *camera).exists()  # A wrist camera.


def test_evaluation_uses_a_typed_camera_and_refuses_what_training_settled(lab, depth_run, cloud_run, millimetres):
    posed = "dataset.extrinsics.top.depth=[1,0,0,{},0,1,0,0,0,0,1,0]".format
    run = lab.train(millimetres, *CAMERA, posed(0.5))
    as_trained = errors(lab.score(run, millimetres))
    assert errors(lab.score(run, millimetres, CAMERA[0])) == as_trained
    assert errors(lab.score(run, millimetres, CAMERA[0], posed(0.9))) != as_trained
    assert errors(lab.score(run, millimetres, "dataset.intrinsics.top.depth=[10,10,10,8]")) != as_trained
    for model, words in [
        (depth_run, CAMERA),
        (cloud_run, [*CAMERA, posed(0.5)]),
        (depth_run, ["+dataset.depth_size=8"]),
        (depth_run, ["dataset.kinds.top.depth=vector"]),
    ]:
        with pytest.raises(pfp.PfpError, match="does not apply"):
            lab.score(model, millimetres, *words)


def test_evaluation_looks_for_impacts_only_if_asked(lab):
    episodes = [{**arm(index), "force": arm(index + 9)["state"]} for index in range(3)]
    run = lab.train(lab.write(episodes), "obs_keys=[state,force]")
    episodes[1]["force"][6, 0] = 500
    data = lab.write(episodes)
    assert lab.score(run, data)
    with pytest.raises(pfp.PfpError, match="spike"):
        lab.score(run, data, "dataset.find_impacts=false")


def test_intrinsics_are_not_inherited_for_another_resolution(lab, cloud_run):
    larger = lab.sensed(1000, 1000, 1000, shape=(32, 40))
    advice = first_advice(lambda: lab.train(larger, f"load_path={cloud_run}"), "intrinsics belong to")
    camera = pfp.load(lab.train(larger, f"load_path={cloud_run}", *advice)).spec.observations[1].depth_camera
    assert (camera.intrinsics, camera.scale) == ((40, 40, 20.5, 16.5), 0.001)
    assert first_advice(lambda: lab.score(cloud_run, larger), "intrinsics belong to") == advice
    assert lab.score(cloud_run, larger, *advice)
    assert lab.train(larger, f"load_path={cloud_run}", CAMERA[0]).exists()  # Typed for an image that was extended.


def test_a_typed_mark_is_inherited_and_may_be_absent(lab):
    marked = lab.write([{**arm(index), "ok": np.full(12, index > 1)} for index in range(5)])
    plain = lab.write([arm(index) for index in range(10, 14)])
    everything = "dataset.train_fraction=1"
    run = lab.train(marked, "dataset.columns.success=ok", everything)
    tuned = lab.train(plain, f"load_path={run}", everything)
    assert n_episodes(tuned) == 4
    assert n_episodes(lab.train(marked, f"load_path={tuned}", everything)) == 3
    assert n_episodes(lab.train(marked, f"load_path={run}", everything, "dataset.columns.success=null")) == 5
    assert n_episodes(lab.train(f"[{plain},{marked}]", "dataset.columns.success=ok", everything)) == 7
    assert lab.score(run, plain)["held_out"]["episodes"] == [0, 1, 2, 3]
    assert list(lab.score(run, marked)) == ["trained_on"]
    with pytest.raises(pfp.PfpError, match="no column 'okay'"):
        lab.train(f"[{plain},{marked}]", "dataset.columns.success=okay")
    with pytest.raises(pfp.PfpError, match="no column 'okay'"):
        lab.score(run, marked, "dataset.columns.success=okay")


def test_a_typed_mark_may_be_an_attribute(lab, tmp_path):
    with pfp.Recorder(tmp_path / "demos.zarr", control_hz=10) as recorder:
        for index in range(4):
            for state, action in zip(*arm(index).values(), strict=True):
                recorder.add({"state": state}, action)
            recorder.end_episode(ok=index > 0)
    run = lab.train(tmp_path / "demos.zarr", "dataset.columns.success=ok", "dataset.train_fraction=1")
    assert n_episodes(lab.train(tmp_path / "demos.zarr", f"load_path={run}", "dataset.train_fraction=1")) == 3


def test_a_slice_takes_the_same_joints_from_another_order(lab):
    def stored(order, seeds):
        episodes = [{key: values[:, order] for key, values in arm(seed).items()} for seed in seeds]
        return lab.write(episodes, names={key: [JOINTS[index] for index in order] for key in ("state", "action")})

    first = stored([0, 1, 2], range(3))
    new = stored([0, 1, 2], range(3, 6))
    reordered = stored([2, 0, 1], range(3, 6))
    run = lab.train(first, *SLICES)
    assert lab.score(run, reordered) == lab.score(run, new)
    for data, words in [("{}", [f"load_path={run}"]), (f"[{first},{{}}]", [])]:
        expected, found = (pfp.load(lab.train(data.format(path), *SLICES, *words)) for path in (new, reordered))
        assert found.description["data"] == expected.description["data"]
        assert found.description["names"]["action"] == ["pan", "lift"]
    with pytest.raises(pfp.PfpError, match="this data names them"):  # Another slice is taken as it is typed.
        lab.score(run, new, "dataset.columns.state='state[1:3]'")
