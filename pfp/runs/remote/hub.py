"""Publishing a bundle on the Hugging Face Hub."""

import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.errors import HTTPError

from pfp.core import hub_calls, local_paths
from pfp.core.errors import PfpError
from pfp.runs import bundle
from pfp.runs.description import DescribedModule
from pfp.runs.remote.model_card import model_card
from pfp.runs.trials.result import TrialResult


def push(
    model: DescribedModule,
    repo: str,
    step: int | None,
    results: Sequence[Mapping[str, Any]],
    private: bool,
    replace: bool,
    trials: Sequence[tuple[str, TrialResult]] = (),
) -> str:
    """Commit the bundle and its model card to `repo`, which is created if need be. Return the commit's id."""
    # Whatever the description's origin, no path of this machine may be published.
    for section in ("model", "task"):
        model.description[section] = local_paths.hide(model.description[section], section)

    hub = HfApi()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "bundle"
        bundle.save(model, folder, embed_backbone=True, step=step)
        card = model_card(model.description, repo, step, results, trials)
        (folder / "README.md").write_text(card, encoding="utf-8")
        try:
            hub_calls.ask(lambda: hub.create_repo(repo, private=private, exist_ok=True))
            _require_free(hub, repo, private, replace)
            send = partial(hub.upload_folder, repo_id=repo, folder_path=folder, commit_message="Add a pfp bundle")
            commit = hub_calls.upload(send, (folder / bundle.WEIGHTS_FILE).stat().st_size)
        except (OSError, HTTPError) as error:
            raise hub_calls.push_failure(repo, error) from error
    return commit.oid


def _require_free(hub: HfApi, repo: str, private: bool, replace: bool) -> None:
    info = hub_calls.ask(lambda: hub.model_info(repo))
    hub_calls.require_privacy(repo, bool(info.private), private)
    taken = {file.rfilename for file in info.siblings or ()} & {
        bundle.DESCRIPTION_FILE,
        bundle.WEIGHTS_FILE,
        "README.md",
    }
    if taken and not replace:
        raise PfpError(f"{repo} already holds {', '.join(sorted(taken))}. To commit over that, pass replace=true.")
