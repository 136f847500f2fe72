import numpy as np
import pytest
from matplotlib.image import imread

from pfp.data.checks.faults import find_faults, find_notes
from pfp.data.settings import DatasetSettings
from tests import datasets
from tests.commands import command, train
from tests.data.sampling.test_windows import split


def wandering(count=4, length=40):
    """Sound data: the action is the move that follows, then the gripper's next state."""
    generator = np.random.default_rng(0)
    episodes = []
    for _ in range(count):
        positions = np.cumsum(generator.normal(0, 0.1, (length + 1, 2)), axis=0)
        gripper = generator.random((length + 1, 1)) < 0.5
        states = np.hstack([positions, gripper])
        episodes.append({"state": states[:-1], "action": np.hstack([np.diff(states[:, :2], axis=0), states[1:, 2:]])})
    return episodes


def warnings_about(path, episodes, **options):
    data = split(datasets.write(path, episodes), **options)
    spec = data.train.parts[0].spec
    return [*find_faults(data, spec, DatasetSettings(**options)), *find_notes(data, spec)]


def test_sound_data_gets_no_warning(tmp_path):
    assert warnings_about(tmp_path / "a", wandering()) == []
    absolute = [{"state": demo["state"][:-1], "action": demo["state"][1:]} for demo in wandering()]
    assert warnings_about(tmp_path / "b", absolute) == []


@pytest.mark.parametrize("late", [1, 2])
def test_actions_that_echo_get_the_offset_that_mends_them(tmp_path, late):
    episodes = [{"state": demo["state"][late:], "action": demo["action"][:-late] * [20, 20, 1]} for demo in wandering()]
    (warning,) = warnings_about(tmp_path / "a", episodes, action_offset=0)
    assert "columns 0, 1, 2 of the actions repeat what 'state' has shown" in warning
    assert f"action_offset={late}" in warning and warnings_about(tmp_path / "a", episodes, action_offset=late) == []


def make_constant(episodes):
    for episode in episodes:
        episode["state"][:, 1] = 3


def make_idle(episodes):
    for column in episodes[2].values():
        column[5:21] = column[5]


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (make_constant, "'state' is constant in columns 1."),
        (make_idle, "15 steps from step 5 of episode 2"),
        (lambda episodes: episodes.append(episodes[1]), "identical 'action': [1, 4]"),
    ],
)
def test_a_planted_fault_is_the_one_warning(tmp_path, plant, message):
    episodes = wandering()
    plant(episodes)
    (warning,) = warnings_about(tmp_path / "a", episodes)
    assert message in warning


def test_inspect_shows_the_cloud_and_the_share_that_the_crop_keeps(capsys, tmp_path):
    cloud = np.broadcast_to(np.arange(1.0, 41)[:, None], (40, 40, 3))
    path = datasets.write(tmp_path / "a", [{**episode, "$c_^$": cloud} for episode in wandering()])
    shown = command(capsys, "inspect", f"data_path={path}", "dataset.crop_box=[0,0,0,10,99,99]", f"out={tmp_path}/out")
    assert "the crop keeps 25% of 40 points, and 256 are drawn" in shown.out and "4 episodes, 160 steps" in shown.out
    assert ["$c_^$", "cloud", "(40,", "3)", "float64", "1", "40"] in [line.split() for line in shown.out.splitlines()]
    assert [imread(file).std() > 0 for file in (tmp_path / "out").glob("*.png")] == [True, True]
    assert "nothing is overwritten" in command(capsys, "inspect", f"data_path={path}", f"out={tmp_path}/out").err


def test_inspect_names_a_blank_camera_and_one_that_repeats_another(capsys, tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (40, 8, 8, 3), dtype=np.uint8)
    path = datasets.write(tmp_path / "a", [{**wandering()[0], "left": frames, "right": frames, "wrist": frames * 0}])
    shown = command(capsys, "inspect", f"data_path={path}", f"out={tmp_path}/out")
    assert "Episode 0: the dataset gives a blank frame for the camera 'wrist'" in shown.err
    assert "same frame for the cameras 'left' and 'right'" in shown.err


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "picture"),
    [
        *((f"demogen/{name}.zarr", "cloud-point_cloud.png") for name in ("flower", "mug", "egg")),
        ("gr00t_picknplace", "frames-observation.images.ego_view.png"),
        ("pusht_cchi_v7_replay.zarr", "frames-img.png"),
    ],
)
def test_real_data_is_inspected_and_trains_with_the_same_warnings(capsys, real_data, tmp_path, caplog, name, picture):
    run = train(tmp_path / "run", "task=real", f"data_path={real_data / name}", "max_duration=2ba")
    warned = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    shown = command(capsys, "inspect", f"data_path={real_data / name}", f"out={tmp_path}/out")
    assert (run / "final").exists() and (tmp_path / "out" / picture).exists()
    assert all(warning in shown.err for warning in warned)
    assert ("Inferred dataset.action_offset=1" in shown.out) == name.startswith("demogen")
