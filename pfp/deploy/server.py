"""A websocket server that speaks the protocol of openpi's client, with a Controller for each connection."""

import hmac
import logging
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response
from websockets.sync.server import Server, ServerConnection, serve

from pfp.core.errors import PfpError
from pfp.deploy.session import Session
from pfp.deploy.settings import ServerSettings
from pfp.deploy.wire import pack, unpack

log = logging.getLogger(__name__)


def listen(model: Any, settings: ServerSettings) -> Server:
    """It is bound, and answers once `serve_forever` is called."""
    Session(model, settings)  # Refuses wrong settings now, and not at the first connection.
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
        session = Session(model, settings)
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
