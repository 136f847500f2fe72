"""Recordings whose frames show their own number, and reading back what `pfp inspect` wrote of them."""

import base64
import json

import numpy as np

import pfp

STEPS = 40
BITS = 8
COLOR = (200, 40, 90)
MARKUP = "<img src=x onerror=document.title=1></script><b>&amp;"
JOINTS = ["shoulder", MARKUP, "__proto__"]


def numbered_frame(number, height, width):
    """The upper half has a bar for each bit, and the lower half is `COLOR`."""
    frame = np.full((height, width, 3), COLOR, np.uint8)
    frame[: height // 2] = 255 * ((number >> (np.arange(width) * BITS // width)) & 1)[:, None]
    return frame


def number_in(frame):
    height, width = frame.shape[:2]
    bars = frame[height // 4, (2 * np.arange(BITS) + 1) * width // (2 * BITS), 1] > 127
    return int(bars @ (1 << np.arange(BITS)))


def joint_path(episode, steps=STEPS):
    """(steps + 1, 3): a smooth move that never rests, and differs in each episode."""
    return (np.sin(np.arange(steps + 1)[:, None] / 7 + [0, 2, 4] + 0.3 * episode) + 0.01 * episode).astype(np.float32)


def record(path, count=5, cameras=None, failed=(), joints=JOINTS, first=0):
    """Frame `STEPS * episode + step` of each camera shows that number. An action is the next state."""
    with pfp.Recorder(path, control_hz=20, names={"state": joints, "action": joints}, wait=True) as recorder:
        for episode in range(count):
            states = joint_path(first + episode)[:, [JOINTS.index(joint) for joint in joints]]
            for step in range(STEPS):
                frames = {key: numbered_frame(STEPS * episode + step, *size) for key, size in (cameras or {}).items()}
                recorder.add({"state": states[step], **frames}, states[step + 1])
            recorder.end_episode(success=episode not in failed, instruction=f"lift {MARKUP}")
    return path


def script(out, name):
    text = (out / "page" / f"{name}.js").read_text()
    return json.loads(f"[{text.removeprefix('receive(').removesuffix(');' + chr(10))}]")[1]


def unpacked(array):
    return np.frombuffer(base64.b64decode(array["bytes"]), array["dtype"])
