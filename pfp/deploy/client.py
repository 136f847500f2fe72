"""A Controller whose policy runs in `pfp serve`."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from pfp.control.background import BackgroundChunks
from pfp.control.frames import prepare_frame
from pfp.control.timeline import Commitment
from pfp.core.errors import PfpError, RangeWarning
from pfp.core.randomness import rng_keys_at
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.wire import decode_message, encode_message

_MAX_REPLY_BYTES = 2**28  # The first holds the vector of each instruction.


class RemoteController:
    """Runs a served model on one robot, with a `Controller`'s `reset` and `act`. Close it, or use it in a `with`.

    Args:
        address: Such as `ws://127.0.0.1:8000`.
        token: The server's, if it has one.
        background: Fetch the next chunk while the last one runs. The server then checks only the frames that it reads.
            None does so if the model can.
        timeout: Seconds after which a silent server counts as lost.
    """

    def __init__(
        self, address: str, token: str | None = None, *, background: bool | None = False, timeout: float = 10.0
    ) -> None:
        self._timeout = timeout
        headers = {"Authorization": f"Api-Key {token}"} if token else None
        try:
            self._connection = connect(
                address,
                additional_headers=headers,
                proxy=None,
                compression=None,
                max_size=_MAX_REPLY_BYTES,
                open_timeout=timeout,
                close_timeout=0.1,
            )
        except (OSError, WebSocketException) as error:
            raise PfpError(f"Cannot connect to the server at {address}: {error}") from error
        try:
            self._begin(self._exchange(None), background)
        except BaseException:
            self.close()
            raise

    def _begin(self, greeting: Mapping[str, Any], background: bool | None) -> None:
        if "max_change" not in greeting:
            raise PfpError("That server is not `pfp serve` of this release or a later one.")
        if background is None:
            background = not greeting["why_no_background"]
        if greeting["reply"] == "chunk" and not background:
            raise PfpError("The server answers with whole chunks. Pass background=True, or serve with reply=step.")
        if background and greeting["why_no_background"]:
            raise PfpError(greeting["why_no_background"])
        self.facts = PolicyFacts.from_json(greeting)
        spec = self.facts.spec
        self._background = None
        if background:
            action_names = self.facts.names.get(spec.action_key)
            self._background = BackgroundChunks(spec, self.facts.n_action_steps, action_names, self._fetch_chunk)

    @property
    def late_steps(self) -> int:
        """As for a `Controller`."""
        return self._background.late_steps if self._background else 0

    def reset(self, goal: Any = None, *, seed: int | None = None, instruction: str | None = None) -> None:
        if self._background:
            self._background.reset()
        self._exchange({"reset": True, "seed": seed, "goal": goal, "instruction": instruction})

    def act(self, observation: Mapping[str, ArrayLike]) -> NDArray:
        """Return the step's action (A,). A refusal and a lost server each raise `PfpError`."""
        spec = self.facts.spec
        prepare_frame(spec, observation, rng_keys_at(0, [0]))  # For its refusals, which need no server.
        frame = {key: np.array(observation[key]) for key in spec.raw_keys}
        if self._background:
            return self._background.act(frame)
        return self._exchange(frame)["actions"][0].copy()

    def _fetch_chunk(self, frames: list[Any], step: int, commitment: Commitment | None) -> NDArray:
        *history, newest = frames
        next_chunk = {} if commitment is None else {"committed": commitment.actions, "delay": commitment.delay}
        return self._exchange({**newest, "history": history, "next_chunk": next_chunk})["actions"]

    def _exchange(self, message: dict[str, Any] | None) -> dict[str, Any]:
        try:
            if message is not None:
                self._connection.send(encode_message(message))
            answer = self._connection.recv(self._timeout)
        except (OSError, WebSocketException) as error:
            self.close()  # Or a late answer would be taken for the next message's.
            raise PfpError(f"The server is lost ({type(error).__name__}: {error}).") from error
        if isinstance(answer, str):
            raise PfpError(answer)
        reply = decode_message(answer)
        for note in reply.get("warnings", ()):
            warnings.warn(note, RangeWarning, stacklevel=3)
        return reply

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
