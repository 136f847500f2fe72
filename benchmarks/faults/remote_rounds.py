"""Two machines share one run through a real S3 server, in seeded rounds of kills, outages and expiring credentials.

    python -m benchmarks.faults.remote_rounds WEED [--rounds 100] [--first 0] [--workers 2]

WEED is the path of SeaweedFS's program. In a round the machines begin, continue and extend the run, in turn or at once,
with the bucket or without it. Some lose their disk. After each command, both folders and the bucket are checked.

Each command is `pfp.train` in a fork of this process, so it pays for no imports. pfp's waits are shortened, and it
draws no curves. Every process nudges the weights differently, as a GPU's rounding would, so a model tells its origin.
"""

import pfp.models.composer_import  # isort: skip  # It must come before Composer.

import argparse
import gc
import io
import json
import logging
import multiprocessing
import os
import random
import re
import shutil
import signal
import tempfile
import time
import traceback
import uuid
from collections import Counter
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from composer.core import Callback

import pfp
from benchmarks.faults import faulty_link, seaweed
from pfp.core.errors import Interrupted
from pfp.data.writing.writer import write_zarr
from pfp.nets.frozen_weights import weights_digest
from pfp.runs.checkpoint import load_plain_data
from pfp.runs.remote import connection, lease, mirror
from pfp.training.algorithms.ema import WarmupEMA
from pfp.training.loggers.metrics_log import MetricsLog

RUN = "task=real backbone=state denoiser.width=8 dataloader.batch_size=4 device=cpu run_name=run save_interval=2ba"
RUN += " validation.interval=1dur validation.max_windows=4"
TRAIL = "Trail (callbacks.Trail)"  # Its key in a checkpoint.
COMMANDS_A_ROUND = 5
LONGEST_COMMAND = 60  # s
ENDINGS = {
    "trained on apart|two different runs": "refused: the copies differ",
    "is being written by|Another machine has taken over|refuses to renew": "gave way to the other machine",
    "Cannot reach|answered|no longer takes the credentials": "gave up in an outage",
    "cannot be made shorter": "refused: the run is longer now",
}


class Trail(Callback):
    """Notes which process took each step, and writes that to `ledger` for the weights of each checkpoint."""

    def __init__(self, ledger, name, kill_at=None):
        self._ledger = ledger
        self._name = name
        self._kill_at = kill_at
        self._trail = []
        self._state = None

    def batch_start(self, state, logger):
        self._state = state
        time.sleep(0.04)  # So that uploads run beside the steps.
        if self._kill_at is not None:
            self._kill_at -= 1
            if self._kill_at < 0:
                (self._ledger.parent / self._name[0] / "began").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        self._trail.append(self._name)
        with torch.no_grad():
            next(state.model.parameters()).add_(random.Random(self._name).uniform(1e-4, 1e-3))

    def state_dict(self):
        if self._state is not None:
            ema = next(algorithm for algorithm in self._state.algorithms if isinstance(algorithm, WarmupEMA))
            digest = weights_digest({**self._state.model.state_dict(), **ema.state_dict()["parameters"]})
            with self._ledger.open("a") as ledger:
                ledger.write(json.dumps([digest, self._trail]) + "\n")
        return {"trail": self._trail}

    def load_state_dict(self, state):
        self._trail = list(state["trail"])


def on_one_path(first, second):
    return all(one == other for one, other in zip(first, second, strict=False))


