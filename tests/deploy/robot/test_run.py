"""`pfp run` with a trained policy and real threads. Only its sleeping is made up."""

import os
import pty
import re
import select
import signal
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.data.writing.recorder import Recorder
from pfp.deploy.controller_calls import ControllerCalls
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot import fitting
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.operator import Operator
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.simulated import SimulatedRobot
from pfp.deploy.robot.wiring import Wiring
from pfp.runs.bundle import model_hash
from tests import datasets
from tests.commands import ROOT, command, prepared, train
from tests.deploy.robot.arm import CAMERA, MOTORS, STATE, Arm, record_demonstrations
from tests.deploy.robot.keyboard import END, HAND_BACK, TAKE_OVER, keyboard
from tests.deploy.test_server import serving
from tests.test_docs import commands

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning", "ignore::DeprecationWarning")


class HurriedClock(Clock):
    """Time passes in `sleep`, and in a wait for a thread only as far as that really waits in vain."""

    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def wait(self, call, seconds):
        has_ended = super().wait(call, seconds)
        self.time += 0 if has_ended else seconds
        return has_ended


@pytest.fixture(autouse=True)
def _hurried():
    """A busy machine must cause no fault."""
    with (
        mock.patch("pfp.deploy.robot.run.Clock", HurriedClock),
        mock.patch.object(fitting, "_TIMEOUT", 60.0),
        mock.patch("builtins.input", return_value="y"),
    ):
        yield


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    small = ["backbone=cnn", "backbone.widths=[8,8,8]", "denoiser.width=32", "model.steps=2", "max_duration=4ba"]
    return train(
        folder / "run",
        "task=real",
        "n_obs_steps=2",
        f"data_path={record_demonstrations(folder / 'demos.zarr')}",
        *small,
    )


@pytest.fixture(scope="module")
def pusht_run(pusht_data, tmp_path_factory):
    small = ["backbone=state", "denoiser.width=32", "model.steps=2", "max_duration=4ba", "rollout.episodes=0"]
    return train(tmp_path_factory.mktemp("pusht") / "run", "task=pusht", f"data_path={pusht_data}", *small)


def drive(arm, run, *overrides):
    return pfp.drive(arm, [f"checkpoint={run}", "seconds=0.2", "background=false", "first_seed=0", *overrides])


def test_motors_are_matched_by_name_and_the_episodes_are_recorded_as_they_were_sent(run, tmp_path):
    arm = Arm()
    with mock.patch("builtins.input", side_effect=["", "maybe", "y", "", "no"]):
        report = drive(arm, run, "episodes=2", f"record={tmp_path}/runs.zarr", "max_change=100")
    assert arm.events == ["connect", "disconnect"]
    assert [(episode["steps"], episode["success"]) for episode in report["episodes"]] == [(10, True), (10, False)]

    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.metadata["names"] == {STATE: MOTORS, "action": MOTORS}
    assert [recorded.episode_metadata(episode)["success"] for episode in (0, 1)] == [True, False]
    assert recorded.episode_metadata(1)["policy"] == model_hash(pfp.load(run))
    assert recorded.read("intervention", 0).tolist() == [[False]] * 10
    np.testing.assert_allclose(recorded.read("action", 0), np.round(arm.sent[:10], 2), atol=1e-5)
    robot = pfp.Controller(pfp.load(run))
    states = recorded.read(STATE, 0)
    frames = [{STATE: state, CAMERA: shown} for state, shown in zip(states, arm.pictures[1:], strict=False)]
    assert states[0].tolist() == recorded.read(STATE, 1)[0].tolist() == [0, 50]
    np.testing.assert_array_equal(arm.sent[:10], list(map(robot.act, frames)))


