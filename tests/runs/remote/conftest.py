"""moto's S3 server on this machine. benchmarks/faults/remote_rounds.py uses a real one."""

import threading
import uuid

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from pfp.runs.remote import lease, mirror


class Server:
    """moto, behind a switch for outages and a gate for the uploads of checkpoints.

    `objection` is given each request's WSGI variables, and may return a status and an error code to answer with.
    """

    def __init__(self):
        self.app = DomainDispatcherApplication(create_backend_app)
        self.is_down = False
        self.objection = lambda request: None
        self.gate = threading.Event()

    def __call__(self, environ, start_response):
        if self.is_down:
            start_response("503 Service Unavailable", [("Connection", "close")])
            return [b""]
        if objected := self.objection(environ):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{objected[0]} Refused", [("Connection", "close")])
            return [f"<Error><Code>{objected[1]}</Code></Error>".encode()]
        if environ["REQUEST_METHOD"] == "PUT" and environ["PATH_INFO"].endswith(".pt"):
            self.gate.wait(60)
        return self.app(environ, start_response)


@pytest.fixture(scope="package")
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
    running_server.objection = lambda request: None
    running_server.gate.set()
    running_server.prefix = uuid.uuid4().hex
    running_server.address = f"s3://lab/{running_server.prefix}/run"
    return running_server


@pytest.fixture(scope="package")
def tiny(arm_data):
    data = ["task=real", f"data_path={arm_data}", "obs_mode=state", "dataloader.batch_size=4", "denoiser.width=8"]
    return [*data, "max_duration=8ba", "save_interval=2ba", "validation.interval=4ba", "device=cpu", "run_name=run"]


@pytest.fixture
def options(tiny, server, tmp_path):
    return [*tiny, f"ckpt_dir={tmp_path}/ckpt", f"remote_dir=s3://lab/{server.prefix}"]