class Round:
    def __init__(self, seed, client, data):
        self.counts = Counter()
        self._random = random.Random(seed)
        self._client = client
        self._data = data
        self._folder = Path(f"round-{seed}").absolute()
        self._prefix = f"{seed}-{uuid.uuid4().hex[:6]}"
        self._remote_dir = f"s3://lab/{self._prefix}"
        self._finished = {"a": set(), "b": set(), "bucket": set()}  # The trails of the models that each has held.
        self._steps = 4
        self._commands = 0
        for machine in "ab":
            (self._folder / machine).mkdir(parents=True)
        (self._folder / "ledger").touch()

    def play(self):
        for number in range(COMMANDS_A_ROUND):
            machine, other = self._random.sample("ab", 2)
            self._steps += self._random.choice([0, 0, 2, 4]) if number else 0
            draw = self._random.random()
            if draw < 0.1:
                shutil.rmtree(self._folder / machine / "ckpt", ignore_errors=True)
                self._finished[machine].clear()
                self.counts["lost disks"] += 1
            if draw > 0.75 and (self._folder / machine / "ckpt/run/latest-rank0.pt").exists():
                self.counts["local continuations"] += 1
                self._steps += 2
                self._end(self._start(machine, "remote_dir=null", kill_at=self._random.choice([None, None, 1, 3])))
            elif 0.55 < draw < 0.75:
                self.counts["overlaps"] += 1
                first = self._start(machine, fault=self._fault(("silence", "refusal")))
                time.sleep(self._random.uniform(0, 1.5))
                self._end(first, self._start(other))
            else:
                kill_at = self._random.choice([None, None, None, 1, 3])
                self._end(self._start(machine, fault=self._fault(faulty_link.KINDS), kill_at=kill_at))

        for machine in self._random.sample("ab", 2):  # With a sound link, each must finish, if need be as advised.
            ((ending, message),) = self._end(self._start(machine))
            if ending == "refused: the copies differ":
                advice = re.findall(r"(?:ckpt|remote)_dir=\S+", message)
                ((ending, message),) = self._end(self._start(machine, self._random.choice(advice)))
                self.counts["followed the advice"] += 1
            assert ending == "finished", message
        self.counts["finished models"] += len(set().union(*self._finished.values()))
        shutil.rmtree(self._folder)

    def _fault(self, kinds):
        seconds = self._random.choice([0.5, 2.5, 1000])
        return faulty_link.Fault(self._random.choice(kinds), self._random.randint(1, 24), seconds)

    def _start(self, machine, *overrides, fault=None, kill_at=None):
        self._commands += 1
        trail = Trail(self._folder / "ledger", f"{machine}{self._commands}", kill_at)
        usual = [f"data_path={self._data}", f"max_duration={self._steps}ba", f"remote_dir={self._remote_dir}"]
        arguments = (self._folder / machine, [*RUN.split(), *usual, *overrides], trail, fault)
        for name in ("began", "ending"):
            (self._folder / machine / name).unlink(missing_ok=True)
        process = multiprocessing.get_context("fork").Process(target=run_command, args=arguments)
        process.start()
        return process, machine, overrides, fault, time.monotonic()

    def _end(self, *commands):
        """Wait for the commands, and check what they leave. Return how each ended, and its message."""
        endings = []
        for process, machine, _, fault, started in commands:
            process.join(LONGEST_COMMAND)
            is_stuck = process.is_alive()
            process.kill()
            assert not is_stuck, f"{machine} did not end"
            file = self._folder / machine / "ending"
            assert file.exists() or process.exitcode in (-signal.SIGKILL, -signal.SIGTERM), process.exitcode
            ending, message = json.loads(file.read_text()) if file.exists() else ("killed", "")
            assert ending != "unexpected", message
            endings.append((ending, message))
            self.counts.update(["commands", f"ending: {ending}"])
            if (self._folder / machine / "began").exists():
                self.counts[f"fault: {'kill' if process.exitcode == -signal.SIGKILL else fault.kind}"] += 1
            self.counts["longest command, s"] = max(self.counts["longest command, s"], time.monotonic() - started)

        copies = {place: self._checked(place) for place in self._finished}
        if len(commands) == 1 and not commands[0][2]:
            here = copies[commands[0][1]]
            if endings[0][0] == "finished":
                assert here["final"] == copies["bucket"]["final"], "the bucket has another final model"
                assert all(on_one_path(trail, here["final"]) for trail in copies["bucket"].values()), "left a stray"
            if endings[0][0] == "refused: the copies differ":
                trails = [*here.values(), *copies["bucket"].values()]
                assert not all(on_one_path(trail, max(trails, key=len)) for trail in trails), "a needless refusal"
        return endings

    def _checked(self, place):
        """Return the trail of each checkpoint and finished model in a place, if none is lost or mixed."""
        ledger = dict(map(json.loads, (self._folder / "ledger").read_text().splitlines()))
        files = self._files(place)
        checkpoints = {}
        models = {}
        for name, contents in files.items():
            folder = name.removesuffix("/model.safetensors")
            if name.endswith(".pt"):
                checkpoints[name] = tuple(load_plain_data(io.BytesIO(contents))["state"]["callbacks"][TRAIL]["trail"])
            elif f"{folder}/model.json" in files:
                models[folder] = tuple(ledger[weights_digest(safetensors.torch.load(contents))])

        assert self._finished[place] <= set(models.values()), f"{place} has lost a finished model"
        self._finished[place].update(models.values())
        for folder, model in models.items():
            assert all(on_one_path(model, trail) for trail in checkpoints.values()), f"{place}'s {folder} is mixed"
        if "final" in models:
            assert models["final"] == max(checkpoints.values(), key=len), f"{place} has an old model as its final one"
        return {**checkpoints, **models}

    def _files(self, place):
        wanted = re.compile(r"ep.*\.pt|(final|bundles/step-\d+)/model\.\w+")
        if place != "bucket":
            run = self._folder / place / "ckpt/run"
            names = filter(wanted.fullmatch, (path.relative_to(run).as_posix() for path in run.rglob("*")))
            return {name: (run / name).read_bytes() for name in names}
        prefix = f"{self._prefix}/run/"
        listing = self._client.list_objects_v2(Bucket="lab", Prefix=prefix).get("Contents", ())
        names = filter(wanted.fullmatch, (entry["Key"].removeprefix(prefix) for entry in listing))
        return {name: self._client.get_object(Bucket="lab", Key=prefix + name)["Body"].read() for name in names}


