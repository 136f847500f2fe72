"""Pausing, taking over and handing back, with a made-up leader arm on a fake clock."""

import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core.layouts import Layout
from pfp.deploy.robot.clutch import Clutch
from pfp.deploy.robot.fitting import fit_robot
from pfp.deploy.robot.wiring import Wiring
from tests.deploy.robot.keyboard import END, HAND_BACK, PAUSE, TAKE_OVER, keyboard
from tests.deploy.robot.world import FOR_EVER, World, default_settings


class Leader:
    """Its joints are at 55, where the policy keeps the robot's above 75. Each reading moves them by `pace`."""

    def __init__(self, world, pose=55.0):
        self.action = dict.fromkeys(world.joints, pose) | dict.fromkeys(world.wheels, 0.0)
        self.pace = 0.0
        self.fault = None
        self.events = []
        self._world = world

    def connect(self, calibrate=True):
        self.events.append("calibrate" if calibrate else "connect")

    def disconnect(self):
        self.events.append("disconnect")

    def get_action(self):
        if self.fault:
            return self.fault()
        self.action = {name: value + self.pace * (name in self._world.joints) for name, value in self.action.items()}
        return self.action


class Session(World):
    """The `script` has, by the number of the robot's readings since the first set-up, a key or a function."""

    def __post_init__(self):
        super().__post_init__()
        self.leader = Leader(self)
        self.script = {}
        self.verdicts = ""
        self.readings = 0
        self.issued_before = {}

    def get_observation(self):
        self.readings += bool(self.starts)
        self.issued_before[self.readings] = len(self.issued)
        if deed := self.script.pop(self.readings, None):
            deed() if callable(deed) else self.press(deed)
        return super().get_observation()

    def _answer(self, question):
        if "succeed" not in question or not self.verdicts:
            return super()._answer(question)
        verdict = self.verdicts[0]
        self.verdicts = self.verdicts[1:]
        return verdict

    def set(self, **attributes):
        return lambda: vars(self.leader).update(attributes)

    def correct(self, path=None, **keys):
        teleop = {"teleop": f"{__name__}:itself", "teleop_args": {"leader": self.leader}}
        with keyboard() as self.press:
            return self.drive(**{"seconds": 10.0, "record": path and str(path), **teleop, **keys})


def itself(leader):
    return leader


def recorded(path, episode=0):
    episodes = pfp.open_episodes(path)
    return episodes.read("action", episode), episodes.read("intervention", episode), episodes.episode_metadata(episode)


def test_a_pause_a_correction_and_a_hand_back(tmp_path):
    world = Session(wheels=("x.vel",))
    world.script = {10: PAUSE, 60: TAKE_OVER, 70: world.set(pace=-1.0), 80: HAND_BACK, 85: END}
    report = world.correct(tmp_path / "runs.zarr")
    actions, is_correction, attributes = recorded(tmp_path / "runs.zarr")

    assert (is_correction.dtype, is_correction.shape[1:]) == (bool, (1,))
    assert is_correction[:, 0].tolist() == [False] * 10 + [True] * 10 + [False] * 5, "No waiting is recorded."
    assert (attributes["policy"], attributes["success"], attributes["corrected_steps"]) == ("made up", True, 10)
    halt, *others = world.issued[10 : world.issued_before[70]]
    assert halt.tolist() == [*actions[9, :2], 0] and actions[9, 2] > 0 and not others
    changes = np.diff(actions[9:20, :2], axis=0)
    assert (changes < 0).all() and (changes[1:] >= -1.5001).all(), "It follows the leader's moves, and not its pose."
    assert np.abs(np.diff(world.issued, axis=0))[:, :2].max() <= world.max_change + 1e-4
    assert (world.policy_steps, len(world.resets)) == (15, 2)
    assert report["timing"]["missed"] == 0
    assert (world.leader.events, world.events[-1], world.is_at_home) == (["connect", "disconnect"], "limp", True)


def test_a_pause_costs_no_time_and_the_policy_then_starts_anew():
    world = Session()
    world.script = {5: PAUSE, 20: PAUSE, 30: "x", 100: HAND_BACK}
    assert world.correct(seconds=1.0)["episodes"][0]["steps"] == 20
    assert world.issued_before[100] == 5 and len(world.resets) == 2


def test_the_limits_hold_for_the_operator(tmp_path):
    world = Session(wheels=("x.vel",))
    world.script = {5: TAKE_OVER, 8: world.set(action={"pan.pos": 900.0, "lift.pos": -900.0, "x.vel": 50.0}), 40: END}
    world.correct(tmp_path / "runs.zarr")
    actions = recorded(tmp_path / "runs.zarr")[0]
    np.testing.assert_allclose(np.abs(np.diff(actions[4:8, :2], axis=0)), world.max_change, rtol=1e-4)
    assert actions[5, 2] < 0.5, "A speed grows from rest."
    np.testing.assert_allclose(actions[-1], [100 + 50 / 4, 50 - 50 / 4, 1 + 0.7 / 4], rtol=1e-4)