def test_an_instruction_is_recorded_only_if_it_was_given_to_the_policy_or_carried_out(run, tmp_path):
    with pytest.raises(pfp.PfpError, match="instruction has no effect"):
        drive(Arm(), run, "instruction=Up, é")
    arm = Arm()
    arm.begin_episode = lambda seed: {}
    arm.episode_outcome = mock.Mock(side_effect=[{"done": True, "success": success} for success in (True, False)])
    drive(arm, run, "episodes=2", f"record={tmp_path}/runs.zarr", "instruction=Up, é")
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert [recorded.episode_metadata(episode).get("instruction") for episode in (0, 1)] == ["Up, é", None]


def test_no_target_jumps_not_even_the_first(run):
    arm = Arm()
    report = drive(arm, run)
    changes = np.abs(np.diff([[0, 50], *arm.sent], axis=0)).max(axis=0)
    demonstrations = pfp.open_episodes(run.parent / "demos.zarr")
    largest = np.max([np.abs(np.diff(demonstrations.read("action", episode), axis=0)) for episode in range(4)], (0, 1))
    np.testing.assert_allclose(changes, 2 * largest, rtol=1e-4)
    assert report["limited_steps"] > 0


def test_the_policy_resumes_from_a_correction_and_is_fine_tuned_on_it_as_the_docs_say(
    run, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    keys = {2: TAKE_OVER, 8: HAND_BACK, 11: END}

    def press_keys(readings):
        if key := keys.pop(len(arm.sent) + 1, None):
            press(key)
        return readings

    arm = Arm(press_keys)
    reset = mock.patch.object(pfp.Controller, "reset", autospec=True, side_effect=pfp.Controller.reset)
    with keyboard() as press, reset as resets:
        teleop = ["teleop=tests.deploy.robot.arm:Leader", "record=corrections.zarr", "max_change=100"]
        pfp.drive(arm, [f"checkpoint={run}", "background=false", "first_seed=0", *teleop])
    recorded = pfp.open_episodes("corrections.zarr")
    assert recorded.read("intervention", 0)[:, 0].tolist() == [False] * 2 + [True] * 6 + [False] * 3
    assert resets.call_args.kwargs["resumes"]
    fresh = pfp.Controller(pfp.load(run))
    for step in range(8, 11):
        frame = {key: recorded.read(key, 0)[step] for key in (STATE, CAMERA)}
        np.testing.assert_array_equal(arm.sent[step], fresh.act(frame))

    (tmp_path / "demos.zarr").symlink_to(run.parent / "demos.zarr")
    (tmp_path / "ckpt").mkdir()
    (tmp_path / "ckpt/mine").symlink_to(run)
    tuning, _ = commands("docs/improving.md")
    outcome = command(capsys, *tuning[:-1], "max_duration=1ba", "dataloader.batch_size=4")
    assert outcome.code == 0 and "Corrections: 6 samples" in outcome.out, outcome


def test_a_dry_run_sends_nothing(run, capsys):
    with mock.patch.object(Arm, "send_action", side_effect=AssertionError):
        arguments = ["robot=tests.deploy.robot.arm:Arm", "robot_args.fault_at=1", "seconds=0.1", "dry_run=true"]
        outcome = command(capsys, "run", f"checkpoint={run}", *arguments)
    assert outcome.code == 0 and "would send pan.pos" in outcome.out


@pytest.mark.parametrize(
    ("features", "changes", "message"),
    [
        ("observation_features", {"pan.pos": None}, "reports no pan.pos"),
        ("observation_features", {"front": None}, "has no camera front"),
        ("observation_features", {"front": (480, 640, 3)}, r"needs \(16, 16, 3\)"),
        ("action_features", {"lift.pos": None}, "takes no command lift.pos"),
        ("action_features", {"grip.pos": float}, "also needs grip.pos"),
    ],
)
def test_a_robot_that_does_not_fit_is_not_even_connected(run, features, changes, message):
    arm = Arm()
    setattr(arm, features, {name: kind for name, kind in (getattr(arm, features) | changes).items() if kind})
    with pytest.raises(pfp.PfpError, match=message):
        drive(arm, run)
    assert arm.events == []


def test_other_names_can_be_typed_and_an_uncalibrated_robot_is_not_moved(run):
    arm = Arm(lambda readings: {"wrist": readings.pop("front"), **readings})
    arm.observation_features["wrist"] = arm.observation_features.pop("front")
    assert drive(arm, run, f"names.{CAMERA}=wrist")["episodes"][0]["steps"] == 10
    arm.sent.clear()
    arm.is_calibrated = False
    with pytest.raises(pfp.PfpError, match="not calibrated"):
        drive(arm, run, f"names.{CAMERA}=wrist")
    assert (len(arm.sent), arm.events[-1]) == (0, "disconnect")


def signalled(number):
    def send(readings):
        os.kill(os.getpid(), number)
        threading.Event().wait(0.5)  # As a real reading would still be under way.
        return readings

    return send


def unplug(readings):
    raise TimeoutError("no frame")


@pytest.mark.parametrize("background", ["false", "true"])
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (unplug, pfp.PfpError, "could not be read"),
        (lambda readings: {**readings, "front": None}, pfp.PfpError, "no reading of 'front'"),
        (lambda readings: {**readings, "front": 0 * readings["front"]}, pfp.PfpError, "is blank"),
        (lambda readings: {**readings, "front": readings["front"][:8]}, pfp.PfpError, "shape"),
        (lambda readings: {**readings, "pan.pos": np.nan}, pfp.PfpError, "no finite number"),
        (lambda readings: {**readings, "lift.pos": 5e4}, pfp.PfpError, "outside the training range"),
        (signalled(signal.SIGINT), pfp.Interrupted, "on request"),
        (signalled(signal.SIGTERM), pfp.Interrupted, "on request"),
    ],
)
def test_a_fault_stops_the_robot_and_the_episode_is_kept(run, tmp_path, background, fault, error, message):
    arm = Arm(fault, fault_at=3)
    with pytest.raises(error, match=message):
        pfp.drive(arm, [f"checkpoint={run}", f"background={background}", f"record={tmp_path}/runs.zarr", "episodes=2"])
    assert (len(arm.sent), arm.events) == (3, ["connect"]), "It is left holding."
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.lengths.tolist() == [3]
    assert recorded.episode_metadata(0)["success"] is False and recorded.episode_metadata(0)["stopped_by"]


