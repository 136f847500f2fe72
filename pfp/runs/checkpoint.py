"""Reading the Composer checkpoints of pfp runs without running anything that is in them."""

import datetime
import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from pfp.core.description import Description
from pfp.core.errors import PfpError
from pfp.runs.description import checked_description
from pfp.runs.migrations import upgraded

# Composer files each object's state under its class's name, so these names are part of the format.
RECORD_KEY = "RunRecorder"
EMA_KEY = "WarmupEMA"

# What a checkpoint may hold beside Python's and torch's plain data. NumPy's arrays of objects are not among them.
_NUMPY_TYPES = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}
_NUMPY_BUILDERS = [np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0]]
_PLAIN_TYPES: list[Any] = [datetime.timedelta, TorchVersion, *_NUMPY_BUILDERS, *_NUMPY_TYPES]


@dataclass
class Checkpoint:
    """`weights` are the averaged ones where the run has EMA. `run` is the run's `run.json` at the time."""

    step: int
    description: Description
    run: dict[str, Any]
    weights: dict[str, Tensor]


def load_plain_data(path: Path | BinaryIO) -> Any:
    with torch.serialization.safe_globals(_PLAIN_TYPES):
        return torch.load(path, map_location="cpu", weights_only=True)


def read_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint, or refuse it. One that is accepted holds plain data only, so Composer may then load it too."""
    try:
        with zipfile.ZipFile(path) as archive:
            damaged_entry = archive.testzip()
        if damaged_entry is not None:
            raise zipfile.BadZipFile(f"bad checksum in {damaged_entry}")
        stored = load_plain_data(path)
    except pickle.UnpicklingError as error:
        raise PfpError(f"{path} holds pickled objects that a pfp checkpoint does not, so it was not loaded.") from error
    except Exception as error:  # zipfile and torch raise many kinds for a damaged file.
        raise PfpError(f"{path} is cut off or damaged ({error}).") from error
    try:
        state = stored["state"]
        record = upgraded("checkpoint", state["callbacks"][RECORD_KEY], path)
        algorithms = dict(state["algorithms"])
        averaged = algorithms[EMA_KEY]["parameters"] if EMA_KEY in algorithms else {}
        return Checkpoint(
            step=int(state["timestamp"]["Timestamp"]["batch"]),
            description=checked_description(json.loads(record["description"]), path),
            run=upgraded("run", json.loads(record["run"]), path),
            weights={**state["model"], **averaged},
        )
    except (KeyError, TypeError, IndexError) as error:
        raise PfpError(f"{path} is not a checkpoint of a pfp run ({type(error).__name__}: {error}).") from error
