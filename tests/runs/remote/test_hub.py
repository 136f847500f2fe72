"""`pfp push` and `pfp.load("hf://...")`, against a stand-in for the Hub on this machine."""

import base64
import hashlib
import json
import shutil
import threading

import pytest
from flask import Flask, Response, request
from huggingface_hub import ModelCard, constants
from werkzeug.serving import make_server

import pfp
from pfp.core.spec import Observation, Spec
from pfp.runs.bundle import model_hash
from pfp.runs.remote.model_card import model_card
from tests.commands import command, train


def stand_in(repos):
    """`repos` maps each name to its privacy and its commits, oldest first."""
    app = Flask("hub")

    @app.post("/api/repos/create")
    def create():
        name = f"{request.json['organization']}/{request.json['name']}"
        status = 409 if name in repos else 200
        is_private = request.json.get("private") or request.json.get("visibility") == "private"
        repos.setdefault(name, {"private": is_private, "commits": {}})
        return {"url": f"{request.host_url}{name}"}, status

    @app.get("/api/models/<owner>/<name>")
    def info(owner, name):
        repo = repos[f"{owner}/{name}"]
        files = [{}, *repo["commits"].values()][-1]
        return {
            "id": f"{owner}/{name}",
            "private": repo["private"],
            "siblings": [{"rfilename": file} for file in files],
        }

    @app.post("/api/validate-yaml")
    def validate():
        return {}

    @app.post("/api/models/<owner>/<name>/preupload/main")
    def preupload(owner, name):
        return {
            "files": [
                {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in request.json["files"]
            ]
        }

    @app.post("/api/models/<owner>/<name>/commit/main")
    def commit(owner, name):
        lines = [json.loads(line) for line in request.data.splitlines()]
        files = {
            line["value"]["path"]: base64.b64decode(line["value"]["content"]) for line in lines if line["key"] == "file"
        }
        oid = hashlib.sha1(request.data).hexdigest()
        repos[f"{owner}/{name}"]["commits"][oid] = files
        return {"commitOid": oid, "commitUrl": f"{request.host_url}{owner}/{name}/commit/{oid}"}

    @app.get("/<owner>/<name>/resolve/<revision>/<file>")
    def resolve(owner, name, revision, file):
        if f"{owner}/{name}" not in repos:
            return Response(status=404, headers={"X-Error-Code": "RepoNotFound"})
        commits = repos[f"{owner}/{name}"]["commits"]
        oid = list(commits)[-1] if revision == "main" else revision
        contents = commits[oid][file]
        return Response(contents, headers={"X-Repo-Commit": oid, "ETag": hashlib.sha1(contents).hexdigest()})

    return app


@pytest.fixture
def repos(tmp_path, monkeypatch):
    repos = {}
    http = make_server("127.0.0.1", 0, stand_in(repos), threaded=True)
    threading.Thread(target=http.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{http.port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_TOKEN", "testing")
    yield repos
    http.shutdown()


def test_a_pushed_model_loads_by_its_address_and_its_card_holds_its_spec_and_scores(
    repos, pusht_data, arm_run, tmp_path, capsys
):
    rollouts = ["rollout.max_steps=3", "rollout.in_process=true", "rollout.videos=0"]
    options = ["task=pusht", f"data_path={pusht_data}", "max_duration=2ba", "rollout.episodes=0"]
    run = train(tmp_path / "run", *options, "rollout.final_episodes=2", *rollouts)
    pfp.evaluate(run, ["rollout.episodes=3", "rollout.first_seed=0", *rollouts])
    pfp.evaluate(run, ["rollout.episodes=4", "model.steps=1", *rollouts])
    assert command(capsys, "push", f"checkpoint={run}", "repo=lab/pusher").code == 0

    ((first_commit, files),) = repos["lab/pusher"]["commits"].items()
    assert repos["lab/pusher"]["private"] and set(files) == {"README.md", "model.json", "model.safetensors"}
    assert not any(str(tmp_path.parent).encode() in contents for contents in files.values())
    card = ModelCard(files["README.md"].decode())
    score = json.loads((run / "rollouts/final/results.json").read_text())["score"]
    assert card.data.library_name == "pfp" and "vector of shape (5,)" in card.text
    assert f"{score:.3f}" in card.text and card.text.count("(seeds ") == 1, "not those of seen seeds or other settings"
    assert model_hash(pfp.load("hf://lab/pusher")) == model_hash(pfp.load(run))

    other = shutil.copytree(arm_run / "final", tmp_path / "other")
    for change, message in {"replace=false": "replace=true", "private=false": "exists and is private"}.items():
        assert message in command(capsys, "push", f"checkpoint={other}", "repo=lab/pusher", change).err
    assert command(capsys, "push", f"checkpoint={other}", "repo=lab/pusher", "replace=true").code == 0
    assert model_hash(pfp.load("hf://lab/pusher")) == model_hash(pfp.load(other))
    assert model_hash(pfp.load(f"hf://lab/pusher@{first_commit}")) == model_hash(pfp.load(run))


@pytest.mark.parametrize(
    ("address", "message"), [("hf://lab/absent", "Cannot fetch model.json"), ("hf://lab", "OWNER/NAME")]
)
def test_a_wrong_address_is_explained(repos, address, message):
    with pytest.raises(pfp.PfpError, match=message):
        pfp.load(address)


def test_a_users_names_stay_text_on_the_card(arm_run):
    description = pfp.load(arm_run).description
    description["spec"] = Spec((Observation("<b>a|b</b>", "vector", (2,)),), "action", 2, (0,), (0,)).to_json()
    assert r"\<b\>a\|b\</b\>" in model_card(description, "lab/arm", 20, [])
