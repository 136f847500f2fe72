"""What the page is given. test_browser.py looks at what it does with that."""

import shlex
import shutil
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core.config_keys import typed_list
from pfp.data.aliases import Alias, AliasedEpisodes
from pfp.data.formats.video import read_frames, read_frames_at
from pfp.diagnostics.page.stored_videos import StoredVideos
from tests import datasets
from tests.commands import ROOT, command
from tests.diagnostics.page.recordings import (
    JOINTS,
    STEPS,
    joint_path,
    number_in,
    numbered_frame,
    record,
    script,
    unpacked,
)


@pytest.fixture
def inspect(capsys, tmp_path):
    def run(*words, out="out"):
        with mock.patch("pfp.diagnostics.inspection.DatasetPictures.__iter__", lambda self: iter(())):  # They are slow.
            outcome = command(capsys, "inspect", *words, f"out={tmp_path / out}")
        assert outcome.code == 0, outcome.err
        run.printed = outcome.out
        return tmp_path / out

    return run


def moves(count):
    return [{"state": joint_path(episode)[:-1], "action": joint_path(episode)[1:]} for episode in range(count)]


def test_failures_are_listed_and_play_but_excluded_episodes_are_not_read(inspect, tmp_path):
    path = record(tmp_path / "a", cameras={"wrist": (31, 49)}, failed=[1])
    out = inspect(f"data_path={path}", "dataset.exclude_episodes=[2]")
    index = script(out, "index")
    listed = [(episode["number"], episode["outcome"], episode["use"]) for episode in index["episodes"]]
    assert [row[:2] for row in listed] == [("0", "success"), ("1", "failure"), ("3", "success"), ("4", "success")]
    assert listed[1][2] == "left out" and sorted(row[2] for row in listed) == [
        "held out",
        "left out",
        *["training"] * 2,
    ]
    assert index["excluded"] == [[["2", "2"]]] and index["command"] == f"pfp train data_path={path}"
    assert inspect.printed.count("marked as failed") == 1

    panels = index["datasets"][0]["groups"][0]["panels"]
    assert [[series["label"] for series in panel["series"]] for panel in panels] == [[name, name] for name in JOINTS]
    for row, episode in enumerate([0, 1, 3, 4]):
        actions, states = (unpacked(column).reshape(3, STEPS).T for column in script(out, f"plots-{row}")["columns"])
        assert np.array_equal(np.vstack([states, actions[-1:]]), joint_path(episode))
        frames = read_frames(out / "page" / script(out, f"copies-{row}")["sensors"][0]["video"], 0, STEPS)
        assert list(map(number_in, frames)) == list(range(STEPS * episode, STEPS * (episode + 1)))


def test_each_planted_fault_is_found_in_its_episode_and_those_are_written_first(inspect, tmp_path):
    episodes = moves(10)
    for episode in episodes:
        episode["camera"] = np.array([numbered_frame(step + 1, 16, 16) for step in range(STEPS)])
    episodes[1]["action"][17, 1] = 9999
    episodes[2]["camera"][20:] = episodes[2]["camera"][20]
    episodes[3]["camera"][-1] = 0
    episodes[5] = episodes[4]
    episodes[6] = {key: column[:9] for key, column in episodes[6].items()}
    episodes[7]["state"][10:25] = episodes[7]["state"][10]
    episodes[8]["action"] += 0.1 * (-1) ** np.arange(STEPS, dtype=np.float32)[:, None]
    out = inspect(f"data_path={datasets.write(tmp_path / 'a', episodes)}", "page.seconds=0")
    rows = script(out, "index")["episodes"]
    found = {int(row["number"]): [(each["label"], each["steps"]) for each in row["findings"]] for row in rows}
    assert {number: findings for number, findings in found.items() if findings} == {
        1: [("spike", [17, 17])],
        2: [("frozen", [26, 39])],
        3: [("camera", [39, 39])],
        4: [("duplicate", None)],
        5: [("duplicate", None)],
        6: [("short", None)],
        7: [("pause", [10, 24])],
    }
    assert rows[7]["stillShare"] == 14 / 39 and rows[8]["jerk"] > 10 > 2 > rows[9]["jerk"]
    assert [row["number"] for row in rows if row["hasPlots"]] == ["1"] and len(list(out.glob("page/*.mp4"))) == 1
    assert "Of its 10 episodes, 1 have plots and 1 play whole" in inspect.printed


def test_clouds_keep_their_points_and_colours_and_a_damaged_unused_column_is_a_finding(inspect, tmp_path):
    episodes = datasets.robot_episodes(count=3, length=16)
    for episode in episodes:
        episode["point_cloud"][3, 10:] = np.nan
        episode["clock"] = 1.8e9 + np.arange(16) / 100
        episode["depth"] = np.broadcast_to(np.linspace(0, 2, 32, dtype=np.float32), (16, 16, 32))
    path = datasets.write(tmp_path / "a", episodes)
    (path / "data/clock/1").write_bytes(b"damaged")
    out = inspect(f"data_path={path}", "obs_keys=[state,point_cloud]")

    cloud, depth = script(out, "copies-0")["sensors"]
    stored = episodes[0]["point_cloud"].reshape(-1, 6)
    stored = stored[np.isfinite(stored[:, 0])]
    points = cloud["low"] + np.subtract(cloud["high"], cloud["low"]) * unpacked(cloud["levels"]).reshape(-1, 3) / 65535
    assert np.abs(points - stored[:, :3]).max() < 1e-5 and unpacked(cloud["ends"])[2:5].tolist() == [120, 130, 170]
    assert np.array_equal(unpacked(cloud["colors"]).reshape(-1, 3), stored[:, 3:])
    near, far = read_frames(out / "page" / depth["video"], 0, 1)[0, 8, [4, 30]].astype(int)
    assert near[1] > 200 > 60 > far[1] and depth["caption"].endswith("purple 2")

    assert np.array_equal(unpacked(script(out, "plots-0")["columns"][2]), episodes[0]["clock"])
    (finding,) = script(out, "index")["episodes"][1]["findings"]
    assert finding["label"] == "unreadable" and "'clock' of episode 1" in finding["text"]


