"""The keys of `pfp serve`, checked before the model is loaded. Their meanings are in conf/serve.yaml."""

import ipaddress
import re
from dataclasses import dataclass

from pfp.core.errors import PfpError, require_choice, require_count

_VALID_TOKEN = re.compile(r"[!-~]{16,}")


@dataclass
class ServerSettings:
    """Where the server listens and whom it admits, and how each client's Controller acts."""

    host: str
    port: int
    token: str | None
    reply: str
    max_message_mb: int
    seed: int
    latency_steps: int
    clamp: bool | None
    guard: bool
    proposals: int

    def __post_init__(self) -> None:
        require_choice("reply", self.reply, ("step", "chunk"))
        require_count("max_message_mb", self.max_message_mb)
        if not 0 <= self.port < 2**16:
            raise PfpError(f"port must be from 0 to 65535, but is {self.port}.")
        if self.token is not None and not _VALID_TOKEN.fullmatch(self.token):
            raise PfpError("The token must have at least 16 characters, all printable ASCII and none a space.")
        if self.token is None and not _is_loopback(self.host):
            raise PfpError(f"Other machines can reach host={self.host}, so it needs a token. Set PFP_TOKEN.")
        if self.reply == "chunk" and self.latency_steps:
            raise PfpError("With reply=chunk the client executes the chunk, and so skips its latency itself.")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
