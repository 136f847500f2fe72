import os
import signal
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from pfp.data.writing.recording import Recording
from pfp.deploy import client_handler
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot import ticker
from pfp.deploy.robot.simulated import SimulatedRobot
from pfp.deploy.robot.step_limit import StepLimit
from pfp.deploy.robot.wiring import Wiring
from tests import datasets
from tests.commands import ROOT, command, prepared, train
from tests.deploy.robot.arm import CAMERA, MOTORS, STATE, Arm, record_demonstrations
from tests.deploy.test_server import serving

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning", "ignore::DeprecationWarning")


class Clock:
    """Time that passes only in `sleep`, which overshoots by a millisecond."""

    now = 0.0

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 0.001


@pytest.fixture(autouse=True)
def clock():
    with mock.patch.object(ticker, "time", Clock()) as fake, mock.patch("builtins.input", return_value="y"):
        yield fake


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    small = ["backbone=cnn", "backbone.widths=[8,8,8]", "denoiser.width=32", "model.steps=2", "max_duration=4ba"]
    return train(folder / "run", "task=real", f"data_path={record_demonstrations(folder / 'demos.zarr')}", *small)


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
    np.testing.assert_allclose(recorded.read("action", 0), np.round(arm.sent[:10], 2), atol=1e-5)
    robot = pfp.Controller(pfp.load(run))
    frames = [{key: recorded.read(key, 0)[step] for key in (STATE, CAMERA)} for step in range(10)]
    assert frames[0][STATE].tolist() == [0, 50]
    np.testing.assert_array_equal(arm.sent[:10], list(map(robot.act, frames)))


def test_an_instruction_is_recorded_only_if_it_was_given_to_the_policy_or_carried_out(run, tmp_path):
    with pytest.raises(pfp.PfpError, match="instruction has no effect"):
        drive(Arm(), run, f"record={tmp_path}/runs.zarr", "instruction=Up, é")
    arm = Arm()
    arm.begin_episode = lambda seed: {"instruction": "Up, é"}
    arm.episode_outcome = mock.Mock(side_effect=[{"done": True, "success": success} for success in (True, False)])
    drive(arm, run, "episodes=2", f"record={tmp_path}/runs.zarr")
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


def test_a_turn_or_a_sign_is_no_change_and_a_delta_is_limited_only_on_request():
    layout = Layout.parse(["angle", "quaternion", "delta_other"])
    spec = Spec((Observation("state", "vector", (1,)),), "action", 6, (0,), (0, 1), action_layout=layout)
    facts = PolicyFacts(spec, 1, {}, [0.2] * 6)
    limit = StepLimit(facts, Wiring(facts, {}), None)
    for action in ([3.1, 0, 0, 0, 1, 5], [-3.1, 0, 0, 0, -1, -5]):
        np.testing.assert_array_equal(limit(np.float32(action), {}), np.float32(action))
    limited = limit(np.float32([-2, 0.6, 0, 0, -0.8, 0]), {})
    np.testing.assert_allclose([limited[0], np.linalg.norm(limited[1:5])], [-2.9, 1], rtol=1e-6)
    assert StepLimit(facts, Wiring(facts, {}), 1.0)(np.float32([0, 0, 0, 0, 1, 5]), {})[5] == 1


@pytest.mark.parametrize(
    ("word", "start", "target", "expected"),
    [
        ("angle_4096", 4080, 100, [4090, 4, 14]),
        ("angle_4096", 15, 4000, [5, 4091, 4081]),
        ("angle_deg", 165, -150, [175, -175, -165]),
    ],
)
def test_a_limited_angle_stays_within_its_turn(word, start, target, expected):
    spec = Spec((Observation("state", "vector", (1,)),), "action", 1, (0,), (0, 1), action_layout=Layout.parse([word]))
    facts = PolicyFacts(spec, 1, {}, [10.0])
    limit = StepLimit(facts, Wiring(facts, {}), None)
    limit(np.float32([start]), {})
    assert [limit(np.float32([target]), {}).item() for _ in expected] == expected


