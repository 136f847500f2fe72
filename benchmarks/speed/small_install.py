"""The size of the robot's small install, and how soon it sends its first command to an emulated SO-101.

python -m benchmarks.speed.small_install
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

import pfp
from benchmarks.timing import ROOT, publish, spread
from pfp.deploy.export import export
from tests.deploy.robot.so101 import RAISED, arguments_of, record_demonstrations
from tests.deploy.test_server import serving
from tests.lerobot_package.servos import Servos

ROUNDS = 5
WITHOUT_THIS_CHECKOUT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def megabytes_after_installing(venv, extra=""):
    install = [venv / "bin/pip", "install", "--quiet", f"{ROOT}/eval/robot{extra}"]
    subprocess.run(install, env=WITHOUT_THIS_CHECKOUT, check=True)
    return sum(file.stat().st_size for file in venv.rglob("*") if file.is_file()) / 1e6


def until_the_first_command(venv, *keys):
    """Return the seconds, and those of CPU time, for an arm that stands where the demonstrations start."""
    with closing(Servos(RAISED.tolist())) as servos, tempfile.TemporaryDirectory() as folder:
        arm = [f"robot_args.{key}={value}" for key, value in arguments_of(servos, Path(folder)).items()]
        words = [venv / "bin/pfp", "run", "robot=so101", *arm, "seconds=0.2", *keys]
        started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(words, cwd=folder, env=WITHOUT_THIS_CHECKOUT, **pipes) as process:
            os.write(process.stdin.fileno(), b"\ny\n")
            while not servos.goals and process.poll() is None:
                time.sleep(0.005)
            times = time.perf_counter() - started, sum(psutil.Process(process.pid).cpu_times()[:2])
        assert process.returncode == 0
        return times


def main(folder):
    venv = folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    size = megabytes_after_installing(venv)
    demos = record_demonstrations(folder / "demos.zarr")
    model = pfp.load(pfp.train([f"data_path={demos}", f"ckpt_dir={folder}", "max_duration=100ba"]))
    export(model, folder / "policy.onnx", tolerance=1e-4)
    rows = []
    with serving(model) as port:
        for name, *keys in [
            ("An export", f"checkpoint={folder}/policy.onnx"),
            ("An export, with `record=`", f"checkpoint={folder}/policy.onnx", "record=a.zarr"),
            ("A server, with `record=`", f"server=ws://127.0.0.1:{port}", "record=a.zarr"),
        ]:
            seconds, cpu_seconds = zip(*(until_the_first_command(venv, *keys) for _ in range(ROUNDS)), strict=True)
            rows.append([name, spread(seconds, 2), spread(cpu_seconds, 2)])
    publish("small_start", ["From", "Seconds to the first command", "CPU-seconds"], *rows)
    with_cameras = megabytes_after_installing(venv, "[cameras]")
    sizes = ["The venv, with its pip", f"{size:.0f}"], ["With `[cameras]`", f"{with_cameras:.0f}"]
    publish("small_size", ["Install", "MB"], *sizes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
