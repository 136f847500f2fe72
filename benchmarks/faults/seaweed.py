"""A SeaweedFS server on the loopback address, with the bucket `lab`."""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, pause=0.05):
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(pause)


class Server:
    def __init__(self, program, folder):
        folder.mkdir()
        self._log = folder / "log.txt"
        self._command = [program, "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
        self._command += ["-master.volumeSizeLimitMB=512", "-volume.max=40", "-s3.port.iceberg=0"]
        self._command += ["-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
        keys = [{"accessKey": key, "secretKey": "local"} for key in ("local", "FIRST", "SECOND")]
        users = {"identities": [{"name": "lab", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}]}
        (folder / "users.json").write_text(json.dumps(users))
        self._command += [f"-s3.config={folder / 'users.json'}"]
        ports = {service: free_port() for service in ("master", "volume", "filer", "s3")}
        for service, port in ports.items():
            self._command += [f"-{service}.port={port}", f"-{service}.port.grpc={free_port()}"]
        os.environ.update(
            S3_ENDPOINT_URL=f"http://127.0.0.1:{ports['s3']}",
            AWS_ACCESS_KEY_ID="local",
            AWS_SECRET_ACCESS_KEY="local",
            AWS_EC2_METADATA_DISABLED="true",
        )
        config = Config(retries={"total_max_attempts": 1})
        self.client = boto3.client("s3", endpoint_url=os.environ["S3_ENDPOINT_URL"], config=config)

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)
        wait_until(self._answers, pause=0.5)

    def _answers(self):
        with suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets().get("Buckets"):
                self.client.create_bucket(Bucket="lab")
            return self.client.put_object(Bucket="lab", Key="ready", Body=b"1")

    def stop(self):
        self._process.terminate()
        self._process.wait()
