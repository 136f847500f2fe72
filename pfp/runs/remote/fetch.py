"""A local copy of a model that is named by its address."""

import hashlib
import os
import re
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pfp.core import hub_calls
from pfp.core.errors import PfpError, require_choice
from pfp.core.storage import cache_root, read_json
from pfp.data.cache_entries import build_entry
from pfp.runs.folder import BUNDLE_FILES, RECORD_FILE
from pfp.runs.remote.store import RemoteFolder

_NO_CODE_OR_PICKLE: dict[str, Any] = {"allow_patterns": ["*.json", "*.safetensors"], "ignore_patterns": ["*/*"]}
_HUB_ADDRESS = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>.+?))?/?")


def is_address(source: str | os.PathLike[str]) -> bool:
    return re.match(r"[a-z][a-z0-9]+://", os.fspath(source)) is not None


def local_copy(source: str | os.PathLike[str], which: str = "final") -> Path:
    """Return the path of a run folder, a bundle or a checkpoint, after fetching it if `source` is an address.

    Of a run in S3 only the record and the bundle called `which` are fetched.
    """
    if not is_address(source):
        return Path(source).expanduser()
    address = os.fspath(source)
    return _from_hub(address) if address.startswith("hf://") else _from_s3(address, which)


def _from_hub(address: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError, HTTPError

    match = _HUB_ADDRESS.fullmatch(address)
    if not match:
        raise PfpError(f"{address} must be written hf://OWNER/NAME, or hf://OWNER/NAME@REVISION.")
    revision = match["revision"]
    try:
        for name in BUNDLE_FILES:
            fetch = partial(hf_hub_download, match["repo"], name, revision=revision)
            file = Path(hub_calls.download(fetch, match["repo"]))
            revision = file.parent.name  # The commit, so that both files are of the same one.
    except (OSError, ValueError, EntryNotFoundError, HTTPError) as error:
        if isinstance(error, EntryNotFoundError) and name == BUNDLE_FILES[0]:  # It may be one of LeRobot's.
            with suppress(OSError, ValueError, EntryNotFoundError, HTTPError):
                config = partial(hf_hub_download, match["repo"], "config.json", revision=revision)
                commit = Path(hub_calls.download(config, match["repo"]))
                if "input_features" in read_json(commit):
                    fetch = partial(snapshot_download, match["repo"], revision=commit.parent.name, **_NO_CODE_OR_PICKLE)
                    return Path(hub_calls.download(fetch, match["repo"]))
        raise PfpError(
            f"Cannot fetch {name} from {address} ({hub_calls.cause_of(error)}). Check the address. For a private one, "
            "run `hf auth login`."
        ) from error
    return file.parent


def _from_s3(address: str, which: str) -> Path:
    require_choice("which", which, ("final", "best"))
    is_checkpoint = address.endswith(".pt")
    folder_address, _, file_name = address.rpartition("/") if is_checkpoint else (address, "", "")
    remote = RemoteFolder(folder_address)
    with closing(remote.connection):
        return _fetch_model(remote, file_name, which)


def _fetch_model(remote: RemoteFolder, file_name: str, which: str) -> Path:
    stored = remote.objects()
    if file_name:
        wanted = [file_name]
    elif RECORD_FILE in stored:
        wanted = [RECORD_FILE, *(f"{which}/{name}" for name in BUNDLE_FILES)]
    else:
        wanted = list(BUNDLE_FILES)
    missing = [name for name in wanted if name not in stored]
    if missing:
        models = sorted({name.partition("/")[0] for name in stored if name.endswith((".pt", "/model.json"))})
        hint = f"It has {', '.join(models)}: add one of those to the address." if models else "Is it a run's address?"
        raise PfpError(f"{remote.address} holds no {missing[0]}. {hint}")

    def download(folder: Path) -> None:
        for name in wanted:
            remote.download(name, folder / name)
        stored_now = remote.objects()
        if any(stored_now.get(name) != stored[name] for name in wanted if name != RECORD_FILE):
            raise PfpError(f"The model in {remote.address} was replaced while it was fetched. Try again.")

    contents = repr([remote.address, *((name, stored[name].etag) for name in wanted)])
    entry = cache_root() / "downloads" / f"run-{hashlib.sha256(contents.encode()).hexdigest()[:16]}"
    return build_entry(entry, download) / file_name
