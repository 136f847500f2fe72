"""Values decide only what no other ordinary reading explains: wraps, timing, spikes and waits."""

import numpy as np
import pytest

import pfp
from pfp.core.layouts import Layout
from pfp.data.writing.writer import write_zarr
from tests import datasets
from tests.data.checks.test_meaning import STEPS, commanded, job_of, walks
from tests.data.formats.test_formats import pictures
from tests.data.sampling.test_windows import everything


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or (41, 1))


def snapping(seed, low, high, share=0.005):
    is_open = (STEPS[:, None] < 12 + seed) | (STEPS[:, None] > 30)
    return np.where(is_open, high, low) + (high - low) * share * np.abs(noise(seed)) * np.where(is_open, -1, 1)


def layout_of(path, column):
    spec = job_of(datasets.write(path, commanded([column(seed) for seed in range(8)]))).spec
    return spec.action_layout and spec.action_layout.words()


GRIPPERS = {
    "6.2 cm": lambda seed: snapping(seed, 0, 6.2),
    "a full turn's stroke": lambda seed: snapping(seed, 0, 6.28),
    "about zero": lambda seed: snapping(seed, -3, 3),
    "read below zero": lambda seed: snapping(seed, 0, 6.2, share=0) + 0.02 * noise(seed),
    "350 mm": lambda seed: snapping(seed, 0, 350),
    "12 bits": lambda seed: snapping(seed, 0, 4095).round(),
    "its deltas": lambda seed: np.diff(snapping(seed, 0, 6.2), axis=0, prepend=6.2),
    "beside small deltas": lambda seed: np.hstack([0.02 * noise(seed, 41, 3), snapping(seed, -1, 1, share=0)]),
}


@pytest.mark.parametrize("name", GRIPPERS)
def test_a_snapping_gripper_is_no_angle_and_no_quaternion(tmp_path, name):
    assert layout_of(tmp_path / "a", GRIPPERS[name]) is None


WRAPS = {
    "angle_4096:1": lambda seed: (3850 + seed + 10.0 * STEPS[:, None]) % 4096,
    "angle_4096:1 about zero": lambda seed: (1900 + seed + 10.0 * STEPS[:, None] + 2048) % 4096 - 2048,
    "angle_4096:1 slowly": lambda seed: np.floor(4090 + 0.1 * seed + 0.3 * STEPS[:, None]) % 4096,
    "angle_16384:1": lambda seed: (300 + seed - 25.0 * STEPS[:, None]) % 16384,
    "angle_deg:1 trembling": lambda seed: 0.5 * noise(seed) % 360,
    "angle_deg:1 seldom": lambda seed: (358.9 + 0.5 * noise(seed)) % 360,
}


@pytest.mark.parametrize("name", WRAPS)
def test_a_joint_that_passes_its_seam_is_an_angle_with_that_period(tmp_path, name):
    assert layout_of(tmp_path / "a", WRAPS[name]) == name.split()[:1]


def test_a_layout_takes_any_period_for_an_angle_alone():
    (part,) = Layout.parse(["delta_angle_2.5"])
    assert (part.full_turn, part.delta, str(part)) == (2.5, True, "delta_angle_2.5:1")
    for word in ("angle_0", "euler_4096"):
        with pytest.raises(pfp.PfpError, match="only angle has a period"):
            Layout.parse([word])


def test_a_target_in_view_that_the_robot_follows_is_on_time(tmp_path):
    episodes = []
    for marker in walks():
        robot = np.vstack([marker[:1], marker[:-1]]) + 0.02 * noise(0, 41, 3)
        episodes.append({"state": robot, "leader": marker, "action": marker})
    assert job_of(datasets.write(tmp_path / "a", episodes), "obs_keys=[state,leader]").spec.action_offsets[0] == 0


def test_a_joint_that_copies_the_action_of_its_name_settles_that_the_target_is_in_view(tmp_path):
    episodes = [{"state": np.hstack([path[1:, :1], path[:-1, :1]]), "action": path[1:, :1]} for path in walks()]
    write_zarr(tmp_path / "a", episodes, {"names": {"state": ["marker", "slide"], "action": ["slide"]}})
    assert job_of(tmp_path / "a").spec.action_offsets[0] == 0


