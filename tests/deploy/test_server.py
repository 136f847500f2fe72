import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import msgpack
import numpy as np
import pytest
from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import pfp
from pfp.deploy.server import listen
from pfp.deploy.settings import ServerSettings
from tests import datasets
from tests.commands import command

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning", "ignore::DeprecationWarning")
TOKEN = "sixteen-or-more-characters"


def first_frames(episode):
    return [{key: column[step] for key, column in episode.items()} for step in range(9)]


EPISODES = [first_frames(episode) for episode in datasets.arm_episodes()]


@pytest.fixture(scope="module")
def model(arm_run):
    return pfp.load(arm_run)


@contextmanager
def serving(model, ranker=None, **changes):
    defaults = {"host": "127.0.0.1", "port": 0, "token": None, "reply": "step", "max_message_mb": 1}
    settings = ServerSettings(**{**defaults, **changes}, seed=0, latency_steps=0, clamp=None, guard=True, proposals=16)
    with listen(model, settings, ranker) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1]


def local(model, frames, seed=0):
    robot = pfp.Controller(model, seed)
    return [robot.act(frame) for frame in frames]


def test_eight_clients_each_play_two_episodes_as_a_controller_of_their_own_would(model):
    together = threading.Barrier(8)

    def play(number):
        client = WebsocketClientPolicy("127.0.0.1", port, api_key=TOKEN)
        played = []
        for step, frame in enumerate(EPISODES[number % len(EPISODES)] * 2):
            together.wait(60)
            reset = {"reset": True, "seed": number} if step == 9 else {}
            played.append(client.infer({**frame, "prompt": "lift", **reset}))
        client._ws.close()
        return [reply["actions"][0] for reply in played]

    with serving(model, token=TOKEN) as port, ThreadPoolExecutor(8) as pool:
        for number, actions in enumerate(list(pool.map(play, range(8)))):
            frames = EPISODES[number % len(EPISODES)]
            np.testing.assert_array_equal(actions, local(model, frames) + local(model, frames, number))


def test_a_bad_message_is_named_and_leaves_the_episode_as_it_was(model):
    frames = EPISODES[0]
    objects = {b"__ndarray__": True, b"data": b"12345678", b"dtype": "|O", b"shape": [1]}
    bad = {
        "MessagePack": b"\xc1",
        "not binary": "text",
        "must be a map": msgpack.packb([1]),
        "must hold numbers": msgpack.packb({"robot_state": objects}),
        "cannot have 8 bytes": msgpack.packb({"robot_state": {**objects, b"dtype": "<f4", b"shape": [2**40]}}),
        "no 'pcd_xyz'": msgpack_numpy.packb({"robot_state": frames[0]["robot_state"]}),
        "'robot_state' with shape (3,)": msgpack_numpy.packb({**frames[0], "robot_state": np.zeros(3)}),
        "true or false": msgpack_numpy.packb({**frames[0], "reset": np.zeros(2)}),
    }
    with serving(model) as port:
        with connect(f"ws://127.0.0.1:{port}") as client:
            assert msgpack.unpackb(client.recv())["spec"]["action_size"] == 10
            for words, message in bad.items():
                client.send(message)
                assert words in client.recv()
            client.send(msgpack_numpy.packb(frames[0]))
            np.testing.assert_array_equal(msgpack_numpy.unpackb(client.recv())["actions"], local(model, frames[:1]))
            for words, message in {"no 'robot_state'": {"typo": 1}, "send reset": {**frames[1], "seed": 3}}.items():
                client.send(msgpack_numpy.packb(message))
                assert words in client.recv(), "also on a step that the policy does not read"
            with pytest.raises(ConnectionClosedError):
                client.send(bytes(2**20 + 1))
                client.recv()
        with connect(f"ws://127.0.0.1:{port}") as client:
            assert msgpack.unpackb(client.recv())["max_message_bytes"] == 2**20


def test_chunks_need_their_history(model):
    with serving(model, reply="chunk") as port:
        client = WebsocketClientPolicy("127.0.0.1", port)
        robot = pfp.Controller(model)
        first, second = EPISODES[0][:2]
        np.testing.assert_array_equal(client.infer(first)["actions"], robot.predict(first))
        with pytest.raises(RuntimeError, match="needs `history`"):
            client.infer(second)
        np.testing.assert_array_equal(
            client.infer({**second, "history": [first]})["actions"], robot.predict([first, second])
        )
        client._ws.close()


def test_a_wrong_token_and_a_web_page_are_turned_away(model):
    with serving(model, token=TOKEN) as port:
        for status, headers in [
            (401, {}),
            (401, {"Authorization": "Api-Key wrong"}),
            (403, {"Authorization": f"Api-Key {TOKEN}", "Origin": "null"}),
        ]:
            with (
                pytest.raises(InvalidStatus, match=str(status)),
                connect(f"ws://127.0.0.1:{port}", additional_headers=headers),
            ):
                pass


def test_another_host_is_refused_without_a_token_before_anything_is_bound(capsys, monkeypatch):
    monkeypatch.delenv("PFP_TOKEN", raising=False)
    assert "needs a token" in command(capsys, "serve", "host=0.0.0.0").err
