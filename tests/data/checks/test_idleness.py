"""A wait is found behind flicker, settling and a gripper's first move, and no part of the task is taken for one."""

import numpy as np
import pytest

from tests.data.checks.test_evidence import skipped

STEPS = np.arange(80)[:, None]


def waiting(generator, wait=25):
    time = np.maximum(np.arange(81) - wait, 0)[:, None] / 55
    path = generator.uniform(-0.3, 0.3, 3) + np.sin(time * generator.uniform(1, 2, 3))
    return {"state": path[:-1].copy(), "action": path[1:].copy()}


def beside(episode, state, action=None):
    commands = episode["action"] if action is None else np.hstack([episode["action"], action])
    return {"state": np.hstack([episode["state"], state]), "action": commands}


def flickering(generator, *shape, share=0.02):
    return (generator.random((80, *shape)) < share).astype(np.int16)


def pressed(generator):
    counts = flickering(generator, 16, 16) - flickering(generator, 16, 16)
    return {**waiting(generator), "tactile": counts + 10 * (STEPS[..., None] > 50)}


def settling(generator, by, steps):
    episode = waiting(generator)
    return {**episode, "state": episode["state"] + by * np.exp(-STEPS / steps)}


def opening(at, steps=1):
    return np.clip((STEPS - at) / steps, 0, 1) * (STEPS < 60)


def to_a_waypoint(generator):
    episode = waiting(generator)
    return {**episode, "state": episode["state"] - np.maximum(1 - STEPS / 10, 0)}


WAITS = {
    "a pad flickers": lambda g: {**waiting(g), "tactile": flickering(g, 16, 16)},
    "a flat pad flickers": lambda g: {**waiting(g), "tactile": flickering(g, 48, share=0.005)},
    "a pad flickers both ways and is pressed later": pressed,
    "taxels in the state flicker": lambda g: beside(waiting(g), flickering(g, 12)),
    "clipped noise": lambda g: {**waiting(g), "tactile": np.maximum(g.normal(-2, 1, (80, 8, 8)), 0)},
    "settles at once": lambda g: settling(g, 0.05, 1),
    "settles slowly": lambda g: settling(g, 0.15, 5),
    "the gripper snaps open": lambda g: beside(waiting(g), opening(3), opening(2)),
    "the gripper opens slowly": lambda g: beside(waiting(g), opening(3, 8), opening(2, 8)),
    "the gripper opens, and closes before the arm moves": lambda g: beside(
        waiting(g, wait=30), opening(3) * (STEPS < 26), opening(2) * (STEPS < 25)
    ),
    "the gripper lets go of something": lambda g: {
        **beside(waiting(g), opening(3), opening(2)),
        "tactile": 50 * (1 - opening(3)) + flickering(g, 48),
    },
    "the gripper is told to open from the start": lambda g: beside(waiting(g), opening(0, 4), opening(-1)),
}
MOVES = {
    "the arm goes to a held target": to_a_waypoint,
    "a grasp takes hold": lambda g: beside(waiting(g, wait=14), opening(1, 8), opening(0, 8)),
    "a pressure builds up": lambda g: {**waiting(g), "tactile": np.minimum(STEPS, 25) + flickering(g, 48)},
}


def episodes_of(make):
    return [make(np.random.default_rng(seed)) for seed in range(8)]


@pytest.mark.parametrize("case", WAITS)
def test_a_wait_is_left_out_whatever_else_goes_on(tmp_path, case):
    assert skipped(tmp_path / "a", episodes_of(WAITS[case])) == [24] * 8


@pytest.mark.parametrize("case", MOVES)
def test_a_move_under_an_unchanged_command_is_kept(tmp_path, case):
    assert skipped(tmp_path / "a", episodes_of(MOVES[case])) is None
