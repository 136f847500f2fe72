"""Datasets on Hugging Face's Hub, named as `hf://datasets/OWNER/NAME[@REVISION][/PATH]`.

A name is resolved to one commit, and every file comes from that commit. The files lie in huggingface_hub's cache.
"""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tqdm import tqdm

from pfp.core import hub_calls
from pfp.core.deadlines import DaemonExecutor, call_within
from pfp.core.errors import PfpError
from pfp.core.storage import cache_root, read_json, write_json

log = logging.getLogger(__name__)

# `Path` folds the two slashes into one.
_ADDRESS = re.compile(
    r"hf://?datasets/(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?"
    r"(?:/(?P<inner_path>.*?))?/?"
)
_COMMIT = re.compile("[0-9a-f]{40}")
# LeRobot tags the commit that holds each version of its format, and reads that tag, not `main`.
_LEROBOT_VERSIONS = ("v3.0", "v2.1", "v2.0")
_DATA_FILE = re.compile(r"(data|videos|images)/.+|meta/(info\.json|(sub)?tasks\..+|episodes\.jsonl|episodes/.+)")
_PARALLEL_DOWNLOADS = 8


class HubError(PfpError):
    """The Hub could not supply something. That says nothing about the dataset's files."""


@dataclass(frozen=True)
class HubAddress:
    """A dataset's repository, the revision if one is named, and the file or folder inside it, if any."""

    repository: str
    revision: str | None
    inner_path: str

    @classmethod
    def parse(cls, path: object) -> "HubAddress | None":
        """Read a `data_path`. Return None if it is a local one."""
        text = str(path)
        if not text.startswith("hf:/"):
            return None
        match = _ADDRESS.fullmatch(text)
        if match is None:
            typed = re.sub("^hf:/+", "hf://", text)
            raise PfpError(f"A dataset on the Hub is named hf://datasets/OWNER/NAME[@REVISION], not {typed}.")
        return cls(match["repository"], match["revision"] and unquote(match["revision"]), match["inner_path"] or "")

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf://datasets/{self.repository}{revision}/{self.inner_path}".rstrip("/")


