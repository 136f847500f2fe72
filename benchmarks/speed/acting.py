"""Times one chunk of a policy on one core: in PyTorch, in onnxruntime, and through the server.

python -m benchmarks.speed.acting RUN POLICY.onnx
"""

import subprocess
import sys
import time

import numpy as np
import torch
from openpi_client.websocket_client_policy import WebsocketClientPolicy

import pfp
from pfp.core.registry import build

CHUNKS = 1000
WARMUP_CHUNKS = 50


def report(name, predict):
    times = []
    for _ in range(WARMUP_CHUNKS + CHUNKS):
        started = time.perf_counter()
        predict()
        times.append(1000 * (time.perf_counter() - started))
    median, slowest = np.percentile(times[WARMUP_CHUNKS:], [50, 99])
    print(f"{name}: median {median:.2f} ms, 99th percentile {slowest:.2f} ms")


def main(run, exported):
    torch.set_num_threads(1)
    model = pfp.load(run)
    task = build("task", model.description["task"])
    env = task.env_factory(model.spec.raw_keys)()
    observed, _ = env.reset(seed=0)
    frames = [{key: observed[key] for key in model.spec.raw_keys}] * len(model.spec.obs_offsets)
    robot = pfp.Controller(model)
    onnx_robot = pfp.ExportedController(exported, threads=1)
    report("PyTorch", lambda: robot.predict(frames))
    report("onnxruntime", lambda: onnx_robot.predict(frames))

    command = [sys.executable, "-m", "pfp", "serve", f"checkpoint={run}", "port=0", "reply=chunk", "device=cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().partition("ws://127.0.0.1:")[2].partition(".")[0])
            client = WebsocketClientPolicy("127.0.0.1", port)
            report("Server", lambda: client.infer({**frames[-1], "history": frames[:-1]}))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
