"""`pfp serve`."""

import logging
import os
from dataclasses import dataclass

import pfp
from pfp.cli.command import run_command
from pfp.cli.config.compose import Composed
from pfp.core.errors import require_extra
from pfp.deploy.settings import ServerSettings
from pfp.runs.model_choice import ModelChoice

log = logging.getLogger(__name__)


@dataclass
class ServeSettings(ModelChoice, ServerSettings):
    device: str
    ranker: str | None


def main() -> None:
    run_command("serve", _serve)


def _serve(composed: Composed) -> None:
    if composed.config.token is None:
        composed.config.token = os.environ.get("PFP_TOKEN", "").replace("${", "\\${") or None
    settings = composed.settings(ServeSettings)
    source = settings.source()
    require_extra("pfp serve", "serve", "msgpack", "websockets")
    from pfp.deploy.server import listen

    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    ranker = None if settings.ranker is None else pfp.load(settings.ranker, settings.device)
    with listen(model, settings, ranker) as server:
        host, port = server.socket.getsockname()[:2]
        log.info("Serving %s on ws://%s:%d. Ctrl-C stops it.", source, f"[{host}]" if ":" in host else host, port)
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            log.info("Stopped.")
