"""A Controller whose model runs in `pfp serve`."""

import socket
import struct
import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from pfp.control.arrivals import FromThread
from pfp.control.executor import ChunkExecutor, History
from pfp.control.frames import prepare_frame
from pfp.control.hold_action import HoldAction
from pfp.core.errors import ConnectionLost, PfpError, RangeWarning
from pfp.core.randomness import rng_keys_at
from pfp.data.kinds.vector import as_numbers
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.wire import CALL_KEY, decode_message, encode_message

Observation = Mapping[str, ArrayLike]

_MAX_REPLY_BYTES = 2**28  # The first holds the vector of each instruction.
_SLOT = 0  # The executor's only one.
_CALLERS_FRAME = 3  # From a warning: past `call` and `act`.


class RemoteController:
    """Runs a served model on one robot, with all of a `Controller`'s methods. Close it, or use it in a `with`.

    Of the keywords that a Controller has too, None is the server's setting.

    Args:
        address: Such as `ws://127.0.0.1:8000`.
        token: The server's, if it has one.
        background: Fetch the next chunk while the last one runs. None does so if the model can.
        timeout: Seconds after which a silent server counts as lost.
    """

    def __init__(
        self,
        address: str,
        token: str | None = None,
        *,
        seed: int | None = None,
        latency_steps: int | None = None,
        clamp: bool | None = None,
        guard: bool | None = None,
        warn: bool = True,
        ensemble: bool | None = None,
        background: bool | None = False,
        chunking: str | None = None,
        timeout: float = 10.0,
    ) -> None:
        self._server = _Server(address, token, timeout)
        try:
            opened = self._server.call(
                "open",
                seed=seed,
                latency_steps=latency_steps,
                clamp=clamp,
                guard=guard,
                warn=warn,
                ensemble=ensemble,
                background=background,
                chunking=chunking,
            )
        except BaseException:
            self.close()
            raise
        self.facts = self._server.facts
        self.spec = self.facts.spec
        self.background: bool = opened["background"]
        self._executor = None
        if self.background:
            hold_action = HoldAction.of(self.spec.action_parts, self.facts.description.action.meanings)
            source = _ServedChunks(self._server, checks_bounds=opened["guard"])
            self._executor = ChunkExecutor(source, FromThread(), self.facts.n_action_steps, hold_action)
        self.reset()

    def reset(
        self, goal: Any = None, *, seed: int | None = None, instruction: str | None = None, resumes: bool = False
    ) -> None:
        is_one_frame = goal is None or isinstance(goal, Mapping)
        frames = self._server.arrays_of(goal) if is_one_frame else list(map(self._server.arrays_of, goal))
        self._progress = self._server.call("reset", goal=frames, seed=seed, instruction=instruction, resumes=resumes)
        if self._executor:
            self._executor.reset(_SLOT)

    def instruct(self, instruction: str) -> None:
        self._server.call("instruct", instruction=instruction)

    @property
    def wanted_keys(self) -> Collection[str]:
        return self._executor.wanted_keys(_SLOT) if self._executor else tuple(self._progress["wanted_keys"])

    @property
    def late_steps(self) -> int:
        return self._executor.episodes[_SLOT].late_steps if self._executor else 0

    @property
    def chunk(self) -> NDArray | None:
        chunk = self._executor.chunk(_SLOT) if self._executor else self._progress["chunk"]
        return None if chunk is None else chunk.copy()

    def act(self, observation: Observation) -> NDArray:
        """Return the step's action (A,). A refusal and a lost server each raise `PfpError`."""
        if self._executor:
            return self._executor.act({_SLOT: observation})[_SLOT]
        if self.wanted_keys:
            prepare_frame(self.spec, observation, rng_keys_at(0, [0]))  # Its refusals can name every key there is.
        read_keys = self.wanted_keys or [vector.key for vector in self.spec.vectors]
        self._progress = self._server.call("step", observation=self._server.arrays_of(observation, read_keys))
        return self._progress["action"].copy()

    def predict(
        self,
        observations: Observation | Sequence[Observation],
        committed: ArrayLike | None = None,
        delay: int = 0,
        step: int | None = None,
    ) -> NDArray:
        if self._executor:
            raise PfpError("With background=True the Controller executes the chunks. Call act, and read `chunk`.")
        given = [observations] if isinstance(observations, Mapping) else observations
        return self._server.predict(list(map(self._server.arrays_of, given)), committed, delay, step)

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class _Server:
    """A connection, over which the methods of its Controller are called one at a time."""

    def __init__(self, address: str, token: str | None, timeout: float) -> None:
        self._timeout = timeout
        self._turn = threading.Lock()
        try:
            self._connection = connect(
                address,
                additional_headers={"Authorization": f"Api-Key {token}"} if token else None,
                proxy=None,
                compression=None,
                max_size=_MAX_REPLY_BYTES,
                open_timeout=timeout,
                close_timeout=0.1,
            )
        except (OSError, ValueError, WebSocketException) as error:
            raise PfpError(f"Cannot connect to the server at {address}: {error}") from error
        # A server that has stopped reading would block a send for ever.
        timeval = struct.pack("ll", *divmod(round(timeout * 1e6), 10**6))
        self._connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        greeting = self._exchange(None)
        if "bundle_hash" not in greeting:
            self.close()
            raise PfpError("That server is not `pfp serve` of this release or a later one.")
        self.facts = PolicyFacts.from_json(greeting)

    def call(self, method: str, **arguments: Any) -> dict[str, Any]:
        reply = self._exchange({CALL_KEY: method, **arguments})
        for note in reply.get("warnings", ()):
            warnings.warn(note, RangeWarning, stacklevel=_CALLERS_FRAME)
        return reply

    def predict(self, frames: Sequence[Any], committed: ArrayLike | None, delay: int, step: int | None) -> NDArray:
        actions = None if committed is None else as_numbers("committed", committed)
        return self.call("predict", observations=frames, committed=actions, delay=delay, step=step)["chunk"].copy()

    def arrays_of(self, frame: Any, keys: Collection[str] | None = None) -> Any:
        """Copy the columns that the model reads, as arrays. What is no frame is left for the server to refuse."""
        if not isinstance(frame, Mapping):
            return frame
        keys = self.facts.spec.raw_keys if keys is None else keys
        return {key: as_numbers(key, frame[key]).copy() for key in keys if key in frame}

    def _exchange(self, message: dict[str, Any] | None) -> dict[str, Any]:
        encoded = None if message is None else encode_message(message)
        with self._turn:
            try:
                if encoded is not None:
                    self._connection.send(encoded)
                answer = self._connection.recv(self._timeout)
            except (OSError, WebSocketException) as error:
                self.close()  # Or a late answer would be taken for the next message's.
                raise ConnectionLost(f"The server is lost ({type(error).__name__}: {error}).") from error
        if isinstance(answer, str):
            raise PfpError(answer)
        return decode_message(answer)

    def close(self) -> None:
        self._connection.close()


class _ServedChunks:
    """A server as a `ChunkSource`. It sees only the frames that the policy reads, so the others are checked here."""

    def __init__(self, server: _Server, checks_bounds: bool) -> None:
        self._server = server
        self._far = server.facts.far if checks_bounds else {}
        self.spec = server.facts.spec

    def prepare(self, slot: int, step: int, frame: Any) -> Any:
        prepared = prepare_frame(self.spec, frame, rng_keys_at(0, [0]))
        arrays = self._server.arrays_of(frame)
        if any(far.excludes(prepared[key].ravel()).any() for key, far in self._far.items()):
            self._server.call("check", observation=arrays)  # The guard words the refusal.
        return arrays

    def chunks_for(self, histories: Sequence[History]) -> NDArray:
        (history,) = histories
        commitment = history.commitment
        committed = commitment.actions if commitment else None
        return self._server.predict(history.frames, committed, commitment.delay if commitment else 0, history.step)[
            None
        ]