def test_a_reading_that_hangs_in_its_thread_is_given_up_and_the_operator_sends_the_arm_home(run):
    may_return = threading.Event()

    def hang_once(readings):
        if len(arm.pictures) == 5:
            may_return.wait(60)
        return readings

    arm = Arm(hang_once)
    with mock.patch("builtins.input", side_effect=["", "h"]), pytest.raises(pfp.PfpError, match="not answered in 2 s"):
        drive(arm, run, "timeout=2")
    may_return.set()
    assert (arm.sent[-1], arm.events[-1]) == ([0, 50], "disconnect")


def test_keys_that_were_typed_before_a_question_do_not_answer_it():
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"r\n")

    def answer_once_asked(question):
        os.write(keyboard, b"h\n")
        return sys.stdin.readline()

    with os.fdopen(terminal) as stdin, mock.patch("sys.stdin", stdin), mock.patch("builtins.input", answer_once_asked):
        select.select([stdin], [], [])
        assert Operator(Stops()).choose("A fault.", {"h": "home", "r": "release"}, "end") == "h"
    os.close(keyboard)


def test_a_recording_is_replayed_in_the_policys_order_of_joints(run, tmp_path, capsys):
    demonstrations = pfp.open_episodes(run.parent / "demos.zarr")
    with pfp.Recorder(tmp_path / "reversed.zarr", 50, names={STATE: MOTORS[::-1], "action": MOTORS[::-1]}) as recorder:
        for step in [*range(20), *range(20)]:  # Longer than a block.
            state, image, action = (demonstrations.read(key, 0)[step] for key in (STATE, CAMERA, "action"))
            recorder.add({STATE: state[::-1], CAMERA: image}, action[::-1])
        recorder.end_episode()
    robot = pfp.Controller(pfp.load(run), seed=100000)
    recorded = {key: np.concatenate([demonstrations.read(key, 0)] * 2) for key in (STATE, CAMERA, "action")}
    actions = [robot.act({key: rows[step] for key, rows in recorded.items()}) for step in range(40)]
    expected = np.sqrt(np.square(actions - recorded["action"]).mean(axis=0))

    replay = [f"checkpoint={run}", "robot=replay", f"data_path={tmp_path}/reversed.zarr", "paced=false"]
    outcome = command(capsys, "run", *replay, "max_change=100")
    errors = re.search(r"40 recorded steps.* pan.pos (\S+), lift.pos (\S+)\.", outcome.out).groups()
    np.testing.assert_allclose(np.array(errors, float), expected, rtol=0.02)
    assert "more than the 1" in command(capsys, "run", *replay, "episodes=2").err
    assert "has no effect" in command(capsys, "run", *replay, f"record={tmp_path}/runs.zarr").err


