"""Kills a run that has a `remote_dir` again and again, on a real S3 server, and compares it with an unbroken run.

    python -m benchmarks.faults.remote_kills WEED

WEED is the path of SeaweedFS's program. Each kill also deletes the local folder. Two fall inside an upload. Then
the server is stopped for a minute.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.faults import seaweed
from benchmarks.faults.seaweed import wait_until
from pfp.data.writing.writer import write_zarr
from pfp.testing.runs import assert_same_run

KILLS = 10
KILLS_IN_AN_UPLOAD = (2, 6)
OUTAGE_SECONDS = 60
STEPS = 1500
# Its checkpoints are large enough to be uploaded in parts, which the server lists while they are on their way.
RUN = f"task=real data_path=demos.zarr denoiser.width=384 max_duration={STEPS}ba save_interval=30ba run_name=run"


class Server(seaweed.Server):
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