def test_the_rate_is_held_and_a_missed_tick_is_counted_but_not_caught_up_on(run, clock):
    times = []

    def slow_fourth_reading(readings):
        times.append(clock.now)
        clock.now += 0.05 if len(times) == 4 else 0.005
        return readings

    timing = drive(Arm(slow_fourth_reading), run)["timing"]
    np.testing.assert_allclose(np.diff(times)[1:], [0.02, 0.02, 0.05, 0.021, 0.02, 0.02, 0.02, 0.02], atol=1e-9)
    assert (timing["ticks"], timing["missed"]) == (9, 1)
    assert (timing["jitter_ms"]["median"], timing["jitter_ms"]["most"]) == pytest.approx((1, 31))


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
    drive(arm, run, f"names.{CAMERA}=wrist")
    assert len(arm.sent) == 10
    arm.is_calibrated = False
    with pytest.raises(pfp.PfpError, match="not calibrated"):
        drive(arm, run, f"names.{CAMERA}=wrist")
    assert (len(arm.sent), arm.events[-1]) == (10, "disconnect")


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
        (lambda readings: {**readings, "pan.pos": np.nan}, pfp.PfpError, "NaN"),
        (lambda readings: {**readings, "lift.pos": 5e4}, pfp.PfpError, "outside the training range"),
        (lambda readings: os.kill(os.getpid(), signal.SIGINT), pfp.Interrupted, "on request"),
        (lambda readings: os.kill(os.getpid(), signal.SIGTERM), pfp.Interrupted, "on request"),
    ],
)
def test_a_fault_stops_the_robot_and_the_episode_is_kept(run, tmp_path, background, fault, error, message):
    arm = Arm(fault, fault_at=3)
    with pytest.raises(error, match=message):
        pfp.drive(arm, [f"checkpoint={run}", f"background={background}", f"record={tmp_path}/runs.zarr", "episodes=2"])
    assert (len(arm.sent), arm.events) == (3, ["connect", "disconnect"])
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.lengths.tolist() == [3]
    assert recorded.episode_metadata(0)["success"] is False and recorded.episode_metadata(0)["stopped_by"]


def test_a_move_is_cancelled_when_the_loop_ends(run):
    model = pfp.load(run)
    model.spec = Spec(**{**vars(model.spec), "action_layout": Layout.parse(["delta_other", "gripper"])})
    arm = Arm(unplug, fault_at=2)
    with mock.patch("pfp.load", return_value=model), pytest.raises(pfp.PfpError, match="could not be read"):
        drive(arm, run)
    assert arm.sent[2:] == [[0, arm.sent[1][1]]]


def test_the_simulated_robot_scores_as_eval_does(pusht_run, tmp_path):
    rollout = ["episodes=2", "max_steps=40", "num_envs=1", "in_process=true", "videos=0"]
    results = pfp.evaluate(pusht_run, [f"out={tmp_path}", *(f"rollout.{word}" for word in rollout)])
    report = pfp.drive(
        None, [f"checkpoint={pusht_run}", "robot=sim", "episodes=2", "seconds=4", "paced=false", "max_change=1000"]
    )
    scores = [episode["score"] for episode in results["episodes"]]
    assert [episode["score"] for episode in report["episodes"]] == scores and any(scores)