def test_the_simulated_robot_scores_as_eval_does(pusht_run, tmp_path):
    rollout = ["episodes=2", "max_steps=40", "num_envs=1", "in_process=true", "videos=0"]
    results = pfp.evaluate(pusht_run, [f"out={tmp_path}", *(f"rollout.{word}" for word in rollout)])
    report = pfp.drive(
        None, [f"checkpoint={pusht_run}", "robot=sim", "episodes=2", "seconds=4", "paced=false", "max_change=1000"]
    )
    scores = [episode["score"] for episode in results["episodes"]]
    assert [episode["score"] for episode in report["episodes"]] == scores and any(scores)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("background", ["false", "true"])
def test_a_lost_server_stops_the_simulated_robot_and_the_episode_is_kept(pusht_run, tmp_path, capsys, background):
    answer = ControllerCalls.answer
    answered = []

    def answer_a_few(handler, message):
        answered.append(message)
        if len(answered) > 5:
            raise SystemExit  # It ends the connection's thread, and with it the connection.
        return answer(handler, message)

    with (
        serving(pfp.load(pusht_run)) as port,
        mock.patch.object(ControllerCalls, "answer", answer_a_few),
        mock.patch.object(SimulatedRobot, "disconnect") as disconnect,
        mock.patch("pfp.control.hold_action.HoldAction.is_known", False),  # So that it waits for the thread.
    ):
        arguments = [f"server=ws://127.0.0.1:{port}", "robot=sim", "task=pusht", f"background={background}"]
        outcome = command(capsys, "run", *arguments, f"record={tmp_path}/runs.zarr")
    assert outcome.code != 0 and "server is lost" in outcome.err and disconnect.called
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.lengths[0] >= 2 and "server is lost" in recorded.episode_metadata(0)["stopped_by"]
    assert recorded.episode_metadata(0)["policy"] == model_hash(pfp.load(pusht_run))


def test_a_bundle_of_the_first_release_has_a_limit_but_no_names():
    facts = PolicyFacts.of(pfp.load(ROOT / "tests/fixtures/release_1/run"))
    assert facts.names == facts.starts == {} and max(facts.max_change) > 0


def test_fine_tuning_on_joints_in_another_order_keeps_the_models(run, tmp_path):
    demonstrations = pfp.open_episodes(run.parent / "demos.zarr")
    with pfp.Recorder(tmp_path / "data", 50, names={STATE: MOTORS[::-1], "action": MOTORS[::-1]}) as recorder:
        for state, image, action in zip(
            *(demonstrations.read(key, 0) for key in (STATE, CAMERA, "action")), strict=True
        ):
            recorder.add({STATE: state[::-1], CAMERA: image}, action[::-1])
    words = ["task=real", "n_obs_steps=2", f"data_path={tmp_path}/data", f"load_path={run}", f"ckpt_dir={tmp_path}"]
    tuned = pfp.load(pfp.train([*words, "dataloader.batch_size=4", "max_duration=1ba"]))
    assert tuned.description["names"] == {STATE: list(MOTORS), "action": list(MOTORS)}


