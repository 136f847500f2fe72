"""`pfp serve`."""

import logging
import os
from dataclasses import dataclass

from omegaconf import DictConfig

import pfp
from pfp.cli.config.compose import run_command, typed_settings
from pfp.cli.model_choice import ModelChoice
from pfp.core.errors import require_extra
from pfp.deploy.settings import ServerSettings

log = logging.getLogger(__name__)


@dataclass
class ServeSettings(ModelChoice, ServerSettings):
    device: str


def main() -> None:
    run_command("serve", _serve, open_sections=("model",))


def _serve(config: DictConfig) -> None:
    if config.token is None:
        config.token = os.environ.get("PFP_TOKEN", "").replace("${", "\\${") or None
    settings = typed_settings(config, ServeSettings)
    source = settings.source()
    require_extra("pfp serve", "serve", "msgpack", "websockets")
    from pfp.deploy.server import listen

    with listen(pfp.load(source, settings.device, which=settings.which, settings=settings.model), settings) as server:
        host, port = server.socket.getsockname()[:2]
        log.info("Serving %s on ws://%s:%d. Ctrl-C stops it.", source, f"[{host}]" if ":" in host else host, port)
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            log.info("Stopped.")