def test_a_discarded_episode_is_played_again_from_home(tmp_path, caplog):
    world = Session()
    world.verdicts = "ndy"
    report = world.correct(tmp_path / "runs.zarr", episodes=2, seconds=0.5, first_seed=0)
    assert [(episode["seed"], episode["success"]) for episode in report["episodes"]] == [(0, False), (1, True)]
    assert pfp.open_episodes(tmp_path / "runs.zarr").lengths.tolist() == [10, 10]
    assert world.starts == [True] * 3 and "1 more were discarded" in caplog.text


def test_a_robot_that_judges_itself_leaves_it_to_an_operator_who_ends_the_episode():
    world = Session(has_operator=False)
    world.starts = [True]
    world.script = {5: END}
    world.verdicts = "n"
    assert [episode["success"] for episode in world.correct(episodes=2, seconds=0.5)["episodes"]] == [False, True]


def unplug():
    raise OSError("unplugged")


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (lambda world: unplug(), pfp.PfpError, "teleoperator could not be read .*unplugged"),
        (lambda world: world.clock.after(FOR_EVER, dict), pfp.PfpError, "teleoperator .* not answered in 0.4 s"),
        (lambda world: {}, pfp.PfpError, "teleoperator gave no reading of 'pan.pos'"),
        (lambda world: dict.fromkeys(world.commands, np.nan), pfp.PfpError, "teleoperator gives .* no finite number"),
        (lambda world: signal.raise_signal(signal.SIGINT) or world.leader.action, pfp.Interrupted, "on request"),
    ],
)
def test_a_fault_in_a_correction_stops_the_robot_and_the_steps_are_kept(tmp_path, fault, error, message):
    world = Session(wheels=("x.vel",), has_switch=True)
    world.leader.action["x.vel"] = 0.5
    world.script = {10: TAKE_OVER, 15: world.set(fault=lambda: fault(world))}
    with pytest.raises(error, match=message):
        world.correct(tmp_path / "runs.zarr")
    actions, is_correction, attributes = recorded(tmp_path / "runs.zarr")
    assert is_correction[:, 0].tolist() == [False] * 10 + [True] * 4
    assert attributes["success"] is False and attributes["stopped_by"] and attributes["policy"]
    assert world.in_force.tolist() == [*actions[-1, :2], 0] and actions[-1, 2] == 0.5
    assert (world.events[-1], world.leader.events[-1]) == ("holds", "disconnect")


def test_ctrl_c_ends_a_pause():
    world = Session()
    world.script = {5: PAUSE, 9: lambda: signal.raise_signal(signal.SIGINT)}
    with pytest.raises(pfp.Interrupted):
        world.correct()
    assert len(world.issued) == 5


def test_a_robot_that_cannot_be_halted_is_not_called_paused():
    world = Session(wheels=("x.vel",))
    world.script = {5: PAUSE}
    send_action = world.send_action
    world.send_action = lambda action: send_action(action) if action["x.vel"] else unplug()
    with pytest.raises(pfp.PfpError, match="stand still for the handover"):
        world.correct()


def test_nothing_moves_once_the_teleoperator_is_lost():
    world = Session()
    world.script = {1: world.set(fault=unplug)}
    with pytest.raises(pfp.PfpError, match="teleoperator could not be read"):
        world.correct(episodes=2, seconds=0.5)
    assert (world.policy_steps, len(world.starts), world.events[-1]) == (10, 2, "limp")


@pytest.mark.parametrize(
    ("attributes", "keys", "message"),
    [
        ({"action": {"pan.pos": 60, "elbow.pos": 60}}, {}, "gives pan.pos, elbow.pos, but the robot takes pan.pos, l"),
        ({"action": {"pan.pos": 1.0, "lift.pos": 1.0}}, {}, "teleoperator's pan.pos reads 1, .* another unit"),
        ({"name": "koch_leader"}, {"same_units": True}, "in -100 to 100, but the robot's are in degrees"),
        ({"is_calibrated": False, "id": None}, {}, "teleoperator is not calibrated.*teleop_args.id="),
        ({"connect": unplug}, {}, "teleoperator could not be connected"),
        ({"get_action": None}, {}, "lacks get_action"),
        ({}, {"teleop_args": {}}, "cannot be built from teleop_args"),
        ({}, {"dry_run": True}, "nothing to take over"),
        ({}, {"paced": False}, "needs paced=true"),
    ],
)
def test_a_teleoperator_that_does_not_fit_is_refused_before_the_robot_is_connected(attributes, keys, message):
    world = Session(reach=90)
    world.name = "so_follower"
    world.set(**attributes)()
    with pytest.raises(pfp.PfpError, match=message):
        world.correct(**keys)
    assert world.events == []


