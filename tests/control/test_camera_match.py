"""Comparing a robot's cameras with those of the demonstrations."""

import json
import sys

import numpy as np
import pytest
from einops import rearrange
from scipy.ndimage import zoom

import pfp
from pfp.control.camera_match import require_matching_cameras
from pfp.data.thumbnails import camera_record, kept_steps, thumbnails
from tests import datasets
from tests.commands import execute, train


def room(seed):
    """A (48, 64, 3) scene with warm colours in some places."""
    generator = np.random.default_rng(seed)
    brightness, warmth = (zoom(generator.random((6, 8)), 8, order=1)[..., None] for _ in range(2))
    return (30 + 190 * brightness) * (1 - warmth**2 * [0, 0.3, 0.7])


def shot(scene, seed):
    """The scene with a red and a blue object at random places, and a sensor's noise."""
    generator = np.random.default_rng(seed)
    frame = scene + generator.normal(0, 2, scene.shape)
    for color in ([220, 30, 30], [30, 30, 220]):
        top, left = generator.integers(0, 38, 2)
        frame[top : top + 10, left : left + 10] = color
    return frame.clip(0, 255).astype(np.uint8)


def records_of(**scenes):
    """`scenes` gives each camera's scene in an episode."""
    records = {name: camera_record([shot(scene(n), n) for n in range(12)], range(12)) for name, scene in scenes.items()}
    return json.loads(json.dumps(records))


FRONT = room(0)
SIDE = room(1)
RECORDS = records_of(front=lambda _: FRONT, side=lambda _: SIDE)
ELSEWHERE = shot((255 - FRONT) ** 3 / 255**2, 0)
FRAMES = {"front": shot(FRONT, 50), "side": shot(SIDE, 51)}


@pytest.mark.parametrize(
    ("front", "problem"),
    [
        (FRAMES["side"], "shows what 'side' did"),
        (FRAMES["front"][..., ::-1], "has red and blue swapped"),
        (FRAMES["front"][::-1], "is upside down, as if flipped"),
        (FRAMES["front"][::-1, ::-1], "is upside down, as if turned"),
        (FRAMES["front"][:, ::-1], "is mirrored"),
        (ELSEWHERE, "shows something else"),
    ],
)
def test_a_fault_is_named_in_any_form_of_frame(front, problem):
    for form in (front, front / 255, rearrange(front, "h w c -> c h w")):
        with pytest.raises(pfp.PfpError, match=f"'front' {problem}") as refusal:
            require_matching_cameras(RECORDS, {**FRAMES, "front": form, "state": np.zeros(3)})
        assert "'side' shows" not in str(refusal.value)


def test_moved_objects_another_light_and_a_bump_stop_nothing():
    generator = np.random.default_rng(0)
    for seed in range(100, 160):
        light = generator.uniform(0.3, 1.3) * np.exp(generator.uniform(-0.3, 0.3) * np.array([1, 0, -1]))
        lamp = np.linspace(1, generator.uniform(0.6, 1.4), 64)[:, None]
        bump = generator.integers(-3, 4, 2)
        frames = {"front": FRONT, "side": SIDE}
        require_matching_cameras(
            RECORDS, {k: shot(np.roll(s, bump, (0, 1)) * light * lamp, seed) for k, s in frames.items()}
        )


def test_a_wrist_camera_and_two_that_look_alike_stop_nothing():
    records = records_of(wrist=lambda n: room(10 + n), left=lambda _: FRONT, right=lambda _: np.roll(FRONT, 2, axis=1))
    for seed in range(100, 160):
        scenes = {"wrist": room(seed), "left": np.roll(FRONT, 3, axis=1), "right": FRONT}
        require_matching_cameras(records, {name: shot(scene, seed) for name, scene in scenes.items()})


def test_objects_on_a_plain_table_may_lie_where_a_turn_or_bgr_would_put_them():
    table = shot(np.full((48, 64, 3), 180.0), 0)
    records = {"top": camera_record([table] * 3, range(3))}
    for frame in (table[::-1], table[:, ::-1], table[::-1, ::-1], table[..., ::-1], table * 0):
        require_matching_cameras(records, {"top": frame})


def test_cameras_that_share_a_column_are_told_apart():
    records = {"views": camera_record([np.stack([shot(FRONT, n), shot(SIDE, n)]) for n in range(4)], range(4))}
    views = np.stack(list(FRAMES.values()))
    require_matching_cameras(records, {"views": views})
    with pytest.raises(pfp.PfpError, match=r"'views' \(view 0\) shows what view 1 of 'views' did"):
        require_matching_cameras(records, {"views": views[::-1]})


def test_a_thumbnail_is_the_mean_of_each_cell():
    frame = np.random.default_rng(0).integers(0, 256, (8, 36, 3), np.uint8)
    cells = rearrange(frame.repeat(3, axis=0), "(h y) (w x) c -> h w c (y x)", h=12, w=12)
    np.testing.assert_allclose(thumbnails(frame)[0], cells.mean(axis=-1), atol=0.51)


def test_gr00ts_camera_is_taken_as_recorded_and_refused_in_bgr_or_upside_down(real_data):
    episodes = pfp.open_episodes(real_data / "gr00t_picknplace")
    key = "observation.images.ego_view"
    places = kept_steps(episodes.lengths)
    frames = [episodes.read(key, episode, step, step + 1)[0] for episode, step in places]
    records = {key: camera_record(frames, [episode for episode, _ in places])}
    start = episodes.read(key, 0, 5, 6)[0]
    require_matching_cameras(records, {key: start})
    for frame, problem in [(start[..., ::-1], "BGR"), (start[::-1], "upside down")]:
        with pytest.raises(pfp.PfpError, match=problem):
            require_matching_cameras(records, {key: frame})


def test_a_bundle_keeps_its_cameras_and_a_controller_compares_an_episodes_first_frames(tmp_path):
    def columns(seed):
        cameras = {name: np.stack([shot(scene, seed)] * 6) for name, scene in {"front": FRONT, "side": SIDE}.items()}
        return {**cameras, "state": np.linspace([0, seed], [1, 0], 6), "action": np.linspace([0.0], [1.0], 6)}

    data = datasets.write(tmp_path / "data", [columns(seed) for seed in range(4)])
    small = ["backbone=cnn", "model.images.size=24", "model.steps=1", "max_duration=1ba"]
    model = pfp.load(train(tmp_path / "run", "task=real", f"data_path={data}", *small))
    swapped = {"state": np.zeros(2), "front": FRAMES["side"], "side": FRAMES["front"]}
    with pytest.raises(pfp.PfpError, match=r"'front' shows what 'side' did.*'side' shows what 'front' did"):
        require_matching_cameras(model.description["recorded"]["cameras"], swapped)

    robot = pfp.Controller(model)
    for _ in range(2):
        with pytest.raises(pfp.PfpError, match="swapped"):
            robot.act(swapped)
        assert np.isfinite(robot.act({**swapped, **FRAMES})).all()
        robot.reset(resumes=True)
        assert np.isfinite(robot.act(swapped)).all(), "In mid-episode, a camera may see anything."
        robot.reset()
    with pytest.warns(pfp.RangeWarning, match="'front' shows something else"):
        robot.act({**swapped, **FRAMES, "front": ELSEWHERE})


def test_it_needs_no_torch():
    execute(sys.executable, "-c", "import sys, pfp.control.camera_match; assert 'torch' not in sys.modules")