def test_a_swing_is_on_time_though_it_is_proportional_to_an_earlier_move(tmp_path):
    swings = commanded([np.sin(0.45 * STEPS[:, None] + seed) for seed in range(4)])
    assert job_of(datasets.write(tmp_path / "a", swings)).spec.action_offsets[0] == 0


@pytest.mark.parametrize(("arm", "offset"), [("unrelated", 0), ("late and noisy", 1)])
def test_an_echoed_gripper_shifts_the_arm_only_if_that_is_late_too(tmp_path, arm, offset):
    episodes = []
    for seed, path in enumerate(walks()):
        moves = np.diff(path, axis=0, prepend=0) * (arm != "unrelated") + 0.3 * noise(seed + 50, 41, 3)
        grip = snapping(seed, 0, 1, share=0)
        episodes.append({"state": np.hstack([path, grip]), "action": np.hstack([moves, grip])})
    assert job_of(datasets.write(tmp_path / "a", episodes)).spec.action_offsets[0] == offset


def with_bumps(key, peaks):
    episodes = commanded([0.01 * states for states in walks(8)])
    for seed, episode in enumerate(episodes):
        episode[key] = episode.get(key, 0.2 * noise(seed, 40, 3))
        if seed < len(peaks):
            episode[key][20 + seed, 2] = peaks[seed]
    return episodes


@pytest.mark.parametrize(
    ("key", "peaks", "is_real"),
    [
        ("force", [30], True),
        ("force", [65535], False),
        ("extra", range(30, 38), True),
        ("extra", [30], False),
        ("extra", [500] * 8, False),
        ("state", range(30, 38), False),
    ],
)
def test_an_impact_is_kept_and_a_glitch_is_refused(tmp_path, key, peaks, is_real):
    path = datasets.write(tmp_path / "a", with_bumps(key, peaks))
    observed = f"obs_keys=[{','.join(dict.fromkeys(['state', key]))}]"
    table = job_of(path, observed, "dataset.spikes=interpolate").data.train.parts[0].table
    assert (table.episode(key, 0)[20, 2] == peaks[0]) == is_real
    if is_real:
        job_of(path, observed)
    with pytest.raises(pfp.PfpError, match="spike"):
        job_of(path, observed, f"dataset.find_impacts={not is_real}")


def skipped(path, episodes, *options):
    write_zarr(path, episodes, {})
    steps = job_of(path, *options).data.train.parts[0].table.skipped_steps
    return None if steps is None else steps.tolist()


def test_a_long_wait_is_left_out_and_a_gentle_start_is_not(tmp_path):
    waiting = commanded([np.append(np.zeros(100 + seed), np.linspace(0, 1, 11))[:, None] for seed in range(4)])
    assert skipped(tmp_path / "a", waiting) == [99, 100, 101, 102]  # The next window's action moves.
    assert skipped(tmp_path / "b", waiting, "dataset.trim_idle=false") is None
    gentle = commanded([seed + np.linspace(0, 1, 200)[:, None] ** 3 for seed in range(4)])
    assert skipped(tmp_path / "c", gentle) is None


def test_a_steady_speed_is_no_wait_though_no_state_shows_it(tmp_path):
    speeds = np.concatenate([np.full(30, 0.4), np.linspace(0.4, 0, 10), np.zeros(20)])[:, None]
    episodes = [{"state": np.ones((60, 1)), "action": speeds * (1 + seed / 10)} for seed in range(4)]
    assert skipped(tmp_path / "a", episodes) is None


@pytest.mark.parametrize("offset", [0, 1, 2, 3])
def test_a_world_models_windows_hold_only_recorded_actions(tmp_path, offset):
    path = datasets.write(tmp_path / "a", [{**episode, "front": pictures(40)} for episode in commanded(walks(2))])
    job = job_of(path, "model=lewm", f"dataset.action_offset={offset}", "dataset.train_fraction=1")
    assert everything(job.data.train)["recorded"].all()
    assert len(job.data.train) == 2 * (36 - max(0, offset - 1))  # A window has five frames.
