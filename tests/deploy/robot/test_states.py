"""Going home, holding and releasing, and what the watchdog stops and leaves alone."""

import gc
import re
from contextlib import nullcontext, suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.control.interval import Interval
from pfp.deploy.robot.operator import Operator
from pfp.deploy.robot.ticker import Ticker
from tests.deploy.robot.fake_clock import FakeClock
from tests.deploy.robot.world import World


@pytest.mark.parametrize(
    ("keys", "answers", "events", "is_at_home"),
    [
        ({}, "h", ["typed h", "limp"], True),
        ({}, "r", ["typed r", "limp"], False),
        ({}, "nh", ["typed n", "typed h", "limp"], True),
        ({}, "", ["typed "], False),
        ({}, "DDD", [], False),
        ({"has_switch": True}, "", ["typed ", "holds"], False),
        ({"has_operator": False}, "h", [], False),
        ({"fault": "SIGINT"}, "h", ["typed h", "limp"], True),
        ({"fault": "SIGTERM", "has_switch": True}, "h", ["holds"], False),
    ],
)
def test_after_a_fault_the_arm_holds_until_the_operator_says_more(keys, answers, events, is_at_home):
    world = World(**{"fault": "read raises", "fault_seconds": 0.1, "answers": answers, **keys})
    with pytest.raises((pfp.PfpError, pfp.Interrupted), match=r"unplugged|on request"):
        world.drive()
    assert (world.events[1:], world.is_at_home) == (events, is_at_home)
    assert not world.has_switch or world.config.disable_torque_on_disconnect


def test_the_operator_may_go_on_and_the_stopped_episode_counts_as_a_failure():
    world = World(fault="policy raises", fault_seconds=0.1, answers="c")
    episodes = world.drive(episodes=2)["episodes"]
    assert [(episode["success"], episode.get("stopped_by")) for episode in episodes] == [
        (False, "refused"),
        (True, None),
    ]
    assert world.starts == [True, True]


def test_an_arm_that_is_jammed_on_its_way_home_is_not_released():
    world = World(fault="jammed", fault_step=15, answers="hhh")
    with pytest.raises(
        pfp.PfpError, match=r"On the way to home, the robot's \w+\.pos.* did not follow.*: home\.\w+\.pos="
    ):
        world.drive()
    assert world.events == ["connect", *["typed h"] * 3]


@pytest.mark.parametrize(
    ("keys", "answers", "is_released"), [({}, "", False), ({}, "r", True), ({"release": "anywhere"}, "", True)]
)
def test_an_arm_that_moves_by_changes_has_no_way_home(keys, answers, is_released):
    world = World(joints={}, wheels=("dx",), answers=answers)
    world.drive(meanings={"dx": "change"}, **keys)
    assert (world.issued[-1], "limp" in world.events) == (0, is_released)


def test_a_robot_that_is_left_holding_does_not_disconnect_itself_when_it_is_collected():
    class Collected(World):
        def __del__(self):
            self.disconnect()

    world = Collected(fault="SIGTERM")
    events = world.events
    with mock.patch("atexit.register") as register, pytest.raises(pfp.Interrupted):
        world.drive()
    at_exit, *arguments = register.call_args.args
    at_exit(*arguments)
    register.reset_mock()
    del world, arguments
    gc.collect()
    assert events == ["connect"]


@pytest.mark.parametrize("robot_id", ["my arm", None])
def test_the_pose_in_which_an_arm_was_left_holding_is_not_the_next_runs_home(robot_id, caplog):
    first = World(fault="SIGTERM", fault_step=15)
    first.id = robot_id
    with pytest.raises(pfp.Interrupted):
        first.drive()
    second = World()
    second.id = robot_id
    second.pose = second.in_force = first.in_force
    typed = {name: float(value) for name, value in re.findall(r"home\.(\S+)=(\S+)", caplog.text)}
    assert bool(typed) == (robot_id is None)
    second.drive(home=typed)
    assert second.is_at_home and second.events[-1] == "limp"

    third = World(rest=0.9)  # What was remembered is used up.
    third.id = robot_id
    third.drive()
    assert third.is_at_home


