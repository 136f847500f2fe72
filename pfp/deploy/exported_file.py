"""Reading the file of `pfp export`, and running its graphs in onnxruntime. It needs no torch."""

import base64
import hashlib
import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.summary import ModelSummary
from pfp.core.errors import PfpError, require_format
from pfp.core.vocabulary import Vocabulary
from pfp.data.formats.libraries import load_library

onnxruntime = load_library("onnxruntime", "Running an export")

FORMAT_VERSION = 2
# The entries of the file's metadata, each JSON. The second may hold `Infinity`, which only Python reads.
PUBLIC_ENTRY = "pfp"
CONTROLLER_ENTRY = "pfp_controller"
CHECKSUM_ENTRY = "pfp_sha256"  # It ends the file, and is that of all bytes before its own value.
GUARD_THRESHOLD = "stop/threshold"  # The constant above which a flag of 0 or 1 makes the graph refuse its input.
ON_THE_CPU = ("CPUExecutionProvider",)

_FATAL_ONLY = 4  # Of onnxruntime's log. Its errors are raised too.
_CHECKSUM_LENGTH = 64
BLANK_CHECKSUM = "0" * _CHECKSUM_LENGTH


def with_checksum(content: bytes) -> bytes:
    """Replace the checksum at the end of a file's content by the right one."""
    covered = content[:-_CHECKSUM_LENGTH]
    return covered + hashlib.sha256(covered).hexdigest().encode()


class Graph:
    """An ONNX graph with one output, from a path or from bytes."""

    def __init__(self, source: str | bytes, threads: int = 1, providers: Sequence[str] = ON_THE_CPU) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The control loop needs the cores.
        # The graph's own checks are for programs without a `Guard`, which knows the episode and can be switched off.
        self._no_threshold = onnxruntime.OrtValue.ortvalue_from_numpy(np.array([np.inf], np.float32))
        options.add_initializer(GUARD_THRESHOLD, self._no_threshold)
        self._session = onnxruntime.InferenceSession(source, options, list(providers), enable_fallback=False)
        self.input_shapes = {port.name: port.shape for port in self._session.get_inputs()}
        self.metadata: Mapping[str, str] = self._session.get_modelmeta().custom_metadata_map
        self.providers: list[str] = self._session.get_providers()

    def __call__(self, **inputs: NDArray) -> NDArray:
        """Inputs that the graph does not read may be passed too."""
        try:
            return self._session.run(None, {name: inputs[name] for name in self.input_shapes})[0]
        except Exception as error:  # onnxruntime's errors share no base class.
            raise PfpError(f"onnxruntime could not run the export: {error!s:.300}") from error


class ExportedPolicy:
    """An opened export.

    Attributes:
        graph: From raw frames and noise to raw, clamped chunks.
        side_graphs: By name, those of pfp/deploy/side_graphs.py.
        instructions: The sentences that it takes: those of training, and any that `pfp export` was given.
        ensemble_weights: By their count less one, the weights of an ensemble's chunks, newest first.
    """

    def __init__(self, path: Path, threads: int, providers: Sequence[str]) -> None:
        if not path.is_file():
            raise PfpError(f"There is no file {path.absolute()}. `pfp export` writes one.")
        available = onnxruntime.get_available_providers()
        if lacking := [provider for provider in providers if provider not in available]:
            raise PfpError(
                f"This onnxruntime has no {lacking[0]}, but {', '.join(available)}. For CUDA, install onnxruntime-gpu "
                "in its place."
            )
        try:
            self.graph = Graph(str(path), threads, providers)
        except Exception as error:
            raise PfpError(f"onnxruntime cannot open {path}. Was it copied whole? ({error!s:.300})") from error
        if unused := [provider for provider in providers if provider not in self.graph.providers]:
            raise PfpError(f"onnxruntime could not start its {unused[0]}, and has only {self.graph.providers}.")
        if PUBLIC_ENTRY not in self.graph.metadata:
            raise PfpError(f"{path} lacks the metadata of `pfp export`. Another program wrote it, or dropped that.")
        try:
            self._read_metadata(path)
        except PfpError:
            raise
        except Exception as error:
            raise PfpError(f"The metadata of {path} is malformed ({error!r:.200}). Export it again.") from error
        if CHECKSUM_ENTRY in self.graph.metadata and (content := path.read_bytes()) != with_checksum(content):
            raise PfpError(
                f"{path} is damaged: it does not match its checksum. Copy it again. If you changed it on purpose, "
                f"remove its metadata entry {CHECKSUM_ENTRY}."
            )

    def _read_metadata(self, path: Path) -> None:
        public = json.loads(self.graph.metadata[PUBLIC_ENTRY])
        if public["format_version"] == 1:
            again = shlex.quote(f"out={path.stem}_2.onnx")
            raise PfpError(
                f"{path} is from an earlier release, and lacks what the guard and the driver must know of the "
                f"demonstrations. Where its run is, type: pfp export run_name=NAME {again}"
            )
        require_format(public["format_version"], FORMAT_VERSION, path)
        stored: dict[str, Any] = json.loads(self.graph.metadata[CONTROLLER_ENTRY])
        self.bundle_hash: str = public["bundle_hash"]
        self.max_delay: int = public["max_delay"]
        self.instructions = public["instructions"] and Vocabulary.from_json(public["instructions"])
        self.summary = ModelSummary.from_json(stored["summary"])
        self.ensemble_weights = [np.array(weights, np.float32) for weights in stored["ensemble_weights"]]
        self.side_graphs = {name: Graph(base64.b64decode(text)) for name, text in stored["side_graphs"].items()}
