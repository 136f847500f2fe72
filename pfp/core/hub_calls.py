"""Deadlines and plain words for calls to the Hugging Face Hub, whose client waits without end in most of them."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pfp.core.deadlines import NoAnswer, call_within
from pfp.core.errors import PfpError

ANSWER_SECONDS = 30.0
# The client waits out a rate limit by itself, for up to 5 minutes.
TRANSFER_SILENCE_SECONDS = 360.0
_SLOWEST_UPLOAD = 50_000  # bytes a second

_Result = TypeVar("_Result")


def require_repo_name(repo: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo, flags=re.ASCII):
        raise PfpError(f"repo={repo} must be written OWNER/NAME.")


def ask(question: Callable[[], _Result]) -> _Result:
    """Make one small request. Like the other functions, it raises `NoAnswer`, which is an `OSError`."""
    return call_within(question, ANSWER_SECONDS)


def download(fetch: Callable[[], _Result], repository: str, repo_type: str = "model") -> _Result:
    """Call `fetch` for as long as the repository's files in the cache grow, be it by another process's download.

    For a `repository` that is a local folder, it is simply called.
    """
    if repo_type == "model" and Path(repository).expanduser().exists():
        return fetch()
    from huggingface_hub import constants, get_session

    blobs = Path(constants.HF_HUB_CACHE).expanduser() / "--".join([f"{repo_type}s", *repository.split("/")]) / "blobs"

    def last_write() -> int:
        times = [0]
        with suppress(OSError), os.scandir(blobs) as files:
            times += [file.stat().st_mtime_ns for file in files if file.name.endswith(".incomplete")]
            times.append(blobs.stat().st_mtime_ns)
        return max(times)

    def knock() -> None:
        with suppress(Exception):  # Any answer will do, and `fetch` meets any other error too.
            get_session().head(constants.ENDPOINT, follow_redirects=False)

    if not blobs.exists():  # The client would retry a silent server for minutes, with no cached file to fall back on.
        ask(knock)
    return call_within(fetch, TRANSFER_SILENCE_SECONDS, last_write)


def upload(send: Callable[[], _Result], size: int) -> _Result:
    """The client does not report its progress, so the deadline follows from the `size` in bytes."""
    return call_within(send, TRANSFER_SILENCE_SECONDS + size / _SLOWEST_UPLOAD)


def require_privacy(repo: str, is_private: bool, private: bool) -> None:
    """Refuse to push to a repository that is public where the key `private` says otherwise, or the reverse."""
    if is_private != private:
        state = "private" if is_private else "public"
        raise PfpError(f"{repo} exists and is {state}. To push there, pass private={str(is_private).lower()}.")


def push_failure(repo: str, error: BaseException) -> PfpError:
    details = " ".join(str(error).split())[:300]
    return PfpError(f"Cannot push to {repo} ({cause_of(error)}). Have you run `hf auth login`? {details}")


def cause_of(error: BaseException) -> str:
    """Say in a few words why a call failed. The client raises many kinds of error, with long messages."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if isinstance(error, NoAnswer):
        return str(error)
    if (status := getattr(response, "status_code", None)) is not None:
        return "too many requests; `hf auth login` raises the limit" if status == 429 else f"HTTP status {status}"
    return error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
