"""A run's copy in S3, against moto's server on this machine. benchmarks/remote_kills.py uses a real one."""

import shutil
import signal
import sys
import threading
import time
import uuid
from unittest import mock

import boto3
import pytest
from composer.core import Callback
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

import pfp
from pfp.runs.bundle import model_hash
from pfp.runs.remote import lease, mirror
from pfp.runs.remote.store import RemoteFolder
from pfp.training.stopping import StopRequest
from tests.commands import Killed, assert_same_run, command, metrics
from tests.user_objects import KillAt


class Server:
    """moto, behind a switch for outages and a gate for the uploads of checkpoints."""

    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)
        self.is_down = False
        self.gate = threading.Event()

    def __call__(self, environ, start_response):
        if self.is_down:
            start_response("503 Service Unavailable", [("Connection", "close")])
            return [b""]
        if environ["REQUEST_METHOD"] == "PUT" and environ["PATH_INFO"].endswith(".pt"):
            self.gate.wait(60)
        return self.app(environ, start_response)


@pytest.fixture(scope="module")
def running_server():
    server = Server()
    http = make_server("127.0.0.1", 0, server, threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("S3_ENDPOINT_URL", f"http://127.0.0.1:{http.port}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{http.port}")
        server.client.create_bucket(Bucket="lab")
        yield server
    http.shutdown()


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setattr(mirror, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    running_server.is_down = False
    running_server.gate.set()
    running_server.prefix = uuid.uuid4().hex
    running_server.address = f"s3://lab/{running_server.prefix}/run"
    return running_server


@pytest.fixture(scope="module")
def tiny(arm_data):
    data = ["task=real", f"data_path={arm_data}", "obs_mode=state", "dataloader.batch_size=4", "denoiser.width=8"]
    return [*data, "max_duration=8ba", "save_interval=2ba", "validation.interval=4ba", "device=cpu", "run_name=run"]


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    return pfp.train([*tiny, f"ckpt_dir={tmp_path_factory.mktemp('unbroken')}"])


@pytest.fixture
def options(tiny, server, tmp_path):
    return [*tiny, f"ckpt_dir={tmp_path}/ckpt", f"remote_dir=s3://lab/{server.prefix}"]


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
