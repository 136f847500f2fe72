"""Publishing a LeRobot dataset on the Hugging Face Hub, with the card and the version tag by which LeRobot finds it."""

import logging
from contextlib import suppress
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HTTPError, RevisionNotFoundError

from pfp.core import hub_calls
from pfp.core.errors import PfpError, counted
from pfp.data.episodes import Episodes
from pfp.data.formats import open_episodes
from pfp.data.formats.lerobot_meta import DatasetInfo, read_info
from pfp.data.writing.lerobot.pending import pending_folder

log = logging.getLogger(__name__)

_FOLDERS = ("meta", "data", "videos", "images")  # Whatever else lies beside them stays on this machine.
_CARD = "README.md"
_CARD_HEADER = """---
task_categories:
- robotics
tags:
- LeRobot
- pfp
configs:
- config_name: default
  data_files: data/*/*.parquet
---
"""
_SHOWN_TASKS = 20


def push_dataset(root: Path, repo: str, private: bool, replace: bool) -> str:
    """Commit the dataset at `root` to `repo`, which is created if need be, and tag it. Return the commit's id."""
    episodes = _open_whole(root)
    info = read_info(root)
    files = _files_of(root)
    additions = [CommitOperationAdd(name, file) for name, file in files.items()]
    if _CARD not in files:
        additions.append(CommitOperationAdd(_CARD, dataset_card(episodes, info, repo).encode()))
    size = sum(file.stat().st_size for file in files.values())

    hub = HfApi()
    try:
        hub_calls.ask(lambda: hub.create_repo(repo, private=private, exist_ok=True, repo_type="dataset"))
        # LeRobot reads every table in data/, so an earlier dataset's further files must go.
        stale = _replaced_files(hub, repo, private, replace) - {*files, _CARD}
        operations: list[CommitOperation] = [*additions, *map(CommitOperationDelete, sorted(stale))]
        commit = hub_calls.upload(
            lambda: hub.create_commit(repo, operations, commit_message="Add a LeRobot dataset", repo_type="dataset"),
            size,
        )
        with suppress(RevisionNotFoundError):
            hub_calls.ask(lambda: hub.delete_tag(repo, tag=info.version, repo_type="dataset"))
        hub_calls.ask(lambda: hub.create_tag(repo, tag=info.version, revision=commit.oid, repo_type="dataset"))
    except (OSError, HTTPError) as error:
        raise hub_calls.push_failure(repo, error) from error
    return commit.oid


def _open_whole(root: Path) -> Episodes:
    """Refuse anything but a local LeRobot dataset with all its files."""
    if not root.exists():
        raise PfpError(f"There is no dataset at {root.absolute()}. Check data_path, which must be on this machine.")
    if not (root / "meta/info.json").is_file():
        raise PfpError(
            f"{root} is no LeRobot dataset, and only those are pushed. Make one with `pfp convert data_path={root} "
            "format=lerobot out=FOLDER`."
        )
    episodes = open_episodes(root)
    for column in {*episodes.columns, *episodes.unreadable} - episodes.without_values:
        for file in {file for episode in range(len(episodes)) for file in episodes.files(column, episode)}:
            if not file.is_file():
                raise PfpError(f"{root} is incomplete: {file} is missing. Nothing was pushed.")
    if pending_folder(root).exists():
        log.warning("The episodes in %s are not in the dataset yet, and are not pushed.", pending_folder(root))
    return episodes


def _files_of(root: Path) -> dict[str, Path]:
    """List the files to send, by their paths in the repository."""
    found = [root / _CARD, *(file for folder in _FOLDERS for file in sorted((root / folder).rglob("*")))]
    files = {file.relative_to(root).as_posix(): file for file in found if file.is_file()}
    return {name: file for name, file in files.items() if "/." not in name}


def _replaced_files(hub: HfApi, repo: str, private: bool, replace: bool) -> set[str]:
    """List the files of any dataset that the repository holds, or refuse to push there."""
    stored = hub_calls.ask(lambda: hub.dataset_info(repo))
    hub_calls.require_privacy(repo, bool(stored.private), private)
    taken = {file.rfilename for file in stored.siblings or () if file.rfilename.split("/")[0] in (*_FOLDERS, _CARD)}
    if taken and not replace:
        raise PfpError(f"{repo} already holds a dataset or its card. To commit over that, pass replace=true.")
    return taken


def dataset_card(episodes: Episodes, info: DatasetInfo, repo: str) -> str:
    lines = [
        f"# {repo}",
        "",
        f"{counted(len(episodes), 'episode')} with {episodes.lengths.sum():,} steps at {info.fps:g} Hz, in "
        f"[LeRobot](https://github.com/huggingface/lerobot)'s format {info.version}.",
        "",
        "```sh",
        f"pfp train task=real data_path=hf://datasets/{repo}",
        "```",
        "",
        "| Feature | Type | Shape |",
        "|---|---|---|",
    ]
    for name, feature in info.features.items():
        lines.append(f"| `{name}` | {feature['dtype']} | {tuple(feature.get('shape') or ())} |")
    if tasks := [" ".join(str(task).split()) for task in episodes.metadata["tasks"].values() if task]:
        lines += ["", "## Tasks", "", *(f"- {task}" for task in tasks[:_SHOWN_TASKS])]
        lines += [f"- And {len(tasks) - _SHOWN_TASKS:,} more."] * (len(tasks) > _SHOWN_TASKS)
    return "\n".join([_CARD_HEADER, *lines, ""])