@pytest.mark.parametrize("name", ["lerobot_v2.1_av1", "lerobot_v3.0_av1", "lerobot_v3.0_h264"])
def test_a_stored_video_holds_the_frames_that_are_read(name):
    episodes = pfp.open_episodes(ROOT / "tests/fixtures" / name)
    key = next(key for key in sorted(episodes.declared_cameras) if next(iter(episodes.files(key, 0))).suffix == ".mp4")
    for episode, length in enumerate(episodes.lengths):
        video = StoredVideos(episodes, key).find(episode, was_read=True)
        frames = read_frames_at(video.file, range(video.first, video.first + length))
        assert np.array_equal(frames, episodes.read(key, episode))
        assert np.allclose(video.times, (video.first + np.arange(length + 1)) / episodes.rates[0])
    changed = AliasedEpisodes(episodes, {"darker": Alias(key, unit=2)})
    assert StoredVideos(changed, "darker").find(0, was_read=True) is None


def test_the_command_holds_in_another_folder_and_repeats_only_the_data_keys(inspect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "split").mkdir()
    datasets.write(tmp_path / "split/train", moves(3))
    shutil.copytree(datasets.write(tmp_path / "it's ${a}, [b]", moves(5)[3:]), tmp_path / "split/valid")
    words = ['data_path=[split,"it\'s ${a}, [b]"]', "dataset.kinds.state=vector", "page.seconds=5"]
    index = script(inspect(*words), "index")
    assert [dataset["isTickable"] for dataset in index["datasets"]] == [True, False, True]
    assert [dataset["positionInMix"] for dataset in index["datasets"]] == [0, 0, 1] and index["excluded"] == [[], []]

    monkeypatch.chdir(tmp_path / "split")
    assert shlex.split(index["command"])[3:] == ["dataset.kinds.state=vector"]
    again = script(inspect(*shlex.split(index["command"])[2:], out="again"), "index")
    assert again["datasets"] == index["datasets"] and again["command"] == index["command"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("page.seconds=-1", "page.seconds must be at least 0"),
        ("page.predicted_episodes=3", "neither run_name nor checkpoint names a policy"),
        ("page.enabled=false run_name=a", "page.enabled=false writes no page"),
        ("run_name=absent", "There is no run 'absent'"),
        ("out={folder}", "nothing is overwritten"),
    ],
)
def test_a_mistake_is_refused_before_the_data_is_read(capsys, tmp_path, words, message):
    (tmp_path / "index.html").write_text("mine")
    outcome = command(capsys, "inspect", "data_path=absent", *words.format(folder=tmp_path).split())
    assert outcome.code == 2 and message in outcome.err and (tmp_path / "index.html").read_text() == "mine"


def test_the_advised_columns_can_be_typed_whatever_their_names(inspect, capsys, tmp_path):
    names = ["épaule, 'left'", "0.10", 'a "b"']
    episodes = [{"action": move["action"], **dict.fromkeys(names, move["state"])} for move in moves(3)]
    data = f"data_path={datasets.write(tmp_path / 'a', episodes)}"
    inspect(data, *shlex.split(typed_list("obs_keys", names)))
    assert all(f"{name} (3,)" in inspect.printed.partition("observing")[2] for name in names)
    advice = command(capsys, "inspect", data).err.partition("as in ")[2]
    inspect(data, *shlex.split(advice.strip().removesuffix(".")), out="advised")


def test_a_run_is_not_refused_the_instructions_that_it_reads_and_other_units_are_a_warning(inspect, capsys, tmp_path):
    for name, scale in (("radians", 1), ("degrees", 57)):
        with pfp.Recorder(tmp_path / name, wait=True) as recorder:
            for episode, move in enumerate(moves(4)):
                for state, action in zip(move["state"][:12], move["action"], strict=False):
                    recorder.add({"state": scale * state}, scale * action)
                recorder.end_episode(instruction=["open the door", "wipe a table"][episode % 2])
    small = ["task=real", "backbone=state", "denoiser.width=32", "model.steps=2", "max_duration=3ba"]
    small += [f"ckpt_dir={tmp_path}", "run_name=run", "dataloader.batch_size=8", "language.encoder=one_hot"]
    assert command(capsys, "train", *small, f"data_path={tmp_path / 'radians'}").code == 0
    run = tmp_path / "run"
    index = script(inspect(f"checkpoint={run}"), "index")
    assert index["refusals"] == index["warnings"] == []
    index = script(inspect(f"checkpoint={run}", f"data_path={tmp_path / 'degrees'}", out="other"), "index")
    assert len(index["warnings"]) == 1 and "Is it in another unit" in index["warnings"][0]
