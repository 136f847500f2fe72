"""Requests to S3. Each has a deadline, reads the credentials again if they are refused, and fails with a `PfpError`."""

import math
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from pfp.core.deadlines import NoAnswer, call_within
from pfp.core.errors import PfpError

SILENCE_SECONDS = 65.0  # For what boto3's timeouts miss: its retries of a download, a name server, a login tool.
SILENCE_WHEN_OVERDUE = 5.0
# The callers retry, for as long as suits them.
_CLIENT_CONFIG = {"connect_timeout": 5, "read_timeout": 30, "retries": {"mode": "standard", "total_max_attempts": 2}}
_CHECKSUM_OPTIONS = ("request_checksum_calculation", "response_checksum_validation")
# The answer to a HEAD request has no body, so its code is its status.
_EXPIRED = (
    *("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId", "SignatureDoesNotMatch"),
    *("Unauthorized", "400", "401", "403"),
)
_PASSING = ("RequestTimeout", "NoSuchUpload", "NoSuchKey", "404")  # Though their status says otherwise.

_Result = TypeVar("_Result")
OnProgress = Callable[[], None]


class Outage(PfpError):
    """The store did not answer, or not with success. Trying again may help."""


class Connection:
    """The way to the bucket of `address`. Any thread may use it.

    Attributes:
        deadline: On `time.monotonic`. After it, a request is given up unless it keeps moving.
        is_failing: Whether the last request met an outage.
        seconds_silent: How long that request had stood still by then.
    """

    def __init__(self, address: str) -> None:
        self.deadline = math.inf
        self.is_failing = False
        self.seconds_silent = 0.0
        self._address = address
        self._client: Any = None
        self._has_worked = False
        self._is_closed = False

    def request(self, action: Callable[[Any, OnProgress], _Result]) -> _Result:
        """Call `action` with a boto3 client, and a function that a long request calls whenever it has moved."""
        moved_at = time.monotonic()
        given_up = threading.Event()

        def on_progress() -> None:
            nonlocal moved_at
            if given_up.is_set() or self._is_closed:
                raise Outage(f"The request to {self._address} has been given up.")
            moved_at = time.monotonic()

        try:
            result = call_within(lambda: self._attempt(action, on_progress), self._silence_allowed, lambda: moved_at)
        except (NoAnswer, Outage) as error:
            self.is_failing = True
            self.seconds_silent = time.monotonic() - moved_at
            if isinstance(error, Outage):
                raise
            raise Outage(f"Cannot reach {self._address}: {error}.") from None
        finally:
            given_up.set()
        self._has_worked = True
        self.is_failing = False
        return result

    def give_up_in(self, seconds: float) -> None:
        """Bring the deadline forward, if it is later than that."""
        self.deadline = min(self.deadline, time.monotonic() + seconds)

    def close(self) -> None:
        """Give up the requests of other threads too."""
        self._is_closed = True
        if self._client is not None:
            self._client.close()

    def _silence_allowed(self) -> float:
        if self._is_closed:
            return 0.0
        return SILENCE_WHEN_OVERDUE if time.monotonic() > self.deadline else SILENCE_SECONDS

    def _attempt(self, action: Callable[[Any, OnProgress], _Result], on_progress: OnProgress) -> _Result:
        client = self._client
        try:
            on_progress()
            if client is not None:
                try:
                    return action(client, on_progress)
                except Exception as error:
                    if not (_is_about_credentials(error) or code_of(error) == "AccessDenied"):
                        raise
            self._client = client = _new_client()  # A client reads ~/.aws only once.
            return action(client, on_progress)
        except Exception as error:
            translated = self._translated(error)
            if translated is None:
                raise
            raise translated from error

    def _translated(self, error: Exception) -> PfpError | None:
        """Tell a mistake of the user's from an outage. None for an error that is not the store's."""
        from botocore import exceptions
        from s3transfer.exceptions import RetriesExceededError

        if _is_about_credentials(error) and self._has_worked:
            return Outage(f"{self._address} no longer takes the credentials. Renew them in ~/.aws: {error}")
        if isinstance(error, exceptions.ClientError):
            is_lasting = status_of(error) in (400, 401, 403, 404, 405, 501) and code_of(error) not in _PASSING
            return (PfpError if is_lasting else Outage)(f"{self._address} answered: {error}")
        if _is_about_credentials(error) or isinstance(error, exceptions.ParamValidationError):
            return PfpError(f"Cannot use {self._address}: {error}. It takes the AWS_* variables or ~/.aws.")
        if isinstance(error, exceptions.BotoCoreError | RetriesExceededError | ConnectionError):
            return Outage(f"Cannot reach {self._address}: {error}")
        return None


def _new_client() -> Any:
    import boto3
    from botocore.config import Config

    endpoint = os.environ.get("S3_ENDPOINT_URL")
    # Many other providers refuse the checksums that boto3 adds by default. Checkpoints and bundles hold their own.
    checksums = {name: "when_required" for name in _CHECKSUM_OPTIONS if f"AWS_{name.upper()}" not in os.environ}
    config = Config(**_CLIENT_CONFIG, **(checksums if endpoint else {}))
    try:
        return boto3.Session().client("s3", endpoint_url=endpoint, config=config)
    except ValueError as error:
        raise PfpError(f"S3_ENDPOINT_URL must be written https://HOST. {error}") from error


def _is_about_credentials(error: Exception) -> bool:
    from botocore import exceptions

    unreadable = (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ConfigParseError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
    )
    has_run_out = isinstance(error, RuntimeError) and "expired" in str(error)  # botocore has no class for it.
    return isinstance(error, unreadable) or has_run_out or code_of(error) in _EXPIRED


def status_of(error: Exception) -> int | None:
    return _response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")


def code_of(error: Exception) -> str | None:
    return _response(error).get("Error", {}).get("Code")


def _response(error: Exception) -> dict[str, Any]:
    return getattr(error, "response", None) or {}
