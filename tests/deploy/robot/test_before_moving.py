"""What `pfp run` must know, and must have seen, before a robot gets its first command."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import pfp
from pfp.cli.config.compose import compose
from pfp.control.interval import Interval
from pfp.core.columns import Entry, Fact
from pfp.core.layouts import Layout
from pfp.deploy.robot.settings import RunSettings
from pfp.deploy.robot.wiring import Wiring
from tests.control.test_camera_match import ELSEWHERE, FRAMES, FRONT, RECORDS
from tests.deploy.robot.world import World

THREE_JOINTS = {name: name for name in ("pan.pos", "lift.pos", "roll.pos")}


def with_meanings(facts, *meanings):
    entries = tuple(Entry(meaning=Fact(meaning, "key")) for meaning in meanings)
    return replace(
        facts, description=replace(facts.description, action=replace(facts.description.action, entries=entries))
    )


def refusal(world, facts=None, **keys):
    with pytest.raises(pfp.PfpError) as refused:
        world.drive(facts, **keys)
    assert world.issued == []
    return str(refused.value)


def test_the_printed_line_settles_an_unknown_meaning_whatever_the_name():
    world = World(joints={}, wheels=("cmd.v x", "wz"), are_described=False)
    message = refusal(world)
    assert message.endswith("'meanings.cmd.v x=WORD' meanings.wz=WORD") and world.events == []
    typed = compose("run", ["meanings.cmd.v x=speed", "meanings.wz=speed"]).settings(RunSettings)
    world.drive(meanings=typed.meanings)
    assert world.issued[-2].all() and not world.issued[-1].any()


def test_a_choice_needs_its_way_to_stand_still_and_a_speed_may_rest_off_zero():
    world = World(joints={}, wheels=("gear", "throttle"))
    facts = with_meanings(world.facts(), "choice", "speed")
    assert "still.gear=NUMBER" in refusal(world, facts)
    assert "would move the robot" in refusal(world, facts, still={"gear": 0, "throttle": "last"})
    world.drive(facts, still={"gear": 2, "throttle": 0.25})
    assert world.issued[-1].tolist() == [2, 0.25]


def test_the_robot_and_the_data_must_mean_the_same():
    world = World(joints={}, wheels=("x.vel",))
    assert "takes x.vel as a speed, but the policy has learnt a target" in refusal(
        world, with_meanings(world.facts(), "target")
    )
    assert "control_hz=10" in refusal(world, control_hz=10.0)
    assert "Did you mean 'x.vel'" in refusal(world, meanings={"x.vell": "speed"})
    assert "are for targets" in refusal(world, home={"x.vel": 0})


def test_a_known_type_of_robot_needs_no_key():
    world = World(joints={}, wheels=("linear_velocity", "angular_velocity"), are_described=False)
    world.name = "earthrover_mini_plus"
    world.drive()
    assert not world.issued[-1].any() and world.events[-1] == "limp"


def test_a_target_without_a_reading_needs_one_or_a_home():
    world = World(joints={"goal": "angle"}, are_described=False)
    message = refusal(world, meanings={"goal": "target"})
    assert "read_as.goal=READING" in message and f"The robot reads {next(iter(world.numbers))}" in message
    world.drive(meanings={"goal": "target"}, home={"goal": 60})
    assert (abs(world.issued[0] - 60) <= world.max_change, world.issued[-1], world.events[-1]) == (True, 60, "limp")


def test_a_namesake_that_was_in_another_unit_is_no_reading_of_the_target():
    world = World(are_described=False)
    facts = world.facts()
    in_radians = Interval(np.radians([50, 50]), np.radians([100, 100]))
    assert "knows no reading" in refusal(world, replace(facts, recorded={**facts.recorded, "state": in_radians}))


@pytest.mark.parametrize("has_starts", [True, False])
def test_radians_are_refused_though_the_degrees_pass_through_zero(has_starts):
    world = World(unit=np.pi / 180)
    facts = world.facts()
    recorded = dict.fromkeys(facts.recorded, Interval(np.full(2, -100.0), np.full(2, 100.0)))
    facts = replace(facts, recorded=recorded, starts=facts.starts if has_starts else {})
    assert "larger unit" in refusal(world, facts)
    assert World().drive(facts)["episodes"][0]["steps"] == 20


def test_from_afar_it_moves_only_on_the_users_word_and_then_slowly():
    world = World(rest=0.1)
    assert "was 50 to 100 in the demonstrations" in refusal(world)
    assert world.questions == [], "Nobody set up a scene in vain."
    world.drive(same_units=True)
    pan = np.array(world.issued)[:, 0]
    arrival = np.argmax(pan >= 57.5)
    assert np.diff(pan[:arrival]).max() <= 50 / (2 * world.hz) and world.is_at_home


def test_the_policy_sees_the_scene_before_the_move_to_the_start():
    world = World(rest=0.9, fault="policy raises", fault_step=0)
    assert "refused" in refusal(world) and world.events == ["connect", "limp"]


def test_a_dry_run_says_where_it_would_go(caplog):
    world = World(rest=0.9, wheels=("x.vel",))
    world.drive(dry_run=True)
    assert "would first move slowly to pan.pos 62.5" in caplog.text and world.issued == []


@pytest.mark.parametrize(
    ("name", "use_degrees", "reach", "evidence"),
    [
        ("so_follower", True, 1.5, "as if in radians"),
        ("so_follower", True, 100.0, "run from -100 to 100"),
        ("so_follower", False, 160.0, "reach 160"),
        ("yam_follower", False, 90.0, "reach 90"),
    ],
)
def test_a_known_robot_in_another_unit_is_not_connected(name, use_degrees, reach, evidence):
    world = World(joints=THREE_JOINTS, reach=reach)
    world.name = name
    world.config = SimpleNamespace(use_degrees=use_degrees)
    message = refusal(world)
    assert evidence in message and f"use_degrees={str(not use_degrees).lower()}" in message and world.events == []
    world.drive(same_units=True)


@pytest.mark.parametrize("use_degrees", [True, False])
def test_an_encoders_ticks_tell_degrees_from_percent_where_the_ranges_do_not(use_degrees):
    def recorded_in(degrees):
        world = World(joints=THREE_JOINTS, reach=90.0, rest=0.1)  # Far from the data, which needs no key here.
        world.name = "so_follower"
        world.config = SimpleNamespace(use_degrees=use_degrees)
        world.calibration = dict.fromkeys(("pan", "lift", "roll"), SimpleNamespace(range_min=700, range_max=3401))
        ticks = np.arange(12).reshape(4, 3) + (2660 if degrees else 2770)
        starts = (ticks - 2050.5) * 360 / 4095 if degrees else (ticks - 700) / 2701 * 200 - 100
        return world, replace(world.facts(), starts=dict.fromkeys(("state", "action"), starts))

    assert "use_degrees=" in refusal(*recorded_in(not use_degrees))
    world, facts = recorded_in(use_degrees)
    assert world.drive(facts)["episodes"][0]["steps"] == 20


def test_two_columns_cannot_share_a_reading():
    facts = World().facts()
    state = facts.spec.observations[0]
    spec = replace(facts.spec, observations=(state, replace(state, key="effort")))
    with pytest.raises(pfp.PfpError, match="one reading would stand"):
        Wiring(replace(facts, spec=spec, names={**facts.names, "effort": facts.names["state"]}), {})


def test_a_connect_that_takes_no_calibrate_is_called_without():
    world = World()
    world.connect = lambda: world.events.append("connect")
    world.drive()
    assert world.events == ["connect", "limp"]


def test_speeds_of_declared_joints_are_no_base():
    world = World(joints={}, wheels=("pan.vel",))
    facts = world.facts()
    world.drive(replace(facts, spec=replace(facts.spec, action_layout=Layout.parse(["joints"]))))
    assert "no target can bring pan.vel home" in world.questions[-1] and "limp" not in world.events


def test_like_parts_of_the_two_layouts_pair_a_target_with_its_reading():
    world = World(joints={"goal 0": "angle 0", "goal 1": "angle 1"}, are_described=False)
    facts = with_meanings(world.facts(), "target", "target")
    joints = Layout.parse(["joints:2"])
    facts = replace(facts, spec=replace(facts.spec, state_key="state", state_layout=joints, action_layout=joints))
    assert "read_as.goal 1=" in refusal(world, facts, read_as={"goal 0": "angle 1"})
    world.drive(facts)
    assert world.is_at_home and world.events[-1] == "limp"


def with_ranges(facts, low, high, start):
    recorded = dict.fromkeys(facts.recorded, Interval(np.array(low, float), np.array(high, float)))
    return replace(facts, recorded=recorded, starts=dict.fromkeys(recorded, np.array([start] * 2, float)))


def test_a_speed_that_never_came_near_zero_needs_its_rest_and_one_key_may_name_many():
    world = World(joints={}, wheels=("pwm left", "pwm right"), are_described=False)
    facts = with_ranges(world.facts(), [1300] * 2, [1850] * 2, [1500] * 2)
    assert "'still.pwm left=NUMBER'" in refusal(world, facts, meanings={"*": "speed"})
    world.drive(facts, meanings={"*": "speed"}, still={"pwm*": 1500, "pwm right": 1490})
    assert world.issued[-1].tolist() == [1500, 1490]


@pytest.mark.parametrize(
    ("word", "half_turn", "reading"),
    [("euler_deg", 180, [3.1, 0, 2.97]), ("euler", np.pi, [178, 0, 170]), ("euler", np.pi, [3, 0, 0.3])],
)
def test_angles_that_wrap_are_checked_beside_positions_in_a_unit_of_their_own(word, half_turn, reading):
    world = World(joints={name: name for name in ("x", "y", "z", "roll", "pitch", "yaw")})
    start = [400, 0, 300, *(half_turn * np.array([0.99, 0, 0.94]))]
    facts = with_ranges(world.facts(), [300, -100, 200, *[-half_turn] * 3], [500, 100, 400, *[half_turn] * 3], start)
    facts = replace(facts, spec=replace(facts.spec, action_layout=Layout.parse(["position", word])))
    world.pose = np.array([*start[:3], *reading], float)
    world.in_force = world.pose.copy()
    assert "unit" in refusal(world, facts)
    world.pose = np.array(start) + 0.005 * np.array([1, 1, 1, *[-3 * half_turn] * 3])
    world.in_force = world.pose.copy()
    world.drive(facts, dry_run=True)


def test_a_typed_home_in_another_unit_and_an_unpaced_real_robot_are_not_connected():
    world = World(has_switch=True)
    assert "home.pan.pos is -60" in refusal(world, home={"pan.pos": -60})
    assert "paced=false is for simulators" in refusal(world, paced=False)
    assert "max_change must be" in refusal(world, max_change=[1, [1, 2]]) and world.events == []


async def later(action):
    return action


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("observation_features", ["pan.pos"], "must be a dict"),
        ("observation_features", {"pan.pos": float, "lift.pos": float, "front": (None, None, 3)}, "gives 'front' as"),
        ("send_action", later, "plain method"),
        ("is_calibrated", lambda: False, "not calibrated"),
        ("begin_episode", lambda seed: {}, "both of"),
    ],
)
def test_a_driver_that_breaks_the_interface_is_named(name, value, message):
    world = World(has_camera=True)
    setattr(world, name, value)
    assert message in refusal(world)


def test_a_vector_may_be_reported_as_one_array():
    world = World()
    read = world._readings
    world.observation_features = {"state": (1, 2)}
    world._readings = lambda: {"state": np.array([list(read().values())[:2]])}
    world.drive()
    assert world.is_at_home and len(world.issued) > 20


def test_a_camera_that_shows_another_scene_is_refused_unless_the_guard_is_off():
    world = World(has_camera=True)
    facts = world.facts()
    camera = replace(facts.spec.observations[1], shape=FRONT.shape)
    facts = replace(facts, spec=replace(facts.spec, observations=(facts.spec.observations[0], camera)), cameras=RECORDS)
    world.observation_features["front"] = FRONT.shape
    read = world._readings
    world._readings = lambda: {**read(), "front": ELSEWHERE}
    assert "'front' shows something else" in refusal(world, facts)
    world.drive(facts, guard=False)
    world._readings = lambda: {**read(), "front": FRAMES["front"]}
    world.drive(facts)