@pytest.mark.parametrize("background", ["false", "true"])
def test_a_lost_server_stops_the_simulated_robot_and_the_episode_is_kept(pusht_run, tmp_path, capsys, background):
    answer = client_handler.ClientHandler.answer
    answered = []

    def answer_three(handler, message):
        answered.append(message)
        if len(answered) > 3:
            raise SystemExit  # It ends the connection's thread, and with it the connection.
        return answer(handler, message)

    with (
        serving(pfp.load(pusht_run)) as port,
        mock.patch.object(client_handler.ClientHandler, "answer", answer_three),
        mock.patch.object(SimulatedRobot, "disconnect") as disconnect,
        mock.patch.object(ticker, "time", SimpleNamespace(perf_counter=float, sleep=lambda _: os.sched_yield())),
        mock.patch("pfp.control.background.Stillness.is_known", False),  # So that it waits for the thread.
    ):
        arguments = [f"server=ws://127.0.0.1:{port}", "robot=sim", "task=pusht", f"background={background}"]
        outcome = command(capsys, "run", *arguments, f"record={tmp_path}/runs.zarr")
    assert outcome.code != 0 and "server is lost" in outcome.err and disconnect.called
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    assert recorded.lengths[0] >= 2 and "server is lost" in recorded.episode_metadata(0)["stopped_by"]


def test_a_bundle_of_the_first_release_has_a_limit_but_no_names():
    facts = PolicyFacts.of(pfp.load(ROOT / "tests/fixtures/release_1/run"))
    assert facts.names == {} and max(facts.max_change) > 0


def test_fine_tuning_on_joints_in_another_order_keeps_the_models(run, tmp_path):
    demonstrations = pfp.open_episodes(run.parent / "demos.zarr")
    with pfp.Recorder(tmp_path / "data", 50, names={STATE: MOTORS[::-1], "action": MOTORS[::-1]}) as recorder:
        for state, image, action in zip(
            *(demonstrations.read(key, 0) for key in (STATE, CAMERA, "action")), strict=True
        ):
            recorder.add({STATE: state[::-1], CAMERA: image}, action[::-1])
    words = ["task=real", f"data_path={tmp_path}/data", f"load_path={run}", f"ckpt_dir={tmp_path}"]
    tuned = pfp.load(pfp.train([*words, "dataloader.batch_size=4", "max_duration=1ba"]))
    assert tuned.description["names"] == {STATE: list(MOTORS), "action": list(MOTORS)}


def test_a_first_action_is_measured_only_from_a_sound_reading_of_a_known_target():
    spec = Spec((Observation("state", "vector", (2,)),), "action", 2, (0,), (0, 1))
    facts = PolicyFacts(spec, 1, {"action": ["x", "pan.pos"]}, [0.25, 0.25])
    limit = StepLimit(facts, Wiring(facts, {}), None)
    assert limit(np.float32([0, 0]), {"x": 5, "pan.pos": 5}).tolist() == [0, 4.75]
    limit.restart()
    with pytest.raises(pfp.PfpError, match="is no number"):
        limit(np.float32([0, 0]), {"x": 5, "pan.pos": None})


def test_two_columns_cannot_share_a_reading():
    spec = Spec(tuple(Observation(key, "vector", (1,)) for key in ("state", "effort")), "action", 1, (0,), (0, 1))
    with pytest.raises(pfp.PfpError, match="one reading would stand"):
        Wiring(PolicyFacts(spec, 1, {"state": ["pan"], "effort": ["pan"]}, [1]), {})


def test_a_wrap_in_the_data_does_not_widen_the_limit(tmp_path):
    angles = (np.linspace(2.5, 4, 16)[:, None] + np.pi) % (2 * np.pi) - np.pi
    data = datasets.write(tmp_path / "data", [{"state": angles[:-1], "action": angles[1:]}])
    model, _ = prepared(["task=real", f"data_path={data}", "backbone=state", "dataset.action_layout=[angle]"])
    assert PolicyFacts.of(model).max_change == pytest.approx([0.2], rel=1e-3)


def test_ctrl_c_while_an_episode_is_saved_waits_for_it(run, tmp_path):
    finish = Recording.finish

    def interrupted(recording, attributes):
        if "seed" in attributes:
            os.kill(os.getpid(), signal.SIGINT)
        finish(recording, attributes)

    with mock.patch.object(Recording, "finish", interrupted), pytest.raises(pfp.Interrupted):
        drive(Arm(), run, "episodes=2", f"record={tmp_path}/runs.zarr")
    assert pfp.open_episodes(tmp_path / "runs.zarr").lengths.tolist() == [10]