@pytest.mark.parametrize(("name", "keys"), [("so_leader", {}), ("homemade", {"same_units": True})])
def test_a_leader_in_a_known_unit_may_rest_anywhere(name, keys):
    world = Session(reach=90)
    world.name = "so_follower"
    world.set(name=name, action={"pan.pos": -100.0, "lift.pos": 0.0})()
    assert world.correct(seconds=0.2, **keys)["episodes"][0]["steps"] == 4


def test_without_a_terminal_nothing_is_connected():
    world = Session()
    with mock.patch("sys.stdin", None), pytest.raises(pfp.PfpError, match="needs a terminal"):
        world.drive(teleop=f"{__name__}:itself", teleop_args={"leader": world.leader})
    assert world.events == world.leader.events == []


def test_a_dataset_that_does_not_say_who_acted_takes_no_corrections(tmp_path):
    path = tmp_path / "runs.zarr"
    world = Session()
    with pfp.Recorder(path, world.hz, {"state": world.numbers, "action": world.commands}) as recorder:
        recorder.add({"state": np.zeros(2, np.float32)}, np.zeros(2, np.float32))
    with pytest.raises(pfp.PfpError, match="has no column 'intervention'"):
        world.correct(path)
    assert world.events == world.leader.events == []
    world.drive(record=str(path))
    assert pfp.open_episodes(path).lengths.tolist() == [1, 20]


def test_a_dataset_whose_flags_are_scalars_goes_on_with_those(tmp_path):
    world = Session()
    with pfp.Recorder(tmp_path / "runs.zarr", world.hz, {"state": world.numbers, "action": world.commands}) as recorder:
        recorder.add({"state": np.zeros(2, np.float32), "intervention": np.array(0)}, np.zeros(2, np.float32))
    world.script = {5: world.set(pace=-1.0), 6: TAKE_OVER, 12: END}
    world.correct(tmp_path / "runs.zarr")
    _, flags, attributes = recorded(tmp_path / "runs.zarr", 1)
    assert flags.ndim == 1 and flags.sum() == attributes["corrected_steps"] > 0


def fit_of(layout=None, **keys):
    """Two commands, which the demonstrations moved from 50 to 100."""
    world = World(joints={"pan": "pan", "grip": "grip"})
    facts = world.facts()
    facts = replace(facts, spec=replace(facts.spec, action_layout=layout and Layout.parse(layout)))
    return fit_robot(world, facts, Wiring(facts, {}), replace(default_settings(), **keys))


def follow(fit, still, readings):
    clutch = Clutch(fit, np.float32(readings[0]), np.float32(still))
    return np.array([clutch.command_for(np.float32(reading)) for reading in readings])


def test_the_gap_closes_as_the_leader_moves_and_not_as_it_trembles():
    trembling = 60 + 0.2 * np.random.default_rng(0).uniform(-1, 1, (200, 2))
    np.testing.assert_allclose(follow(fit_of(), [70, 50], trembling) - trembling, [[10, -10]] * 200, atol=0.2)
    sweep = np.linspace([60, 60], [90, 90], 31)
    commands = follow(fit_of(), [70, 50], sweep)
    assert (commands[0].tolist(), commands[-1].tolist()) == ([70, 50], [90, 90])
    np.testing.assert_allclose(np.diff(commands, axis=0)[5], [0.5, 1.5], rtol=1e-4)


def test_travel_beyond_the_bounds_closes_the_gap():
    there_and_back = [[reading] * 2 for reading in [*range(50, 101), 99, 98]]
    commands = follow(fit_of(), [100, 50], there_and_back)[:, 0]
    assert commands[-3] == commands.max() == 112.5 and commands[-1] < 112


def test_a_grippers_choice_stays_until_the_operator_changes_theirs():
    fit = fit_of(meanings={"grip": "choice"}, still={"grip": "last"})
    assert follow(fit, [60, 100], [[60, 50], [61, 50], [61, 100], [61, 50]])[:, 1].tolist() == [100, 100, 100, 50]


def test_an_angle_is_followed_across_its_wrap():
    commands = follow(fit_of(["angle_deg", "other"]), [70, 70], [[178, 70], [179, 70], [-179, 70], [-178, 70]])
    assert commands[0, 0] == 70 and (np.abs(np.diff(commands[:, 0]) - 2) < 1.6).all()


def test_a_rotation_that_cannot_be_taken_over_number_by_number_is_refused():
    world = Session(joints={f"{axis}.pos": f"{axis}.pos" for axis in "xyz"}, reach=1)
    facts = world.facts()
    with pytest.raises(pfp.PfpError, match="bend the actions' axis_angle"):
        world.correct(facts=replace(facts, spec=replace(facts.spec, action_layout=Layout.parse(["axis_angle"]))))
