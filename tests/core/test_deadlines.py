"""No wait on a server or on a lock is without end, and none ends while things move."""

import itertools
import subprocess
import sys
import threading
import time

import pytest
from filelock import FileLock
from huggingface_hub import constants
from werkzeug.serving import make_server

import pfp
from pfp.core import hub_calls, storage
from pfp.core.deadlines import NoAnswer, call_within
from pfp.data.formats.hub import pinned_data_path
from pfp.nets import pretrained
from pfp.runs.remote.hub import push


def test_a_call_is_given_up_only_once_it_stands_still():
    assert call_within(lambda: time.sleep(0.5) or "done", 0.15, itertools.count().__next__) == "done"
    never = threading.Event()
    with pytest.raises(NoAnswer):
        call_within(never.wait, 0.15)
    never.set()


def test_calls_that_hang_do_not_keep_the_process_alive():
    program = """
import contextlib, threading
from pfp.core.deadlines import *
DaemonExecutor(2).submit(threading.Event().wait)
with contextlib.suppress(NoAnswer):
    call_within(threading.Event().wait, 0)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_a_long_build_is_waited_for_and_a_suspended_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LOCK_SILENCE_SECONDS", 0.5)
    has_begun = threading.Event()

    def build_slowly(path):
        has_begun.set()
        time.sleep(2)
        path.write_text("first")

    builder = threading.Thread(target=storage.build_once, args=(tmp_path / "slow", build_slowly))
    builder.start()
    has_begun.wait(60)
    assert storage.build_once(tmp_path / "slow", lambda path: path.write_text("second")).read_text() == "first"
    builder.join()
    assert not list(tmp_path.glob("*.alive"))

    with FileLock(storage.lock_path(tmp_path / "stuck")), pytest.raises(pfp.PfpError, match="no sign of life"):
        storage.build_once(tmp_path / "stuck", lambda path: path.touch())


@pytest.fixture
def silent_hub(tmp_path, monkeypatch):
    """It answers only once the test is over, so that the calls that were given up end while it still stands in."""
    is_over = threading.Event()

    def answer(environ, start_response):
        is_over.wait(60)
        start_response("404 Not Found", [("X-Error-Code", "RepoNotFound")])
        return [b""]

    server = make_server("127.0.0.1", 0, answer, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    changes = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
    for name, value in {**changes, "HF_HUB_OFFLINE": False}.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_TOKEN", "testing")
    monkeypatch.setattr(hub_calls, "ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(hub_calls, "TRANSFER_SILENCE_SECONDS", 0.2)
    earlier_threads = set(threading.enumerate())
    yield
    is_over.set()
    for thread in set(threading.enumerate()) - earlier_threads:
        if thread.name == "pfp-call":
            thread.join(60)
    server.shutdown()


@pytest.mark.parametrize(
    "call",
    [
        lambda run: pinned_data_path("hf://datasets/lab/arm"),
        lambda run: pfp.load("hf://lab/arm"),
        lambda run: pretrained.read_weights("lab/backbone"),
        lambda run: push(pfp.load(run), "lab/arm", 20, [], private=True, replace=False),
    ],
    ids=["dataset", "model", "backbone", "push"],
)
def test_a_silent_hub_is_given_up(silent_hub, arm_run, call):
    with pytest.raises(pfp.PfpError, match="no answer for"):
        call(arm_run)
