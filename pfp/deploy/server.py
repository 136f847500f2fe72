"""A websocket server that speaks the protocol of openpi's client, with a Controller for each connection."""

import hmac
import logging
import socket
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from pfp.control.controller import Controller
from pfp.control.frames import prepare_frame
from pfp.deploy.settings import ServerSettings
from pfp.deploy.wire import pack, unpack
from pfp.errors import PfpError, RangeWarning, require_count
from pfp.randomness import position_keys

log = logging.getLogger(__name__)


class _Session:
    def __init__(self, model: Any, settings: ServerSettings) -> None:
        self._new_robot = partial(
            Controller, model, settings.seed, latency_steps=settings.latency_steps, clamp=settings.clamp
        )
        self._robot, self._spec = self._new_robot(), model.spec
        self._gives_chunks, self._frames = settings.reply == "chunk", len(model.spec.obs_offsets)
        self._is_start = True

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        started, (reset, seed, goal) = (
            time.perf_counter(),
            (message.pop(key, None) for key in ("reset", "seed", "goal")),
        )
        if not isinstance(reset, bool | None):
            raise PfpError(f"reset must be true or false, but is {reset!r:.50}.")
        is_new = reset or seed is not None or goal is not None
        if is_new and not (reset or self._is_start):
            raise PfpError("A seed or a goal begins an episode, so send reset: true with it.")
        if message or not reset:  # On every step, though the policy may not read it, and before anything changes.
            prepare_frame(self._spec, message, position_keys(0, [0]))
        if is_new:
            require_count("seed", 0 if seed is None else seed, minimum=0)
            robot = self._new_robot()
            robot.reset(goal, seed=seed)
            self._robot, self._is_start = robot, True
        if reset and not message:
            return {}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RangeWarning)
            actions = self._chunk(message) if self._gives_chunks else self._robot.act(message)[None]
        self._is_start = False
        notes = [str(warning.message) for warning in caught if warning.category is RangeWarning]
        for note in notes:
            log.warning("%s", note)
        timing = {"infer_ms": 1000 * (time.perf_counter() - started)}
        return {"actions": actions, "server_timing": timing, **({"warnings": notes} if notes else {})}

    def _chunk(self, message: dict[str, Any]) -> Any:
        earlier = message.pop("history", [])
        if not isinstance(earlier, list) or not (self._is_start or len(earlier) == self._frames - 1):
            raise PfpError(
                f"After the first, each message needs `history`: a list of the {self._frames - 1} observations before. "
                "Or serve with reply=step, and send every step."
            )
        return self._robot.predict([*earlier, message])


def listen(model: Any, settings: ServerSettings) -> Server:
    """It is bound, and answers once `serve_forever` is called."""
    _Session(model, settings)  # Refuses wrong settings now, and not at the first connection.
    turn = threading.Lock()  # Predictions would only take each other's cores, and catching warnings is global.
    metadata = {
        "spec": model.spec.to_json(),
        "reply": settings.reply,
        "max_message_bytes": settings.max_message_mb * 2**20,
    }

    def admit(connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        offered = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if settings.token and not hmac.compare_digest(offered, f"Api-Key {settings.token}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Pass the server's token as api_key.\n")
        return None

    def converse(connection: ServerConnection) -> None:
        session = _Session(model, settings)
        with suppress(ConnectionClosed):
            connection.send(pack(metadata))
            for data in connection:
                reply: bytes | str  # The client raises an error for text.
                try:
                    message = unpack(data)
                    with turn:
                        reply = pack(session.answer(message))
                except PfpError as error:
                    reply = str(error)
                except Exception as error:
                    log.warning("A message could not be answered: %r", error)
                    reply = f"The message could not be answered: {error!r:.300}"
                connection.send(reply)

    try:
        return serve(
            converse,
            settings.host,
            settings.port,
            family=socket.AF_INET6 if ":" in settings.host else socket.AF_INET,
            process_request=admit,
            origins=[None],  # Or any web page in a browser on this machine could connect.
            compression=None,
            max_size=settings.max_message_mb * 2**20,
            max_queue=2,
        )
    except OSError as error:
        raise PfpError(f"Cannot listen on host={settings.host} port={settings.port}: {error.strerror}.") from error