def test_the_bundle_knows_how_the_demonstrations_began_and_which_reading_follows_a_target(tmp_path):
    paths = np.cumsum(np.random.default_rng(0).normal(size=(3, 41, 2)), axis=1) + 50
    data = datasets.write(tmp_path / "data", [{"state": path[:-1, ::-1], "action": path[1:]} for path in paths])
    model, _ = prepared(
        ["task=real", "n_obs_steps=2", f"data_path={data}", "backbone=state", "dataset.train_fraction=1"]
    )
    facts = PolicyFacts.from_json(PolicyFacts.of(model).to_json())
    np.testing.assert_allclose(facts.starts["state"], paths[:, 0, ::-1], rtol=1e-6)
    np.testing.assert_allclose(facts.starts["action"], paths[:, 1], rtol=1e-6)
    assert [entry.follower.entry for entry in facts.description.action.entries] == [1, 0]


def test_a_wrap_in_the_data_does_not_widen_the_limit(tmp_path):
    angles = (np.linspace(2.5, 4, 16)[:, None] + np.pi) % (2 * np.pi) - np.pi
    data = datasets.write(tmp_path / "data", [{"state": angles[:-1], "action": angles[1:]}])
    model, _ = prepared(
        ["task=real", "n_obs_steps=2", f"data_path={data}", "backbone=state", "dataset.action_layout=[angle]"]
    )
    assert PolicyFacts.of(model).max_change == pytest.approx([0.2], rel=1e-3)


def test_ctrl_c_while_an_episode_is_saved_waits_for_it(run, tmp_path):
    end_episode = Recorder.end_episode

    def interrupted(recorder, **attributes):
        os.kill(os.getpid(), signal.SIGINT)
        end_episode(recorder, **attributes)

    with mock.patch.object(Recorder, "end_episode", interrupted), pytest.raises(pfp.Interrupted):
        drive(Arm(), run, "episodes=2", f"record={tmp_path}/runs.zarr")
    assert pfp.open_episodes(tmp_path / "runs.zarr").lengths.tolist() == [10]


def test_clouds_of_any_size_are_recorded_and_a_reply_in_another_unit_is_not(arm_run, tmp_path):
    episode = datasets.arm_episodes()[0]
    sizes = iter([60, 40, 64] + [50] * 9)
    wiring = Wiring(PolicyFacts.of(pfp.load(arm_run)), {})
    robot = SimpleNamespace(is_simulated=True, connect=lambda: None, disconnect=lambda: None, sent=[])
    robot.observation_features = wiring.features({"pcd_xyz": (60, 3)})
    robot.action_features = dict.fromkeys(wiring.commands, float)
    robot.get_observation = lambda: wiring.readings(
        {"robot_state": episode["robot_state"][0], "pcd_xyz": np.resize(episode["pcd_xyz"][0], (next(sizes), 3))}
    )
    robot.send_action = lambda action: robot.sent.append(list(action.values())) or dict.fromkeys(action, 4000)
    robot.begin_episode = lambda seed: {}
    robot.episode_outcome = lambda: {"done": len(robot.sent) == 3}
    pfp.drive(
        robot, [f"checkpoint={arm_run}", "control_hz=10", "paced=false", "guard=false", f"record={tmp_path}/runs.zarr"]
    )
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.read("pcd_xyz", 0).any(axis=-1).sum(axis=1).tolist() == [60, 40, 60]
    np.testing.assert_array_equal(recorded.read("action", 0), robot.sent)


def test_a_pulse_width_that_the_state_echoes_is_no_target(tmp_path):
    rng = np.random.default_rng(0)
    pulses = [1500 + rng.uniform(100, 350) * np.sin(np.linspace(0, np.pi, 41))[:, None] for _ in range(6)]
    data = datasets.write(
        tmp_path / "data",
        [{"state": pulse[:-1], "action": pulse[1:]} for pulse in np.array(pulses)[:, [0, *range(41)]]],
    )
    model, _ = prepared(["task=real", "n_obs_steps=2", f"data_path={data}", "backbone=state"])
    assert PolicyFacts.of(model).description.action.meanings == [None]