@dataclass(frozen=True)
class HubSnapshot:
    """One commit of a dataset's repository, of which only some files may be on this machine.

    Attributes:
        address: Its revision is the commit.
        folder: Where the repository's files lie once they are fetched.
        names: The path of each of its files, from `folder`.
    """

    address: HubAddress
    folder: Path
    names: frozenset[str] = field(repr=False)

    @property
    def path(self) -> Path:
        """Where the dataset that the address names lies once it is fetched."""
        return self.folder / self.address.inner_path

    def files_under(self, path: Path) -> list[Path]:
        """List the repository's files in the folder `path`, or `path` itself, whether they are fetched or not."""
        name = path.relative_to(self.folder).as_posix()
        prefix = "" if name == "." else f"{name}/"
        return sorted(self.folder / other for other in self.names if other == name or other.startswith(prefix))

    def fetch(self, files: Iterable[Path]) -> None:
        """Download those of `files` that are not here yet. One that the repository lacks stays missing."""
        absent = {file for file in files if file.is_relative_to(self.folder) and not file.exists()}
        names = sorted(self.names.intersection(file.relative_to(self.folder).as_posix() for file in absent))
        if not names:
            return
        pool = DaemonExecutor(_PARALLEL_DOWNLOADS)
        downloads = [pool.submit(self._download, name) for name in names]

        def wait_for_all() -> None:
            for download in tqdm(downloads, "Fetching", unit="file", delay=1):
                download.result()

        try:
            with _reporting_failure(self.address):
                hub_calls.download(wait_for_all, self.address.repository, "dataset")
        finally:
            for download in downloads:
                download.cancel()
            pool.shutdown()

    def _download(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        hf_hub_download(self.address.repository, name, repo_type="dataset", revision=self.address.revision)


def find_snapshot(address: HubAddress) -> HubSnapshot:
    """Resolve an address to a commit. Nothing is asked of the Hub about a known commit, or with `HF_HUB_OFFLINE=1`."""
    from huggingface_hub import constants
    from huggingface_hub.file_download import repo_folder_name

    record = _record_file(address)
    if record.exists() and (constants.HF_HUB_OFFLINE or _COMMIT.fullmatch(address.revision or "")):
        listing = read_json(record)
    else:
        listing = _ask_for_listing(address)
        record.parent.mkdir(parents=True, exist_ok=True)
        write_json(record, listing)
        write_json(_record_file(replace(address, revision=listing["commit"])), listing)

    pinned = replace(address, revision=listing["commit"])
    if pinned != address:
        log.info("Reading %s. That data_path gives the same data, whatever is pushed later.", pinned)
    repository_folder = repo_folder_name(repo_id=address.repository, repo_type="dataset")
    folder = Path(constants.HF_HUB_CACHE).expanduser().resolve() / repository_folder / "snapshots" / listing["commit"]
    snapshot = HubSnapshot(pinned, folder, frozenset(listing["files"]))
    if not snapshot.files_under(snapshot.path):
        raise PfpError(f"There are no files at {pinned}. Check data_path.")
    return snapshot


def _record_file(address: HubAddress) -> Path:
    name = hashlib.sha256(f"{address.repository}@{address.revision}".encode()).hexdigest()
    return cache_root() / "hub" / f"{name}.json"


def _ask_for_listing(address: HubAddress) -> dict:
    """Ask the Hub for the `commit` that an address stands for, and for the names of its `files`."""
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile

    api = HfApi()

    def ask(revision: str) -> tuple[str, dict[str, str]]:
        """Return a revision's commit, and what identifies the content of each of its files."""
        commit = str(hub_calls.ask(lambda: api.dataset_info(address.repository, revision=revision)).sha)
        if not _COMMIT.fullmatch(commit):
            raise HubError(f"The Hub names no commit for {address}.")
        pages = api.list_repo_tree(address.repository, repo_type="dataset", revision=commit, recursive=True)
        tree: list[Any] = []
        call_within(lambda: tree.extend(pages), hub_calls.TRANSFER_SILENCE_SECONDS, lambda: len(tree))
        return commit, {file.path: f"{file.size} {file.blob_id}" for file in tree if isinstance(file, RepoFile)}

    with _reporting_failure(address):
        commit, files = ask(address.revision or "main")
        if address.revision is None:
            references = hub_calls.ask(lambda: api.list_repo_refs(address.repository, repo_type="dataset"))
            commits = {
                reference.name: reference.target_commit for reference in (*references.branches, *references.tags)
            }
            version = next((name for name in _LEROBOT_VERSIONS if name in commits), None)
            if version and commits[version] != commit:
                tagged_commit, tagged_files = ask(version)
                if "meta/info.json" in tagged_files:  # Otherwise the tag is not LeRobot's.
                    _require_same_data(address, version, tagged_files, files)
                    commit = tagged_commit
                    files = tagged_files
    return {"commit": commit, "files": list(files)}


def _require_same_data(address: HubAddress, version: str, tagged: dict[str, str], main: dict[str, str]) -> None:
    """Refuse to choose between LeRobot's tag and a `main` with other data. A plain upload does not move the tag."""
    if "meta/info.json" not in main:
        return
    changed = sorted(
        name for name in {*tagged, *main} if _DATA_FILE.fullmatch(name) and tagged.get(name) != main.get(name)
    )
    if changed:
        raise HubError(
            f"{address.repository} has other data on main than at {version}, which LeRobot reads: {len(changed)} files "
            f"differ, such as {changed[0]}. For the newest data, set data_path={replace(address, revision='main')}. "
            f"For what LeRobot reads, set data_path={replace(address, revision=version)}."
        )


@contextmanager
def _reporting_failure(address: HubAddress) -> Iterator[None]:
    from huggingface_hub import constants, errors

    try:
        yield
    except PfpError:
        raise
    except errors.RevisionNotFoundError as error:
        raise HubError(f"{address.repository} has no branch, tag or commit {address.revision!r}.") from error
    except errors.RepositoryNotFoundError as error:
        raise HubError(
            f"The Hub has no dataset {address.repository} that you may read. Check data_path and, for a private or "
            "gated dataset, your login: `hf auth login`."
        ) from error
    except Exception as error:  # The Hub's client raises many kinds of error, with long messages.
        if constants.HF_HUB_OFFLINE:
            raise HubError(f"HF_HUB_OFFLINE is set, and not all that is used of {address} has been fetched.") from error
        cause = hub_calls.cause_of(error)
        raise HubError(
            f"Cannot fetch {address} ({cause}). Try again or, to use what was fetched before, set HF_HUB_OFFLINE=1."
        ) from error


def pinned_data_path(data_path: Any, earlier: Any = None) -> Any:
    """Give each Hub address in `data_path`, which is one path or a list, the commit that it stands for.

    Args:
        earlier: What this returned when the run began. An address without a revision keeps the commit that it had then.
    """
    if isinstance(data_path, list):
        return [pinned_data_path(path, earlier) for path in data_path]
    address = HubAddress.parse(data_path)
    if address is None:
        return data_path
    for earlier_path in earlier if isinstance(earlier, list) else [earlier]:
        pinned = HubAddress.parse(earlier_path)
        if pinned and replace(pinned, revision=None) == address:
            return str(pinned)
    return str(find_snapshot(address).address)
