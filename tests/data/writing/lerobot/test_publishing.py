"""`pfp push data_path=`, through huggingface_hub's own client and a stand-in for the Hub on this machine."""

import base64
import hashlib
import json
import threading
from types import SimpleNamespace

import pytest
from flask import Flask, Response, request
from huggingface_hub import DatasetCard, constants
from werkzeug.serving import make_server

from tests.commands import command
from tests.data.writing.lerobot.sources import convert, use_tiny_files, write_source

API = "/api/datasets/lab/cubes"


def stand_in(repo):
    app = Flask("hub")

    @app.post("/api/repos/create")
    def create():
        assert request.json["type"] == "dataset"
        if repo.private is None:
            repo.private = bool(request.json.get("private") or request.json.get("visibility") == "private")
        return {"url": f"{request.host_url}datasets/lab/cubes"}

    @app.get(API)
    def info():
        return {"id": "lab/cubes", "private": repo.private, "siblings": [{"rfilename": name} for name in repo.files]}

    @app.post("/api/validate-yaml")
    def validate():
        return {}

    @app.post(f"{API}/preupload/main")
    def preupload():
        modes = {"uploadMode": "regular", "shouldIgnore": False}
        return {"files": [{"path": file["path"], **modes} for file in request.json["files"]]}

    @app.post(f"{API}/commit/main")
    def commit():
        for line in map(json.loads, request.data.splitlines()):
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del repo.files[line["value"]["path"]]
        repo.head = hashlib.sha1(request.data).hexdigest()
        return {"commitOid": repo.head, "commitUrl": f"{request.host_url}datasets/lab/cubes/commit/{repo.head}"}

    @app.post(f"{API}/tag/<revision>")
    def tag(revision):
        if request.json["tag"] in repo.tags:
            return Response(status=409)
        repo.tags[request.json["tag"]] = revision
        return {}

    @app.delete(f"{API}/tag/<name>")
    def untag(name):
        return {} if repo.tags.pop(name, None) else Response(status=404, headers={"X-Error-Code": "RevisionNotFound"})

    return app


@pytest.fixture
def repo(monkeypatch):
    repo = SimpleNamespace(private=None, files={".gitattributes": b""}, tags={}, head=None)
    http = make_server("127.0.0.1", 0, stand_in(repo), threaded=True)
    threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{http.port}")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_TOKEN", "testing")
    yield repo
    http.shutdown()


def files_in(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.glob("*/**/*.*") if file.is_file()
    }


def test_a_dataset_is_pushed_with_a_card_and_a_tag_and_replaced_only_on_request(repo, tmp_path, capsys, monkeypatch):
    def push(path, *keys):
        return command(capsys, "push", f"data_path={path}", "repo=lab/cubes", *keys)

    use_tiny_files(monkeypatch)
    source = write_source(tmp_path / "demos.zarr")
    large = convert(capsys, source, tmp_path / "large")[0].path
    small = convert(capsys, source, tmp_path / "small", "dataset.episodes=[0]")[0].path
    assert "format=lerobot" in push(source).err and "pushes a dataset" in push(large, "run_name=a").err
    assert repo.private is None

    (large / "secrets.txt").write_text("Not for the Hub.")
    assert push(large).code == 0 and repo.private and repo.tags == {"v3.0": repo.head}
    card = DatasetCard(repo.files["README.md"].decode())
    assert "LeRobot" in card.data.tags and "4 episodes" in card.text and "- Lift the cube." in card.text
    assert repo.files == {**files_in(large), ".gitattributes": b"", "README.md": repo.files["README.md"]}

    assert "replace=true" in push(small).err and "private=true" in push(small, "private=false", "replace=true").err
    (small / "README.md").write_text("A card of my own.")
    assert push(small, "replace=true").code == 0 and repo.tags == {"v3.0": repo.head}
    assert repo.files == {**files_in(small), ".gitattributes": b"", "README.md": b"A card of my own."}

    next(large.glob("data/*/file-001.parquet")).unlink()
    assert "is missing" in push(large, "replace=true").err
