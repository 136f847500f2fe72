"""A websocket server that speaks the protocol of openpi's client, with a Controller for each connection."""

import hmac
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from pfp.control.choice import why_no_background
from pfp.core.errors import PfpError
from pfp.deploy.client_handler import ClientHandler
from pfp.deploy.controller_calls import ControllerCalls
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.served import ServedModel
from pfp.deploy.settings import ServerSettings
from pfp.deploy.wire import CALL_KEY, decode_message, encode_message
from pfp.models.model import Model

log = logging.getLogger(__name__)


def listen(model: Model, settings: ServerSettings, ranker: Model | None = None) -> Server:
    """Bind a server for the model. It answers once `serve_forever` is called."""
    served = ServedModel(model, settings, ranker)
    spec = served.controller().spec  # Refuses wrong settings now, and not at the first connection.
    # Predictions take turns: they would only take each other's cores, and catching warnings is global.
    prediction_lock = threading.Lock()
    max_message_bytes = settings.max_message_mb * 2**20
    metadata = {
        **PolicyFacts.of(model, spec).to_json(),
        "reply": settings.reply,
        "max_message_bytes": max_message_bytes,
        "why_no_background": why_no_background(model),
    }

    def serve_client(connection: ServerConnection) -> None:
        steps = ClientHandler(served)
        calls = ControllerCalls(served)

        def answer(message: dict[str, Any]) -> dict[str, Any]:
            with prediction_lock:
                return calls.answer(message) if CALL_KEY in message else steps.answer(message)

        with suppress(ConnectionClosed):
            connection.send(encode_message(metadata))
            for data in connection:
                connection.send(_reply_to(data, answer))

    try:
        return serve(
            serve_client,
            settings.host,
            settings.port,
            family=socket.AF_INET6 if ":" in settings.host else socket.AF_INET,
            process_request=partial(_screen_request, settings.token),
            origins=[None],  # Or any web page in a browser on this machine could connect.
            compression=None,
            max_size=max_message_bytes,
            max_queue=2,
        )
    except OSError as error:
        raise PfpError(f"Cannot listen on host={settings.host} port={settings.port}: {error.strerror}.") from error


def _screen_request(token: str | None, connection: ServerConnection, request: Request) -> Response | None:
    """Answer a health check or a request without the token. None lets the request become a connection."""
    if request.path == "/healthz":
        return connection.respond(HTTPStatus.OK, "OK\n")
    offered = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
    if token and not hmac.compare_digest(offered, f"Api-Key {token}".encode()):
        return connection.respond(HTTPStatus.UNAUTHORIZED, "Pass the server's token as api_key.\n")
    return None


def _reply_to(data: bytes | str, answer: Callable[[dict[str, Any]], dict[str, Any]]) -> bytes | str:
    """Return the encoded answer, or else a text, which openpi's client raises as an error."""
    try:
        return encode_message(answer(decode_message(data)))
    except PfpError as error:
        return str(error)
    except Exception as error:
        log.warning("A message could not be answered: %r", error)
        return f"The message could not be answered: {error!r:.300}"