@pytest.mark.parametrize(("keys", "unit"), [({"dry_run": True}, 1), ({}, 1000)])
def test_an_arm_that_is_connected_away_from_its_typed_home_is_not_released_there(keys, unit):
    world = World(rest=0.9, unit=unit)
    with suppress(pfp.PfpError):
        world.drive(home={"pan.pos": 55}, **keys)
    assert (world.issued, world.events) == ([], ["connect", "typed "]) and "  h  " not in world.questions[-1]


def test_home_is_where_it_was_connected_though_it_lifts_itself_for_an_episode():
    world = World(has_operator=False, rest=0.45)

    def lift(seed):
        world.pose = np.full(2, 60.0)
        world.in_force = world.pose.copy()

    world.begin_episode = lift
    world.drive()
    assert world.is_at_home and world.events[-1] == "limp"


def test_a_sag_that_the_data_shows_is_no_failure_to_get_home():
    world = World()
    read = world._readings
    world._readings = lambda: {name: value - 8 for name, value in read().items() if name != "front"}
    facts = world.facts()
    world.drive(replace(facts, starts={**facts.starts, "state": facts.starts["state"] - 8}))
    assert world.events[-1] == "limp"


def test_a_halt_is_repeated_until_the_bus_takes_it_and_no_stillness_is_claimed_before():
    world = World(wheels=("x.vel",), fault="bus raises", fault_seconds=2)
    with pytest.raises(pfp.PfpError, match="checksum"):
        world.drive()
    assert not world.speeds_at(world.fault_time + 2.1).any() and "stands still" in world.questions[-1]

    world = World(wheels=("x.vel",), fault="bus raises", fault_seconds=5.5)  # It is back during the question.
    with pytest.raises(pfp.PfpError, match="checksum"):
        world.drive()
    assert not world.speeds_at(world.clock.now()).any() and "may still be moving" in world.questions[-1]


def test_an_arm_whose_bus_alone_stalls_is_stopped():
    world = World(wheels=("x.vel",))
    read = world._readings
    world._readings = lambda: read() | (dict.fromkeys(world.joints, 65.0) if world.policy_steps > 2 else {})
    with pytest.raises(pfp.PfpError, match=r"pan\.pos, lift\.pos have not changed at all"):
        world.drive(seconds=5.0)


def test_a_fault_at_home_between_episodes_need_not_end_the_run():
    world = World(fault="policy raises", fault_step=21, fault_seconds=0.1, answers="c")
    assert [episode["steps"] for episode in world.drive(episodes=3)["episodes"]] == [20, 0, 20]


def test_enter_calls_off_the_move_to_the_start():
    world = World(rest=0.9, answers="h")
    pressing_enter = mock.patch.object(Operator, "has_ended_the_episode", lambda _: len(world.issued) == 3)
    with pressing_enter, pytest.raises(pfp.PfpError, match="called off"):
        world.drive()
    assert np.min(world.issued) > 85 and world.events[-1] == "limp"


def test_a_typed_home_is_where_it_ends():
    world = World()
    world.drive(home={"pan.pos": 52})
    np.testing.assert_allclose(world.pose, [52, 60], atol=0.1)


def test_a_constant_target_is_reached_and_a_gripper_that_never_moved_stays_shut():
    world = World(joints={name: name for name in ("pan.pos", "roll.pos", "gripper.pos")})
    facts = world.facts()
    recorded = dict.fromkeys(facts.recorded, Interval(np.array([50.0, 0, 0]), np.array([100.0, 0, 0])))
    starts = {key: rows * [1, 0, 0] for key, rows in facts.starts.items()}
    world.drive(
        replace(
            facts,
            recorded=recorded,
            starts=starts,
            max_change=facts.max_change * [1, 0, 0],
            largest_steps=facts.largest_steps * [1, 0, 0],
        )
    )
    issued = np.array(world.issued)
    assert issued[:, 1].min() == 0 and np.abs(np.diff(issued[:, 1:], axis=0)).max() < 1.1
    np.testing.assert_allclose(world.pose, [60, 60, 0], atol=0.1)


