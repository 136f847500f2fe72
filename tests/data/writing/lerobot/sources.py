"""Datasets to convert. Each frame shows its step's number in the whole dataset, and so does `action`."""

import numpy as np

import pfp
from pfp.data.writing.writer import ZarrWriter
from tests.commands import command
from tests.recordings import image_grid

LENGTHS = (5, 1, 7, 6)
JOINTS = ["pan.pos", "lift.pos"]
ATTRIBUTES = (
    {"instruction": "Lift the cube.", "success": True, "seed": 3, "length": "long"},
    {"instruction": "Öffne ${it}, now", "success": False, "stopped_by": "a jam", "seed": 4},
    {"instruction": "Lift the cube.", "success": True, "goal": [1, 2], "seed": "five"},
    {"success": False},
)


def steps_of(episode):
    return np.arange(LENGTHS[episode]) + sum(LENGTHS[:episode])


def usual_columns(steps):
    clouds = np.random.default_rng(steps[0]).normal(size=(len(steps), 20, 3)).astype(np.float32)
    clouds[:, -1] = np.nan
    return {
        "state": np.stack([steps / 7, -steps], axis=1).astype(np.float32),
        "action": np.stack([steps, steps / 3], axis=1),
        "img": np.stack([image_grid(step) for step in steps]),
        "depth": np.broadcast_to(steps[:, None, None] * 1000, (len(steps), 8, 9)).astype(np.uint16),
        "point_cloud": clouds,
        "intervention": (steps % 3 == 0).astype(np.int64),
        "grip": steps[:, None].astype(np.float32),
        "note": np.array([f"step {step}" for step in steps], object),
    }


def write_source(path, columns_of=usual_columns, attributes=ATTRIBUTES, **metadata):
    writer = ZarrWriter.create(path, {"control_hz": 10, "names": {"state": JOINTS, "action": JOINTS}, **metadata})
    for episode in range(len(LENGTHS)):
        writer.add_episode(columns_of(steps_of(episode)))
    writer.describe_episodes(attributes)
    return path


def convert(capsys, source, out, *keys):
    """Return the copy, and what the command printed."""
    outcome = command(capsys, "convert", f"data_path={source}", f"out={out}", "format=lerobot", *keys)
    assert outcome.code == 0, outcome.err
    return pfp.open_episodes(out), outcome.out + outcome.err


def use_tiny_files(monkeypatch):
    """Two episodes or so fill a table, and two tables a chunk."""
    monkeypatch.setattr("pfp.data.writing.lerobot.files.TABLE_MEGABYTES", 3000 / 2**20)
    monkeypatch.setattr("pfp.data.writing.lerobot.files.FILES_PER_CHUNK", 2)
