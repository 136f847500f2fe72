"""A run's copy in S3."""

import os
import shutil
import signal
import sys
import threading
import time
from unittest import mock

import pytest
from composer.core import Callback

import pfp
from pfp.core.errors import Interrupted
from pfp.runs.bundle import model_hash
from pfp.runs.remote import connection, lease, mirror
from pfp.runs.remote.store import RemoteFolder
from pfp.training.cluster.stopping import StopRequest
from tests.commands import Killed, assert_same_run, command, metrics
from tests.user_objects import KillAt


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    return pfp.train([*tiny, f"ckpt_dir={tmp_path_factory.mktemp('unbroken')}"])


class At(Callback):
    """Calls a function before some steps."""

    def __init__(self, actions):
        self.actions = actions

    def batch_start(self, state, logger):
        self.actions.get(int(state.timestamp.batch), lambda: None)()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def remote_steps(server):
    listing = server.client.list_objects_v2(Bucket="lab", Prefix=f"{server.prefix}/run/ep")
    return sorted(int(entry["Key"].split("-")[1][2:]) for entry in listing.get("Contents", ()))


def kill_once_uploaded(options, server, step):
    waiting = At({step + 1: lambda: wait_until(lambda: step in remote_steps(server))})
    with pytest.raises(Killed):
        pfp.train(options, callbacks=[waiting, KillAt(step + 1)])
    # A real kill would end the upload too. Here its thread goes on to the end of its round.
    wait_until(lambda: "pfp-mirror" not in {thread.name for thread in threading.enumerate()})


@pytest.mark.slow
def test_an_empty_machine_continues_the_run_and_others_can_read_it(
    options, server, unbroken, arm_data, tmp_path, capsys
):
    kill_once_uploaded(options, server, 4)
    shutil.rmtree(tmp_path / "ckpt")
    steps = []
    run = pfp.train(options, callbacks=[At({step: lambda step=step: steps.append(step) for step in range(8)})])
    assert steps == [4, 5, 6, 7] and remote_steps(server) == [4, 6, 8]
    assert_same_run(run, unbroken)

    expected = model_hash(pfp.load(unbroken))
    for address in (server.address, f"{server.address}/final/", f"{server.address}/ep0-ba8-rank0.pt"):
        assert model_hash(pfp.load(address)) == expected
    where = [f"remote_dir=s3://lab/{server.prefix}", "run_name=run", f"ckpt_dir={tmp_path}/elsewhere"]
    assert command(capsys, "eval", *where, f"data_path={arm_data}", "dataset.max_episodes=1").code == 0
    assert any((tmp_path / "elsewhere/eval").glob("*/action_errors.json"))

    shutil.rmtree(tmp_path / "ckpt")
    kill_once_uploaded([*options, "max_duration=14ba"], server, 12)
    wait_until(lambda: "final/model.json" not in RemoteFolder(server.address).objects())
    with pytest.raises(pfp.PfpError, match=r"holds no final/model\.json\. It has best, bundles, ep"):
        pfp.load(server.address)


def test_a_machine_that_is_behind_catches_up_and_a_damaged_checkpoint_is_passed_over(
    options, server, unbroken, tmp_path
):
    kill_once_uploaded(options, server, 2)
    kill_once_uploaded([*options, f"ckpt_dir={tmp_path}/other"], server, 4)
    server.client.put_object(Bucket="lab", Key=f"{server.prefix}/run/ep0-ba6-rank0.pt", Body=b"half")
    server.client.put_object(Bucket="lab", Key=f"{server.prefix}/run/../../escaped", Body=b"")
    steps = []
    assert_same_run(
        pfp.train(options, callbacks=[At({3: lambda: steps.append(3), 4: lambda: steps.append(4)})]), unbroken
    )
    assert steps == [4] and not (tmp_path / "escaped").exists()
    assert pfp.load(f"{server.address}/ep0-ba6-rank0.pt").spec.keys == ("robot_state",)


def test_training_does_not_wait_for_an_upload(options, server):
    server.gate.clear()

    def open_the_gate():
        assert remote_steps(server) == []
        server.gate.set()

    pfp.train([*options, "save_num_checkpoints_to_keep=1"], callbacks=[At({7: open_the_gate})])
    assert remote_steps(server) == [8]


def test_an_outage_is_reported_and_retried_and_loses_nothing(options, server, unbroken, caplog, monkeypatch):
    def go_down():
        server.is_down = True

    def come_back_once_reported():
        wait_until(lambda: "Training goes on" in caplog.text)
        server.is_down = False
        wait_until(lambda: "up to date again" in caplog.text)

    monkeypatch.setattr(mirror, "PATIENCE_AT_END", 0.1)
    with pytest.raises(pfp.PfpError, match=r"is whole\. Repeat the command to upload the rest"):
        pfp.train(options, callbacks=[At({1: go_down, 3: come_back_once_reported, 5: go_down})])
    server.is_down = False
    assert 8 not in remote_steps(server)

    assert_same_run(pfp.train(options), unbroken)
    assert model_hash(pfp.load(server.address)) == model_hash(pfp.load(unbroken))


