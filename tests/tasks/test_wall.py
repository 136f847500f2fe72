import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import LineString, box

from pfp.geometry.segments import is_blocked
from pfp.tasks.point_maze.task import PointMazeTask
from pfp.tasks.wall.task import WallTask

WALL = box(29, 0, 35, 65) - box(29, 26, 35, 34)
MAZE_WALL = box(-1.5, -0.5, 0.5, 0.5)
points = st.tuples(st.integers(-4, 4), st.integers(-4, 4))


@given(points, points)
def test_a_line_is_blocked_if_shapely_finds_it_inside_the_box(start, end):
    expected = LineString([start, end]).intersects(box(-1, -2, 2, 1).buffer(-1e-6, join_style="mitre"))
    assert start == end or is_blocked(np.array(start), np.array(end), [((-1, -2), (2, 1))]) == expected


@pytest.mark.parametrize(
    ("start", "action", "end"),
    [
        ((10, 10), (1, -0.5), (12, 9)),
        ((10, 10), (1.8, 1.8), (12.546, 12.546)),  # No move is longer than 3.6.
        ((27, 10), (1.8, 0), (28.7, 10)),
        ((28.7, 10), (1.8, 0), (28.7, 10)),
        ((28, 30), (1.8, 0), (31.6, 30)),
        ((32, 33), (0, 1), (32, 33.7)),
        ((6, 10), (-1, 0), (5.3, 10)),
    ],
)
def test_the_dot_moves_by_twice_the_action_and_stops_at_walls(start, action, end):
    env = WallTask().env_factory()()
    env.reset(seed=0, options={"state": np.array(start)})
    assert env.step(np.array(action))[0]["state"] == pytest.approx(end, abs=1e-3)


def test_exploring_never_enters_a_wall_and_often_changes_rooms():
    task = WallTask()
    env = task.env_factory()()
    crossings = 0
    for seed in range(20):
        explore = task.expert(seed)
        frames = [env.reset(seed=seed)[0]]
        for _ in range(60):
            frames.append(env.step(explore(frames[-1]))[0])
        path = LineString([frame["state"] for frame in frames])
        assert box(5, 5, 60, 60).contains(path) and not path.intersects(WALL)
        crossings += path.bounds[0] < 29 and path.bounds[2] > 35
    assert crossings >= 5


def test_the_image_shows_the_dot_where_it_is():
    env = WallTask(image_size=65).env_factory(["top_image"])()
    image = env.reset(seed=0, options={"state": np.array([12.5, 40.5])})[0]["top_image"]
    assert [image[row, column].tolist() for row, column in [(40, 12), (10, 32), (30, 32)]] == [
        [255, 0, 0],
        [0, 0, 0],
        [255, 255, 255],
    ]


@pytest.mark.parametrize(("kind", "wall"), [(WallTask, WALL), (PointMazeTask, MAZE_WALL)])
def test_hard_goals_are_those_whose_straight_line_is_blocked(kind, wall):
    for only_hard in (True, False):
        env = kind(hard_goals=only_hard).env_factory()()
        blocked = []
        for seed in range(20):
            frame, info = env.reset(seed=seed)
            blocked.append(LineString([frame["state"][:2], info["goal"]["state"][:2]]).intersects(wall))
            assert (env.step(np.zeros(2))[-1]["goal"] == "behind the wall") == blocked[-1]
        assert any(blocked) and all(blocked) == only_hard


def test_a_goal_can_be_kept_to_the_other_room():
    env = WallTask(other_room=True).env_factory()()
    for seed in range(30):
        frame, info = env.reset(seed=seed)
        assert (frame["state"][0] < 32) != (info["goal"]["state"][0] < 32)


@pytest.mark.parametrize(
    ("interval", "waited", "stays", "expected"),
    [(1, 0, False, (1, 1)), (25, 0, False, (0, 0)), (25, 0, True, (1, 1)), (25, 48, True, (1, 0))],
)
def test_success_is_judged_at_its_interval_and_within_50_steps(tmp_path, interval, waited, stays, expected):
    np.savez(tmp_path / "goals.npz", start=[[10, 10]], goal=[[10, 25]])
    task = WallTask(goal_source="file", goal_file=str(tmp_path / "goals.npz"), horizon=75, goal_check_interval=interval)
    env = task.env_factory()()
    env.reset(seed=0)
    moves = [*[0] * waited, *[1.5] * 5, *[0 if stays else -1.5] * 75]
    outcome = [env.step(np.float32([0, move]))[4] for move in moves[:75]][-1]
    assert (outcome["success"], outcome["success_within_50_steps"]) == expected