def run_command(folder, overrides, trail, fault):
    """It runs in a process of its own."""
    os.chdir(folder)
    tempfile.tempdir = str(folder)  # Or one machine would see that the other's process has died.
    log = os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    print("$", *overrides[-3:], fault, flush=True)
    faulty_link.connect(fault, folder)
    try:
        pfp.train(overrides, callbacks=[trail])
        ending = "finished", ""
    except Interrupted as stop:
        ending = "stopped", str(stop)
    except Exception as error:
        known = [name for pattern, name in ENDINGS.items() if re.search(pattern, str(error))]
        is_expected = known and isinstance(error, pfp.PfpError)
        ending = (known[0], str(error)) if is_expected else ("unexpected", traceback.format_exc())
    print(*ending, flush=True)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    Path("ending.partial").write_text(json.dumps(ending))
    Path("ending.partial").replace("ending")
    os._exit(0)


def shorten_waits():
    lease.LEASE_SECONDS = 1.5
    mirror.POLL_SECONDS = 0.03
    mirror.PATIENCE_AT_START = mirror.PATIENCE_AT_END = 3.0
    mirror.PATIENCE_WHEN_STOPPED = 1.0
    connection.SILENCE_SECONDS = 2.0
    connection.SILENCE_WHEN_OVERDUE = 1.0
    MetricsLog._draw = lambda *_: None


def play_rounds(seeds, client, data, results):
    client.close()  # Its sockets are the parent's.
    for seed in seeds:
        played = Round(seed, client, data)
        try:
            played.play()
        except Exception:
            print(f"Round {seed} failed: {traceback.format_exc()}", flush=True)
            played.counts["failed rounds"] += 1
        results.put(played.counts)


def main(options):
    generator = np.random.default_rng(0)
    walks = [generator.normal(0, 0.01, (30, 3)).cumsum(axis=0) for _ in range(6)]
    data = Path("demos.zarr").absolute()
    write_zarr(data, [{"state": walk[:-1], "action": walk[1:]} for walk in walks], {})
    torch.set_num_threads(1)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pfp").setLevel(logging.INFO)
    server = seaweed.Server(options.weed, Path("server").absolute())
    server.start()
    try:
        pfp.train([*RUN.split(), f"data_path={data}", "max_duration=2ba", "remote_dir=s3://lab/warm-up"])
        shorten_waits()  # Only now, since the server's first conditional write takes many seconds.
        gc.freeze()
        seeds = range(options.first, options.first + options.rounds)
        forks = multiprocessing.get_context("fork")
        results = forks.SimpleQueue()
        for worker in range(options.workers):
            forks.Process(
                target=play_rounds, args=(seeds[worker :: options.workers], server.client, data, results)
            ).start()
        rounds = []
        for _ in seeds:
            rounds.append(results.get())
            print(f"{len(rounds)} of {len(seeds)} rounds", flush=True)
    finally:
        server.stop()
    total = sum(rounds, Counter())
    total["longest command, s"] = round(max(counts["longest command, s"] for counts in rounds), 1)
    print(*(f"{name}: {total[name]}" for name in sorted({*total, "failed rounds"})), sep="\n")
    return total["failed rounds"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("weed", type=os.path.abspath)
    for flag, default in {"--rounds": 100, "--first": 0, "--workers": 2}.items():
        parser.add_argument(flag, type=int, default=default)
    arguments = parser.parse_args()
    scratch = tempfile.mkdtemp(prefix="pfp-rounds-")
    os.chdir(scratch)
    os.environ["PFP_CACHE"] = str(Path("cache").absolute())
    if main(arguments):
        raise SystemExit(f"The failed rounds' folders and logs are in {scratch}.")
    shutil.rmtree(scratch)
