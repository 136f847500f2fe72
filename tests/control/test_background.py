"""Chunks that are computed while the last one runs. Time is counted in steps, by a worker that the tests drive."""

import threading
from concurrent.futures import Future
from inspect import signature
from unittest import mock

import numpy as np
import pytest

import pfp
from pfp.control import arrivals
from pfp.control.choice import controller_for
from pfp.control.executor import ChunkExecutor
from pfp.control.hold_action import HoldAction
from pfp.core.columns import stated_meaning
from pfp.core.layouts import Layout
from pfp.core.spec import Observation, Spec
from tests import datasets
from tests.deploy.test_server import serving

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning", "ignore::DeprecationWarning")
EPISODE = datasets.arm_episodes()[5]
FRAMES = [{key: column[step] for key, column in EPISODE.items()} for step in range(17)]


class SteppedWorker:
    """An executor whose job takes `delay` calls of `tick`, or ends as soon as it is waited for."""

    def __init__(self, delay):
        self.delay = delay
        self.job = None
        self.waits = 0

    def submit(self, function, *arguments):
        future = Future()
        future.exception = lambda: self.wait(future)
        self.job = (future, function, arguments)
        self.ticks_left = self.delay
        return self.job[0]

    def tick(self):
        if self.job:
            self.ticks_left -= 1
            if self.ticks_left == 0:
                self.finish()

    def finish(self):
        future, function, arguments = self.job
        self.job = None
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    def wait(self, future):
        if not future.done():
            self.waits += 1
            self.finish()
        return Future.exception(future)

    def play(self, act, frames):
        actions = []
        for frame in frames:
            actions.append(act(frame))
            self.tick()
        return np.array(actions)


@pytest.fixture
def worker():
    stepped = SteppedWorker(delay=2)
    with mock.patch.object(arrivals, "DaemonWorker", lambda name: stepped):
        yield stepped


def spec_of(layout, stride=1):
    actions = Layout.parse(layout)
    offsets = tuple(range(0, 6 * stride, stride))
    state = Observation("state", "vector", (1,))
    return Spec((state,), "action", actions.size, (-stride, 0), offsets, stride, 10, action_layout=actions)


def hold_action_of(layout, names=None):
    parts = layout.part_of_each_column()
    facts = map(stated_meaning, parts, names or [None] * len(parts))
    return HoldAction.of(layout, [fact and fact.value for fact in facts])


class BackgroundChunks:
    """An executor of one slot, whose chunks come from `predict(frames, step, commitment)`."""

    def __init__(self, spec, predict):
        self.spec = spec
        self.predict = predict
        self.executor = ChunkExecutor(self, arrivals.FromThread(), 3, hold_action_of(spec.action_parts))
        self.reset()

    def prepare(self, slot, step, frame):
        return frame

    def chunks_for(self, histories):
        return [self.predict(history.frames, history.step, history.commitment) for history in histories]

    def reset(self):
        self.executor.reset(0)

    def act(self, frame):
        return self.executor.act({0: frame})[0]

    @property
    def late_steps(self):
        return self.executor.episodes[0].late_steps


def numbered(layout=("joints:2",), stride=1):
    """Each action is the newest frame of its chunk's history, and its own place in that chunk."""
    requests = []

    def predict(frames, step, commitment):
        requests.append((frames, commitment))
        return np.array([[frames[-1], place] for place in range(6)], np.float32)

    return BackgroundChunks(spec_of(layout, stride), predict), requests


def test_the_actions_that_are_past_are_dropped(worker):
    chunks, requests = numbered()
    actions = worker.play(chunks.act, range(10)).tolist()
    assert actions == [[0, 0], [0, 1], [0, 2], [0, 3], [0, 4], [3, 2], [3, 3], [3, 4], [6, 2], [6, 3]]
    assert [frames for frames, _ in requests] == [[0, 0], [2, 3], [5, 6]]
    _, commitment = requests[2]
    assert (commitment.actions.tolist(), commitment.delay) == ([[3, 3], [3, 4], [3, 5]], 2)
    assert (chunks.late_steps, worker.waits) == (0, 0)


