"""LeRobot datasets after a merge, a split or a crash."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import pfp
from tests.data.advice import advised
from tests.recordings import TOP, Take, edit_v3_entry, numbers_on, write_lerobot, write_parquet, write_video

FROM = f"videos/{TOP}/from_timestamp"
TO = f"videos/{TOP}/to_timestamp"


def sharing_a_video(path, frames, spare=0):
    """Three episodes of 12 rows, whose spans hold `spare` more frames, and a video that shows `frames`."""
    write_lerobot(path, [Take(number, frames=np.arange(12 + spare)) for number in range(3)], [TOP], "v3.0")
    write_video(path / f"videos/{TOP}/000.mp4", frames)
    return path


def shown(path, **keywords):
    episodes = pfp.open_episodes(path, **keywords)
    return [number for episode in range(len(episodes)) for number in numbers_on(episodes.read(TOP, episode))]


def add_own_video(path, position, frames, end):
    write_video(path / f"videos/{TOP}/{position + 1:03d}.mp4", frames)
    edit_v3_entry(path, position, {f"videos/{TOP}/file_index": position + 1, FROM: 0.0, TO: end / 30})


@pytest.mark.parametrize(
    ("frames", "spare", "verb"),
    [
        (np.delete(np.arange(36), 12), 0, "lost"),
        (np.arange(20), 0, "lost"),
        (np.delete(np.arange(39), 13), 1, "lost"),
        (np.insert(np.arange(36), 12, 11), 0, "added"),
    ],
)
def test_no_episode_of_a_shifted_video_is_read_whichever_are_chosen(tmp_path, frames, spare, verb):
    path = sharing_a_video(tmp_path, frames, spare)
    for number in range(3):
        with pytest.raises(pfp.PfpError, match=f"frames were {verb}, so any of the episodes 0 to 2 may be shifted"):
            shown(path, episodes=[number])
    assert shown(path, episodes=[0], trust_meta=True) == list(range(12))


def test_the_frames_of_a_deleted_last_episode_shift_nothing(tmp_path):
    assert shown(sharing_a_video(tmp_path, np.arange(48))) == list(range(36))


def test_the_advice_on_a_shifted_video_excludes_all_of_it(tmp_path, terminal):
    path = sharing_a_video(tmp_path / "a", np.arange(23))
    add_own_video(path, 2, range(12), end=12)
    message = terminal.refusal(f"data_path={path}")
    assert advised(message) == [["dataset.exclude_episodes=[0-1]"], ["dataset.trust_meta=true"]]
    assert shown(path, exclude_episodes=["0-1"]) == list(range(12))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_span_may_end_on_its_last_frame(tmp_path, is_shared):
    path = sharing_a_video(tmp_path, np.arange(36))
    for position in range(3):
        edit_v3_entry(path, position, {TO: round((12 * position + 11) / 30, 3)})
        if not is_shared:
            add_own_video(path, position, np.arange(12) + 12 * position, end=11)
    assert shown(path) == list(range(36))


def test_a_span_that_lacks_a_frame_does_not_borrow_the_next(tmp_path):
    path = sharing_a_video(tmp_path, np.arange(35))
    for position, (begin, end) in enumerate([(0, 11), (11, 23), (23, 35)]):
        edit_v3_entry(path, position, {FROM: begin / 30, TO: end / 30})
    with pytest.raises(pfp.PfpError, match="episode 0 has video for 11 of its 12 steps"):
        shown(path)
    assert shown(path, exclude_episodes=[0]) == list(range(11, 35))
    add_own_video(path, 0, range(11), end=11)
    with pytest.raises(pfp.PfpError, match="episode 0 has video for 11 of its 12 steps"):
        shown(path)


def listing_three_of_five(path, version, total):
    write_lerobot(path, [Take(number) for number in range(5)], version=version)
    if version == "v3.0":
        listing = path / "meta/episodes/chunk-000/file-000.parquet"
        write_parquet(listing, pq.read_table(listing).slice(0, 3))
    else:
        listing = path / "meta/episodes.jsonl"
        listing.write_text("\n".join(listing.read_text().splitlines()[:3]))
    info = path / "meta/info.json"
    info.write_text(json.dumps({**json.loads(info.read_text()), "total_episodes": total}))
    return path


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_unlisted_episodes_are_refused_unless_the_total_says_that_they_were_deleted(tmp_path, version, caplog):
    for total in (5, None):
        path = listing_three_of_five(tmp_path / str(total), version, total)
        with pytest.raises(pfp.PfpError, match=r"lists 3 episodes, but data/ also holds the episodes (3 to )?4"):
            pfp.open_episodes(path)
        assert pfp.open_episodes(path, trust_meta=True).numbers == [0, 1, 2]
    assert pfp.open_episodes(listing_three_of_five(tmp_path / "deleted", version, 3)).numbers == [0, 1, 2]
    assert "only the listed ones are read" in caplog.text


def test_a_table_that_a_crash_cut_off_and_a_wrong_total_are_told_apart(tmp_path, caplog):
    path = listing_three_of_five(tmp_path, "v3.0", 5)
    write_parquet(path / "data/001.parquet", pq.read_table(path / "data/001.parquet").slice(0, 12))
    (path / "data/002.parquet").write_bytes(b"PAR1")
    with pytest.raises(pfp.PfpError, match=r"002.parquet, which is cut off"):
        pfp.open_episodes(path)
    (path / "data/002.parquet").unlink()
    assert len(pfp.open_episodes(path)) == 3
    assert "holds 3 episodes, though meta/info.json counts 5" in caplog.text
