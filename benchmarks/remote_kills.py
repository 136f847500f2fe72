"""Kills a run that has a `remote_dir` again and again, on a real S3 server, and compares it with an unbroken run.

    python benchmarks/remote_kills.py WEED

WEED is the path of SeaweedFS's program. Each kill also deletes the local folder. Two fall inside an upload. Then
the server is stopped for a minute.
"""

import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import boto3
import numpy as np
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from pfp.data.writing.writer import write_zarr
from pfp.testing.runs import assert_same_run

KILLS = 10
KILLS_IN_AN_UPLOAD = (2, 6)
OUTAGE_SECONDS = 60
STEPS = 1500
# Its checkpoints are large enough to be uploaded in parts, which the server lists while they are on their way.
RUN = f"task=real data_path=demos.zarr denoiser.width=384 max_duration={STEPS}ba save_interval=30ba run_name=run"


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
        self._command += ["-master.telemetry=false"]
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

    def checkpoint_steps(self):
        listing = self.client.list_objects_v2(Bucket="lab", Prefix="runs/run/ep").get("Contents", ())
        return sorted(int(entry["Key"].split("-")[1].removeprefix("ba")) for entry in listing)

    def is_receiving_a_checkpoint(self):
        uploads = self.client.list_multipart_uploads(Bucket="lab").get("Uploads", ())
        return any(upload["Key"].endswith(".pt") for upload in uploads)


def launch(*overrides):
    with Path("log.txt").open("a") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "pfp", "train", *RUN.split(), *overrides], stdout=log, stderr=log
        )


def kill_once(server, in_an_upload, generator):
    """Let the run upload a further checkpoint, and kill it. Return whether that left an upload unfinished."""
    before = server.checkpoint_steps()[-1:]
    process = launch("remote_dir=s3://lab/runs")
    try:
        wait_until(lambda: process.poll() is not None or server.checkpoint_steps()[-1:] > before)
        if in_an_upload:
            wait_until(lambda: process.poll() is not None or server.is_receiving_a_checkpoint(), pause=0)
        else:
            time.sleep(generator.uniform(0, 1))
        if process.poll() is not None:
            raise RuntimeError(f"The run ended before it was killed:\n{Path('log.txt').read_text()}")
    finally:
        process.kill()
        process.wait()
    shutil.rmtree("ckpt")
    return server.is_receiving_a_checkpoint()


def stop_the_server_for_a_while(server):
    process = launch("remote_dir=s3://lab/runs")
    try:
        before = server.checkpoint_steps()[-1]
        wait_until(lambda: server.checkpoint_steps()[-1] > before)
        server.stop()
        time.sleep(OUTAGE_SECONDS)
        server.start()
        if process.wait() != 0:
            raise RuntimeError(f"The run failed:\n{Path('log.txt').read_text()}")
    finally:
        process.kill()


def main(program):
    generator = np.random.default_rng(0)
    walks = [generator.normal(0, 0.01, (60, 7)).cumsum(axis=0) for _ in range(20)]
    write_zarr(Path("demos.zarr"), [{"state": walk[:-1], "action": walk[1:]} for walk in walks], {})
    if launch("ckpt_dir=unbroken").wait() != 0:
        raise RuntimeError(Path("log.txt").read_text())

    server = Server(program, Path("server").absolute())
    server.start()
    try:
        pauses = random.Random(0)
        for kill in range(KILLS):
            was_uploading = kill_once(server, kill in KILLS_IN_AN_UPLOAD, pauses)
            note = ", in an upload" if was_uploading else ""
            print(f"Kill {kill + 1}{note}: the server has the steps {server.checkpoint_steps()}", flush=True)
        stop_the_server_for_a_while(server)
        print(*(line for line in Path("log.txt").read_text().splitlines() if "warning: " in line), sep="\n")
        assert_same_run(Path("ckpt/run"), Path("unbroken/run"))

        shutil.rmtree("ckpt")
        if launch("remote_dir=s3://lab/runs").wait() != 0:
            raise RuntimeError(Path("log.txt").read_text())
        assert_same_run(Path("ckpt/run"), Path("unbroken/run"))
        print(f"The run and its remote copy, with the steps {server.checkpoint_steps()}, equal the unbroken run.")
    finally:
        server.stop()


if __name__ == "__main__":
    weed = str(Path(sys.argv[1]).absolute())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["PFP_CACHE"] = str(Path("cache").absolute())
        main(weed)