def test_a_second_machine_is_refused_while_the_first_writes(options, server, tmp_path):
    first = lease.Lease(RemoteFolder(server.address))
    first.acquire()
    with pytest.raises(pfp.PfpError, match="is being written by"):
        pfp.train(options)
    first.release()
    assert not (tmp_path / "ckpt").exists()


def test_a_lock_that_stands_still_is_taken_over_and_its_holder_stops(options, server, tmp_path):
    usurper = lease.Lease(RemoteFolder(server.address))

    def lose_the_lock():
        wait_until(lambda: remote_steps(server) == [2])
        with mock.patch.object(lease.Lease, "renew", side_effect=pfp.PfpError("cut off")):
            usurper.acquire()
        wait_until(lambda: sum(thread.name == "pfp-lease" for thread in threading.enumerate()) == 1)

    with pytest.raises(pfp.PfpError, match="Another machine has taken over"):
        pfp.train(options, callbacks=[At({3: lose_the_lock})])
    usurper.release()
    assert remote_steps(server) == [2] and len(metrics(tmp_path / "ckpt/run")) >= 2


def test_two_runs_of_one_name_overwrite_neither(options, server, unbroken, tmp_path):
    kill_once_uploaded([*options, f"ckpt_dir={tmp_path}/other"], server, 2)
    shutil.copytree(unbroken, tmp_path / "ckpt/run", symlinks=True)
    with pytest.raises(pfp.PfpError, match="two different runs of one name"):
        pfp.train(options)
    assert remote_steps(server) == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("remote_dir=gs://lab", "must be written s3://"),
        ("remote_dir=s3://absent", "NoSuchBucket"),
        ("run_name=null", "needs a run_name"),
    ],
)
def test_mistakes_are_explained(options, change, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.train([*options, change])


def test_another_run_of_the_name_overwrites_nothing_even_without_checkpoints(options, tiny, server, unbroken, tmp_path):
    pfp.train([*options, "seed=1", f"ckpt_dir={tmp_path}/other"])
    local = shutil.copytree(unbroken, tmp_path / "ckpt/run", ignore=shutil.ignore_patterns("*.pt"))
    with pytest.raises(pfp.PfpError, match="two different runs"):
        pfp.train(options)
    assert model_hash(pfp.load(local)) == model_hash(pfp.load(unbroken))

    with pytest.raises(pfp.PfpError, match="seed"):
        pfp.train([*options, "seed=5", "save_num_checkpoints_to_keep=1", f"ckpt_dir={tmp_path}/other"])
    assert remote_steps(server) == [4, 6, 8]


def test_a_final_model_stays_retired_when_its_machine_catches_up(options, server, tmp_path):
    pfp.train(options)
    kill_once_uploaded([*options, "max_duration=16ba", f"ckpt_dir={tmp_path}/other"], server, 10)
    wait_until(lambda: "final/model.json" not in RemoteFolder(server.address).objects())
    kill_once_uploaded([*options, "max_duration=16ba"], server, 12)
    assert "final/model.json" not in RemoteFolder(server.address).objects()
    assert not (tmp_path / "ckpt/run/final").exists()


def test_a_stop_is_uploaded_before_submitit_ends_the_process(options, server, monkeypatch):
    monkeypatch.setattr(mirror, "POLL_SECONDS", 60)
    monkeypatch.setattr(StopRequest, "hand_over_to_submitit", lambda request: sys.exit(1))
    with pytest.raises(SystemExit):
        pfp.train(options, callbacks=[At({2: lambda: signal.raise_signal(signal.SIGTERM)})])
    assert remote_steps(server)[-1] == 3


def test_a_silent_server_does_not_hold_up_a_stop(options, server, monkeypatch, caplog):
    monkeypatch.setattr(mirror, "PATIENCE_WHEN_STOPPED", 0.1)
    monkeypatch.setattr(connection, "SILENCE_WHEN_OVERDUE", 0.1)
    is_over = threading.Event()
    answered = []

    def fall_silent():
        server.objection = lambda request: answered.append(is_over.wait(20)) or (503, "ServiceUnavailable")

    with pytest.raises(Interrupted, match="Saved at step 3"):
        pfp.train(options, callbacks=[At({1: fall_silent, 2: lambda: signal.raise_signal(signal.SIGTERM)})])
    assert not answered and "Repeat the command to upload the rest" in caplog.text
    is_over.set()


def test_a_stop_cuts_short_the_wait_for_the_last_upload(options, server, tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "PATIENCE_WHEN_STOPPED", 0.1)
    finish = mirror.Mirror.finish

    def finish_in_an_outage(self, *arguments):
        server.is_down = True
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        finish(self, *arguments)

    monkeypatch.setattr(mirror, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(mirror.Mirror, "_poll", lambda self: None)
    monkeypatch.setattr(mirror.Mirror, "finish", finish_in_an_outage)
    with pytest.raises(Interrupted, match="Repeat the command to upload the rest"):
        pfp.train([*options, "max_duration=1ba"])
    assert (tmp_path / "ckpt/run/final").exists()