def test_a_strided_chunk_keeps_its_timing(worker):
    worker.delay = 3
    chunks, requests = numbered(stride=2)
    assert worker.play(chunks.act, range(12))[6:].tolist() == [[0, 3], [0, 3], [0, 4], [6, 1], [6, 2], [6, 2]]
    assert requests[1][0] == [4, 6]


@pytest.mark.parametrize(("layout", "held"), [(["joints:2"], [0, 5]), (["gripper", "delta_other"], [0, 0])])
def test_for_a_late_chunk_the_robot_stands_still_and_then_skips_only_what_it_did(worker, layout, held):
    worker.delay = 5
    chunks, _ = numbered(layout)
    assert worker.play(chunks.act, range(9))[5:].tolist() == [[0, 5], held, held, [3, 3]]
    assert (chunks.late_steps, worker.waits) == (2, 0)


@pytest.mark.parametrize("layout", [["other:2"], ["joints", "choice"]])
def test_actions_that_may_move_the_robot_are_never_repeated(worker, layout):
    worker.delay = 5
    chunks, _ = numbered(layout)
    assert worker.play(chunks.act, range(7))[5:].tolist() == [[0, 5], [3, 3]]
    assert (chunks.late_steps, worker.waits) == (1, 1)


@pytest.mark.parametrize(
    ("layout", "names", "still", "is_known"),
    [
        (["other:2"], ["pan.pos", "x.vel"], [7, 0], True),
        (["joints:2"], ["pan", "x.vel"], [7, 0], True),
        (["delta_quaternion_wxyz", "gripper"], None, [1, 0, 0, 0, 7], True),
        (["delta_position", "other"], None, [0, 0, 0, 7], False),
    ],
)
def test_standing_still_cancels_each_known_move(layout, names, still, is_known):
    hold_action = hold_action_of(Layout.parse(layout), names)
    assert (hold_action.after(np.full(len(still), 7.0)).tolist(), hold_action.is_known) == (still, is_known)


def test_a_chunk_that_never_comes_is_an_error(worker):
    worker.delay = 1000
    chunks, _ = numbered()
    worker.play(chunks.act, range(6 + 20))
    with pytest.raises(pfp.PfpError, match="stood still for 2 s"):
        chunks.act(26)
    chunks.reset()
    assert (chunks.act(7).tolist(), chunks.late_steps) == ([7, 0], 0)


def test_act_returns_while_a_real_thread_computes_and_then_raises_its_error():
    may_fail = threading.Event()

    def predict(frames, step, commitment):
        if step == 3:
            may_fail.wait(60)
            raise KeyError("from the thread")
        return np.full((6, 2), step, np.float32)

    chunks = BackgroundChunks(spec_of(["other:2"]), predict)
    assert [chunks.act(step)[0] for step in range(6)] == [0] * 6
    may_fail.set()
    with pytest.raises(KeyError, match="from the thread"):
        chunks.act(6)
    assert chunks.act(6)[0] == 6


@pytest.mark.parametrize("chunking", [None, "blend", "switch"])
def test_a_simulated_delay_gives_what_the_background_gives(worker, arm_run, chunking):
    worker.delay = 4
    model = pfp.load(arm_run)
    robot = pfp.Controller(model, seed=3, background=True, chunking=chunking)
    in_background = worker.play(robot.act, FRAMES)
    delayed = controller_for(model, delay_steps=4, chunking=chunking)
    for _ in range(2):
        delayed.reset(0, seed=3)
        np.testing.assert_array_equal([delayed.act({0: frame})[0] for frame in FRAMES], in_background)

    robot = pfp.Controller(model, seed=3)
    undelayed = np.array([robot.act(frame) for frame in FRAMES])
    np.testing.assert_array_equal(in_background[:4], undelayed[:4])
    assert not np.allclose(in_background[8:], undelayed[8:])
    without_delay = controller_for(model, chunking="switch")
    without_delay.reset(0, seed=3)
    np.testing.assert_array_equal([without_delay.act({0: frame})[0] for frame in FRAMES], undelayed)