def test_a_blocked_command_that_gets_through_late_is_cancelled_again():
    world = World(joints={}, wheels=("x.vel",), fault="send hangs", fault_seconds=5)
    with pytest.raises(pfp.PfpError, match="could not be commanded"):
        world.drive()
    assert [bool(command[0]) for _, command in world.delivered[-3:]] == [False, True, False]


def test_speeds_are_cancelled_while_the_policy_thinks_and_the_episode_goes_on():
    world = World(wheels=("x.vel",), fault="policy hangs", fault_seconds=3)
    assert world.drive()["episodes"][0]["steps"] == 20
    assert not world.speeds_at(world.fault_time + 0.15).any() and world.speeds_at(world.fault_time + 3.1).all()


def test_a_late_chunk_cancels_a_speed_at_once():
    world = World(wheels=("x.vel",))
    policy = world.policy(world.facts())
    act = policy.act

    def act_late(observation):
        policy.late_steps += world.policy_steps in (5, 6)
        return act(observation)

    policy.act = act_late
    with mock.patch.object(world, "policy", return_value=policy):
        world.drive()
    assert [bool(command[-1]) for command in world.issued[4:8]] == [True, False, False, True]


@pytest.mark.parametrize("has_camera", [False, True])
@pytest.mark.parametrize("wheels", [(), ("x.vel",)])
def test_stale_readings_stop_a_robot_that_is_told_to_move(wheels, has_camera):
    world = World(wheels=wheels, has_camera=has_camera, fault="stale")
    with pytest.raises(pfp.PfpError, match="have not changed at all"):
        world.drive(seconds=5.0)


def test_a_steady_tachometer_and_an_odometer_that_reports_each_second_are_healthy():
    cruising = World(joints={}, wheels=("x.vel",))
    cruising.observation_features = {"x.vel": float}
    cruising.get_observation = lambda: {"x.vel": 0.8}
    assert cruising.drive(replace(cruising.facts(), names={"state": ["x.vel"], "action": ["x.vel"]}), seconds=5.0)

    slow = World(joints={}, wheels=("x.vel",))
    slow.get_observation = lambda: {"odometer 0": int(slow.clock.now())}
    assert slow.drive(seconds=10.0)["episodes"][0]["steps"] == 200


def test_the_rate_is_held_and_a_missed_tick_is_counted_but_not_caught_up_on():
    clock = FakeClock(oversleep=0.001)
    ticker = Ticker(clock, 50, patience=1)
    times = []
    for step in range(9):
        times.append(clock.now())
        clock.time += 0.05 if step == 3 else 0.005
        ticker.wait()
    np.testing.assert_allclose(np.diff(times)[1:], [0.02, 0.02, 0.05, 0.021, 0.02, 0.02, 0.02], atol=1e-9)
    timing = ticker.summary()
    assert (timing["ticks"], timing["missed"]) == (9, 1)
    assert (timing["jitter_ms"]["median"], timing["jitter_ms"]["most"]) == pytest.approx((1, 31))


@pytest.mark.parametrize(
    ("robot_steps", "policy_steps", "is_too_slow"),
    [
        ([1.05], [0], False),
        ([1.2], [0], True),
        ([0.5, 2], [0, 0], True),
        ([0] * 8, [20] + [0] * 7, False),
        ([0], [2], True),
    ],
)
def test_a_loop_is_too_slow_unless_it_only_pauses_for_its_chunks(robot_steps, policy_steps, is_too_slow):
    clock = FakeClock()
    ticker = Ticker(clock, 10, patience=0.4)
    with pytest.raises(pfp.PfpError, match="cannot keep its 10 Hz") if is_too_slow else nullcontext():
        for in_the_robot, in_the_policy in list(zip(robot_steps, policy_steps, strict=True)) * 100:
            clock.time += (in_the_robot + in_the_policy) / 10
            ticker.wait(in_the_policy / 10)
