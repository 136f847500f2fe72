"""`pfp convert format=lerobot`, read back by pfp. tests/lerobot_package has LeRobot read it."""

import json

import numpy as np
import pytest

import pfp
from pfp.data.failures import episode_outcomes
from pfp.data.instructions import find_conflict, stored_instructions
from pfp.data.writing.copying import copy_episodes
from pfp.data.writing.lerobot import dataset, files
from pfp.data.writing.lerobot.plan import LeRobotOptions
from tests.commands import ROOT, command
from tests.data.writing.lerobot.sources import (
    ATTRIBUTES,
    JOINTS,
    LENGTHS,
    convert,
    steps_of,
    use_tiny_files,
    usual_columns,
    write_source,
)
from tests.recordings import image_grid, numbers_on

EPISODES = range(len(LENGTHS))
CAMERA = "observation.images.img"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("source") / "demos.zarr", observed_after_action=True)


def copy_of(tmp_path, columns_of, attributes=(), options=None, **metadata):
    """Convert without the command, which is slower. `action` is added to the columns."""
    source = write_source(
        tmp_path / "in.zarr", lambda steps: {"action": steps[:, None] / 2, **columns_of(steps)}, attributes, **metadata
    )
    copy_episodes(pfp.open_episodes(source), tmp_path / "out", None, False, options or LeRobotOptions())
    return pfp.open_episodes(tmp_path / "out")


def pictures(steps):
    return np.stack([image_grid(step) for step in steps])


def test_values_names_instructions_outcomes_and_corrections_come_back(source, tmp_path, capsys, monkeypatch):
    use_tiny_files(monkeypatch)
    monkeypatch.setattr(dataset, "_BLOCK_NUMBERS", 500)
    copy, printed = convert(capsys, source, tmp_path / "out")
    assert "state becomes observation.state" in printed and f"lossy: {CAMERA}" in printed
    assert len(list((tmp_path / "out").glob("data/*/*.parquet"))) > 2
    assert copy.metadata["names"]["observation.state"] == copy.metadata["names"]["action"] == JOINTS
    assert (copy.metadata["control_hz"], copy.metadata["observed_after_action"]) == (10, True)
    assert episode_outcomes([copy]) == [True, False, True, False] and find_conflict(copy) is None

    for episode, attributes in enumerate(ATTRIBUTES):
        steps = steps_of(episode)
        expected = usual_columns(steps)
        assert numbers_on(copy.read(CAMERA, episode)) == steps.tolist()
        assert np.abs(copy.read(CAMERA, episode) - expected.pop("img").astype(int)).mean() < 2
        expected["observation.state"] = expected.pop("state")
        expected["intervention"] = expected["intervention"].astype(bool)[:, None]
        expected["next.success"] = (steps == steps[-1]) & attributes["success"]
        for name, values in expected.items():
            np.testing.assert_array_equal(copy.read(name, episode), values, strict=True)
        instruction = attributes.get("instruction")
        assert copy.episode_metadata(episode) == {**attributes, "tasks": [instruction or ""]}
        assert stored_instructions(copy, episode) == [instruction] * len(steps)

    statistics = json.loads((tmp_path / "out/meta/stats.json").read_text())
    actions = np.concatenate([copy.read("action", episode) for episode in EPISODES])
    for name in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(statistics["action"][name], getattr(np, name)(actions, axis=0))
    assert statistics["action"]["q01"] < statistics["action"]["q50"] < statistics["action"]["q99"]
    frames = pictures(range(sum(LENGTHS)))
    np.testing.assert_allclose(statistics[CAMERA]["mean"], np.full((3, 1, 1), frames.mean() / 255))


@pytest.mark.parametrize("megabytes", [200, 0])
def test_odd_float_stacked_cameras_at_a_broken_rate_stay_aligned(tmp_path, monkeypatch, megabytes):
    monkeypatch.setattr(files, "VIDEO_MEGABYTES", megabytes)

    def stacked(steps):
        both = np.stack([pictures(steps), pictures(steps + 100)], axis=1)[:, :, :31, :63]
        return {"cams/rgb": np.moveaxis(both, -1, -3).astype(np.float32) / 255}

    copy = copy_of(tmp_path, stacked, control_hz=29.97)
    assert copy.metadata["control_hz"] == 29.97
    assert len(list(copy.path.glob("videos/*_0/*/*.mp4"))) == (1 if megabytes else len(LENGTHS))
    for episode in EPISODES:
        for camera in (0, 1):
            frames = copy.read(f"observation.images.cams.rgb_{camera}", episode)
            assert frames.shape[1:] == (31, 63, 3) and numbers_on(frames) == list(steps_of(episode) + 100 * camera)


@pytest.mark.parametrize(("name", "video"), [("front", False), ("front_segmentation", True)])
def test_pictures_are_exact_on_request_and_if_they_hold_labels(tmp_path, name, video):
    noise = np.random.default_rng(0).integers(0, 256, (sum(LENGTHS), 9, 8, 3), np.uint8)
    copy = copy_of(tmp_path, lambda steps: {name: noise[steps]}, options=LeRobotOptions(video=video))
    np.testing.assert_array_equal(copy.read(f"observation.images.{name}", 2), noise[steps_of(2)])