def test_a_refused_observation_leaves_the_background_as_it_was(worker, arm_run):
    robot = pfp.Controller(pfp.load(arm_run), background=True)
    expected = worker.play(robot.act, FRAMES[:9])

    def act_after_a_refusal(frame):
        with pytest.raises(pfp.PfpError, match="outside the training range"):
            robot.act({**frame, "pcd_xyz": 1000 * frame["pcd_xyz"]})
        return robot.act(frame)

    robot = pfp.Controller(pfp.load(arm_run), background=True)
    np.testing.assert_array_equal(worker.play(act_after_a_refusal, FRAMES[:9]), expected)


@pytest.mark.parametrize("reply", ["step", "chunk"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"seed": 4, "latency_steps": 2, "clamp": True},
        {"ensemble": True},
        {"background": True},
        {"background": True, "chunking": "blend", "seed": 1},
    ],
)
def test_a_served_controller_does_what_a_local_one_does(worker, arm_run, options, reply):
    def played(robot):
        steps = []
        for frames in (FRAMES[:10], FRAMES[:2] + FRAMES[14:]):  # A jump starts no new episode.
            for frame in frames:
                wanted = robot.wanted_keys
                steps.append((wanted, robot.act({key: frame[key] for key in wanted}), robot.chunk, robot.late_steps))
                worker.tick()
            robot.reset(seed=2)
        return steps

    model = pfp.load(arm_run)
    expected = played(pfp.Controller(model, **options))
    with serving(model, reply=reply) as port, pfp.RemoteController(f"ws://127.0.0.1:{port}", **options) as remote:
        np.testing.assert_equal(played(remote), expected)


def test_a_served_controller_has_every_method_and_keyword_of_a_local_one():
    def offered(controller):
        return {*signature(controller).parameters, *(name for name in dir(controller) if not name.startswith("_"))}

    the_servers_own = {"model", "ranker", "proposals", "all_or_nothing", "check_vectors"}
    assert offered(pfp.Controller) - offered(pfp.RemoteController) == the_servers_own


@pytest.mark.parametrize("background", [False, True])
def test_a_served_controller_refuses_a_wrong_reading_in_its_own_step(worker, arm_run, background):
    wrong = {**FRAMES[1], "robot_state": 1000 * FRAMES[1]["robot_state"]}
    with serving(pfp.load(arm_run)) as port:
        address = f"ws://127.0.0.1:{port}"
        with pfp.RemoteController(address, background=background) as remote:
            remote.act(FRAMES[0])
            with pytest.raises(pfp.PfpError, match="outside the training range"):
                remote.act(wrong)
            with pytest.raises(pfp.PfpError, match="cannot be given an instruction"):
                remote.instruct("Go.")
        with pfp.RemoteController(address, background=background, guard=False) as remote:
            assert remote.act(wrong).shape == (10,)


def test_a_served_controller_predicts_whole_chunks(arm_run):
    def chunks(robot):
        first = robot.predict(FRAMES[0])
        return [first, robot.predict(FRAMES[3:5], committed=first[4:], delay=4)]

    model = pfp.load(arm_run)
    with serving(model) as port, pfp.RemoteController(f"ws://127.0.0.1:{port}") as remote:
        np.testing.assert_array_equal(chunks(remote), chunks(pfp.Controller(model)))


def test_a_server_that_stops_reading_is_lost_and_blocks_no_send(arm_run):
    may_go_on = threading.Event()
    with serving(pfp.load(arm_run), max_message_mb=64) as port:
        remote = pfp.RemoteController(f"ws://127.0.0.1:{port}", timeout=2)
        with mock.patch("websockets.protocol.Protocol.receive_data", lambda *_: may_go_on.wait(60)):
            with pytest.raises(pfp.PfpError, match="server is lost"):
                remote.predict({**FRAMES[0], "pcd_xyz": np.zeros((2_000_000, 3))})
            may_go_on.set()


def test_what_cannot_run_in_the_background_is_refused(arm_run):
    model = pfp.load(arm_run)
    for options, message in (({"ensemble": True}, "ensemble"), ({"latency_steps": 1}, "latency_steps")):
        with pytest.raises(pfp.PfpError, match=message):
            pfp.Controller(model, background=True, **options)
    with pytest.raises(pfp.PfpError, match="too long for a chunk of 8"):
        controller_for(model, delay_steps=5)
    with pytest.raises(pfp.PfpError, match="committed must hold"):
        pfp.Controller(model).predict(FRAMES[0], committed=np.zeros((2, 10)), delay=3)
