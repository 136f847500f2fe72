"""Random arms and bases, with random names, units, delays, faults and operators."""

import re
import shlex

import numpy as np
import pytest

import pfp
from tests.deploy.robot.world import FOR_EVER, World

RUNS = 1000
PARTS = 4
SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP", "SIGQUIT"]
HANGS = ["read hangs", "send hangs", "bus hangs", "policy hangs"]
ERRORS = ["read raises", "odd reading", "send raises", "bus raises", "policy raises", "policy is not finite"]
FAULTS = [None, None, None, "stale", "stale", "slow", "jammed", *SIGNALS, *HANGS, *ERRORS]
JOINT_NAMES = [("j{}.pos", "j{}.pos"), ("waist{}", "waist{}"), ("goal {}", "Gelenk ä{}"), ("k{}.q", "k{}.q")]
WHEEL_NAMES = ["x{}.vel", "v{}", "remote/l{}", "linear_velocity_{}"]


def random_world(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    joints, wheels = pick([(1, 0), (3, 0), (6, 0), (0, 1), (0, 2), (2, 2), (5, 3)])
    command, reading = pick(JOINT_NAMES)
    wheel = pick(WHEEL_NAMES)
    reach, other_unit = pick(
        [(90.0, np.pi / 180), (1.5, 180 / np.pi), (0.4, 1000), (400.0, 1e-3), (4000.0, 360 / 4096)]
    )
    return World(
        joints={command.format(index): reading.format(index) for index in range(joints)},
        wheels=tuple(wheel.format(index) for index in range(wheels)),
        are_described=rng.random() < 0.7,
        reach=reach,
        unit=other_unit if joints and rng.random() < 0.08 else 1.0,
        rest=pick([0.6, 0.6, 0.45, 0.9]),
        hz=pick([10.0, 20.0, 30.0]),
        latency=rng.uniform(0, 0.008),
        has_camera=rng.random() < 0.2,
        has_switch=rng.random() < 0.4,
        has_operator=rng.random() < 0.7,
        answers="".join(pick("hhccr ?D") for _ in range(4)),
        fault=pick(FAULTS),
        fault_step=int(rng.integers(6, 14)),
        fault_seconds=pick([0.7, 3.0, FOR_EVER]),
        seed=seed,
    )


def drive_as_advised(world, **keys):
    """Type whatever keys a refusal asks for, as someone would who knows the robot. Return what ended the run."""
    known = {
        "meanings": dict.fromkeys(world.joints, "target") | dict.fromkeys(world.wheels, "speed"),
        "read_as": world.joints,
    }
    for _ in range(3):
        try:
            return world.drive(**keys)
        except (pfp.PfpError, pfp.Interrupted, KeyError) as error:
            advice = re.search(r": ('?(meanings|read_as)\..*=(WORD|READING)'?)", str(error))
            if not advice:
                return error
        assert world.events == [], "It was connected before its commands were known."
        names = [word.partition(".")[2].rpartition("=")[0] for word in shlex.split(advice[1])]
        keys[advice[2]] = {name: known[advice[2]][name] for name in names}
    raise AssertionError("The advice settles nothing.")


def require_limited_steps(world):
    targets = np.array([world.delivered[0][1], *world.issued])[:, : len(world.joints)]
    assert (np.abs(np.diff(targets, axis=0)) <= 1.02 * world.max_change).all()  # A first reading has noise.


def require_a_prompt_stop(world):
    is_dead = world.fault in ("bus hangs", "bus raises")
    if is_dead and world.fault_seconds == FOR_EVER:
        return  # No command can reach it.
    assert not world.speeds_at(world.clock.now()).any()
    if world.fault_time is None or world.fault == "jammed" or (world.fault == "slow" and world.fault_seconds < 1):
        return
    # A slow loop is a fault once it has lost 0.4 s, and a dead bus takes no command until it is back.
    began = world.fault_time + (world.fault_seconds if is_dead else 0.4 * 3 / 2 if world.fault == "slow" else 0)
    next_episode = min((reset for reset in world.resets if reset > world.fault_time), default=FOR_EVER)
    assert not world.speeds_at(min(began + 0.5, next_episode)).any()


@pytest.mark.slow
@pytest.mark.parametrize("part", [0, *(pytest.param(part, marks=pytest.mark.long) for part in range(1, PARTS))])
def test_no_robot_jumps_rolls_on_or_falls_and_every_run_ends_with_its_recording(part, tmp_path):
    endings = set()
    for seed in range(part * RUNS // PARTS, (part + 1) * RUNS // PARTS):
        world = random_world(seed)
        record = tmp_path / f"{seed}.zarr"
        ending = drive_as_advised(world, episodes=2, seconds=0.8, record=str(record))
        print(seed, world, repr(ending), sep="\n")
        endings.add(type(ending))

        assert world.duration < 200
        require_limited_steps(world)
        require_a_prompt_stop(world)
        if "limp" in world.events and world.joints and "typed r" not in world.events:
            assert world.is_at_home
        assert all(world.starts)
        if world.unit != 1:
            assert world.issued == [] and "unit" in str(ending)
            continue
        if world.fault is None:
            assert [episode["steps"] for episode in ending["episodes"]] == [round(0.8 * world.hz)] * 2
        recording = pfp.open_episodes(record)
        actions = np.concatenate([recording.read("action", episode) for episode in range(len(recording))])
        assert {*map(tuple, actions.tolist())} <= {*map(tuple, np.array(world.issued).tolist())}
        assert (
            len(actions) >= world.policy_steps - 2 * 2
        )  # In each episode, a look before the start, and one that fails.
    assert endings == {dict, pfp.PfpError, pfp.Interrupted, KeyError}