def test_robomimics_keys_become_a_state_and_other_names_do_not_collide(tmp_path):
    def columns(steps):
        vectors = {"robot0_eef_pos": np.tile(steps[:, None], 2), "robot0_grip": -steps[:, None]}
        return {**vectors, "object": steps[:, None] / 4, "rewards": steps / 8, "timestamp": steps + 1e9}

    copy = copy_of(tmp_path, columns, state_keys=["robot0_eef_pos", "robot0_grip", "object"])
    assert copy.metadata["names"]["observation.state"] == ["robot0_eef_pos.0", "robot0_eef_pos.1", "robot0_grip.0"]
    np.testing.assert_array_equal(copy.read("observation.state", 1), [[5.0, 5.0, -5.0]], strict=True)
    renamed = ("observation.environment_state", "next.reward", "source.timestamp", "timestamp")
    assert [copy.read(name, 1).item() for name in renamed] == [5 / 4, 5 / 8, 1e9 + 5, 0]


@pytest.mark.parametrize(
    ("attributes", "outcomes"),
    [([{"success": "failure"}, {}, {"is_success": 1}], [False, None, True, None]), ([], [None] * 4)],
)
def test_an_episode_without_an_outcome_does_not_become_a_failure(tmp_path, attributes, outcomes):
    copy = copy_of(tmp_path, lambda steps: {}, attributes)
    assert episode_outcomes([copy]) == outcomes and not copy.has("next.success")


def test_instructions_may_change_within_an_episode_and_a_blank_last_action_is_filled(tmp_path):
    def columns(steps):
        actions = np.where((steps == 4)[:, None], np.nan, steps[:, None])
        return {"action": actions, "instruction": np.array(["Reach." if step < 2 else "" for step in steps], object)}

    copy = copy_of(tmp_path, columns, options=LeRobotOptions(instruction="Pull."), last_action_is_padding=True)
    assert stored_instructions(copy, 0) == ["Reach."] * 2 + ["Pull."] * 3
    assert copy.read("action", 0).ravel().tolist() == [0, 1, 2, 3, 3]


def test_a_lerobot_dataset_is_copied_with_its_tasks_and_counted_anew(tmp_path, capsys):
    path = ROOT / "tests/fixtures/lerobot_v3.0_h264"
    original = pfp.open_episodes(path, episodes=[1])
    copy, _ = convert(capsys, path, tmp_path / "out", "dataset.episodes=[1]")
    assert set(copy.columns) == set(original.columns) and set(copy.read("episode_index", 0)) == {0}
    assert stored_instructions(copy, 0) == stored_instructions(original, 0)
    assert copy.metadata["robot_type"] == original.metadata["robot_type"]
    np.testing.assert_array_equal(copy.read("action", 0), original.read("action", 0), strict=True)


@pytest.mark.parametrize(
    ("columns_of", "metadata", "problem"),
    [
        (lambda steps: {}, {"control_hz": None}, "has no rate.*dataset.control_hz="),
        (lambda steps: {}, {"rates": [10, 30]}, "files of 10 and 30 Hz"),
        (lambda steps: {"intervention": steps}, {}, "must be true or false"),
        (lambda steps: {"a/b": steps, "a.b": steps}, {}, "would both be written as 'a.b'"),
        (lambda steps: {"cam": np.zeros((len(steps), 8, 8, 4), np.uint8)}, {}, "fourth channel"),
        (lambda steps: {"depth": np.ones((len(steps), 8, 8))}, {"coded_depths": ["depth"]}, "codes mean nothing"),
    ],
)
def test_what_would_be_lost_is_refused_and_nothing_is_left(tmp_path, columns_of, metadata, problem):
    with pytest.raises(pfp.PfpError, match=problem):
        copy_of(tmp_path, columns_of, **metadata)
    assert [path.name for path in tmp_path.iterdir()] == ["in.zarr"]


def test_the_advice_for_what_is_left_open_works_when_typed(tmp_path, capsys):
    def columns(steps):
        grid = np.full((len(steps), 8, 8, 3), 0.1234, np.float32)
        return {"action": steps / 2, "state": steps / 3, "agent_pos": steps / 4, "front": grid}

    source = write_source(tmp_path / "in.zarr", columns, control_hz=None)
    keys = ["dataset.control_hz=10", "dataset.kinds.front=image", "dataset.columns.observation.state=agent_pos"]
    for count, advice in enumerate(keys):
        words = [f"data_path={source}", f"out={tmp_path}/out", "format=lerobot", *keys[:count]]
        assert advice in command(capsys, "convert", *words).err
    copy, _ = convert(capsys, source, tmp_path / "out", *keys, "instruction=Stack them, é")
    assert copy.read("observation.state", 1).item() == 5 / 4 and copy.has("observation.images.front")
    assert stored_instructions(copy, 3)[0] == "Stack them, é"


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (["out=new"], "set format=lerobot"),
        (["out=new.zarr", "format=lerobot"], "ends like zarr"),
        (["out=new.zarr", "instruction=Go"], "it is for format=lerobot"),
        (["out=new", "format=lerobot", "keep=[state]"], "needs actions"),
        (["out=taken", "format=lerobot"], "nothing is overwritten"),
    ],
)
def test_wrong_keys_are_refused(source, tmp_path, capsys, monkeypatch, keys, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    outcome = command(capsys, "convert", f"data_path={source}", *keys)
    assert outcome.code == 2 and problem in outcome.err
