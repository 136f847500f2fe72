"""Datasets on the Hub, through huggingface_hub's own client and a stand-in server on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from huggingface_hub import constants

import pfp
from pfp.data.formats.hub import pinned_data_path
from pfp.tasks.loading import TaskData
from tests import datasets
from tests.commands import command, settings
from tests.data.advice import advised
from tests.data.sampling.test_windows import split
from tests.recordings import TOP, WRIST, Take, edit_v3_entry, joint_values, numbers_on, write_aloha, write_lerobot

REPOSITORY = "lab/cubes"
ADDRESS = f"hf://datasets/{REPOSITORY}"


class StandInHub(ThreadingHTTPServer):
    """One dataset repository. `sent` lists the files that were downloaded, and `requests` counts everything."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits = {}
        self.references = {}
        self.kind_of_versions = "tags"
        self.sent = []
        self.requests = 0

    def push(self, folder, *references):
        commit = f"{len(self.commits) + 1:040x}"
        files = [file for file in folder.rglob("*") if file.is_file()]
        self.commits[commit] = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
        self.references.update(dict.fromkeys([commit, *(references or ["main"])], commit))
        return commit

    def sent_data(self):
        return sorted(name for name in self.sent if not name.startswith("meta/"))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests += 1
        _, is_known, rest = urlsplit(self.path).path.partition(f"datasets/{REPOSITORY}/")
        if not is_known:
            return self.reply(b"", 404, {"X-Error-Code": "RepoNotFound"})
        if rest == "refs":
            tags = [{"name": name, "ref": name, "targetCommit": commit} for name, commit in hub.references.items()]
            versions = [tag for tag in tags if tag["name"][0] == "v"]
            return self.reply({"branches": [], "converts": [], "tags": [], hub.kind_of_versions: versions})
        verb, revision, *parts = map(unquote, rest.split("/"))
        if revision not in hub.references:
            return self.reply(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        commit = hub.references[revision]
        files = hub.commits[commit]
        if verb == "revision":
            return self.reply({"id": REPOSITORY, "sha": commit})
        if verb == "tree":
            hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
            return self.reply([{"type": "file", "path": name, "size": 0, "oid": hashes[name]} for name in files])
        name = "/".join(parts)
        if self.command == "GET":
            hub.sent.append(name)
        return self.reply(files[name], 200, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(files[name]).hexdigest()})

    do_HEAD = do_GET

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = StandInHub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    changes = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path / "hub")}
    changes |= {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in changes.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    look_up = socket.getaddrinfo

    def look_up_only_the_stand_in(host, port, *arguments, **keywords):
        assert (host, port) == server.server_address
        return look_up(host, port, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", look_up_only_the_stand_in)
    yield server
    server.shutdown()
    server.server_close()


def test_only_the_episodes_and_cameras_that_are_used_are_fetched(hub, tmp_path):
    local = write_lerobot(
        tmp_path / "data", [Take(number, frames=np.arange(12) + number) for number in (0, 2, 7)], [TOP, WRIST]
    )
    hub.push(local)

    def fingerprint(path):
        choice = ["dataset.exclude_episodes=[0]", f"obs_keys=[observation.state,{TOP}]"]
        task_data = TaskData.open(settings("task=real", f"data_path={path}", *choice))
        return task_data.split(task_data.infer_spec()).fingerprint

    assert fingerprint(ADDRESS) == fingerprint(local)
    used = [
        f"{folder}/episode_00000{number}.{suffix}"
        for folder, suffix in (("data", "parquet"), (f"videos/{TOP}", "mp4"))
        for number in (2, 7)
    ]
    assert hub.sent_data() == used
    assert fingerprint(ADDRESS) == fingerprint(local) and hub.sent_data() == used
    assert len(list((tmp_path / "cache/columns").glob("[!.]*/"))) == 6  # Three for each copy, and none made twice.


def test_a_wrongly_declared_camera_and_a_stale_file_index_are_read_from_the_files(hub, tmp_path):
    local = write_lerobot(tmp_path / "data", [Take(number) for number in range(6)], [TOP], "v3.0")
    info = local / "meta/info.json"
    info.write_text(info.read_text().replace("[32, 64, 3]", "[480, 640, 3]"))
    edit_v3_entry(local, 2, {"data/file_index": 0})
    hub.push(local)
    episodes = pfp.open_episodes(ADDRESS, episodes=[2], columns={"command": "action"})
    np.testing.assert_array_equal(episodes.read("command", 0), joint_values(2, range(1, 13)))
    assert hub.sent_data() == ["data/000.parquet", "data/001.parquet"]
    assert numbers_on(episodes.read(TOP, 0)) == list(range(12))


def test_lerobots_tag_is_read_unless_main_has_other_data(hub, tmp_path):
    hub.push(write_lerobot(tmp_path / "old", [Take(0)]), "v2.0")
    local = write_lerobot(tmp_path / "data", [Take(1)])
    tagged = hub.push(local, "v2.1")
    (local / "README.md").write_text("Cubes.")
    hub.push(local)
    assert pinned_data_path(ADDRESS) == f"{ADDRESS}@{tagged}"

    hub.push(write_lerobot(tmp_path / "more", [Take(1), Take(2)]))
    with pytest.raises(pfp.PfpError, match=r"other data on main than at v2\.1") as refusal:
        pfp.open_episodes(ADDRESS)
    addresses = [word.removeprefix("data_path=") for (word,) in advised(str(refusal.value))]
    assert [pfp.open_episodes(address).numbers for address in addresses] == [[1, 2], [1]]

    commit = hub.push(write_lerobot(tmp_path / "proposed", [Take(3)]), "refs/pr/1")
    revisions = ["@v2.0", "@refs/pr/1", f"@{commit}"]
    assert [pfp.open_episodes(ADDRESS + revision).numbers[0] for revision in revisions] == [0, 3, 3]


def test_a_value_that_was_edited_on_main_is_other_data_also_beside_a_branch(hub, tmp_path):
    hub.kind_of_versions = "branches"
    local = write_lerobot(tmp_path / "data", [Take(0)])
    hub.push(local, "v2.1")
    info = local / "meta/info.json"
    info.write_text(info.read_text().replace('"fps": 30', '"fps": 15'))
    hub.push(local)
    with pytest.raises(pfp.PfpError, match=r"such as meta/info\.json"):
        pfp.open_episodes(ADDRESS)


def test_a_pinned_address_outlasts_a_push_and_needs_no_network(hub, tmp_path, monkeypatch):
    first = hub.push(write_lerobot(tmp_path / "first", [Take(0)]))
    pinned = pinned_data_path([ADDRESS, "local.zarr"])
    assert pinned == [f"{ADDRESS}@{first}", "local.zarr"]
    fingerprint = split(Path(ADDRESS)).fingerprint
    second = hub.push(write_lerobot(tmp_path / "second", [Take(0), Take(1)]))

    requests = hub.requests
    assert split(Path(pinned_data_path(ADDRESS, earlier=pinned))).fingerprint == fingerprint
    assert hub.requests == requests
    assert pinned_data_path(f"{ADDRESS}@main", earlier=pinned) == f"{ADDRESS}@{second}"
    assert pfp.open_episodes(ADDRESS, episodes=[1]).numbers == [1]

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pfp.open_episodes(ADDRESS, episodes=[1]).read("action", 0).shape == (12, 3)
    with pytest.raises(pfp.PfpError, match="HF_HUB_OFFLINE is set"):
        pfp.open_episodes(ADDRESS)


def test_a_run_continues_on_the_commit_that_it_began_with(hub, tmp_path):
    first = hub.push(write_lerobot(tmp_path / "first", [Take(0), Take(1)]))
    options = ["task=real", f"data_path={ADDRESS}", "obs_mode=state", "run_name=run", f"ckpt_dir={tmp_path}/ckpt"]
    pfp.train([*options, "max_duration=1ba"])
    hub.push(write_lerobot(tmp_path / "second", [Take(2), Take(3)]))
    record = json.loads((pfp.train([*options, "max_duration=2ba"]) / "run.json").read_text())
    assert (record["config"]["data_path"], record["config"]["max_duration"]) == (f"{ADDRESS}@{first}", "2ba")


def test_other_formats_are_fetched_from_a_part_of_a_repository(hub, capsys, tmp_path):
    write_aloha(tmp_path / "data/aloha", [0, 1, 10])
    datasets.write(tmp_path / "data/other/a.zarr", datasets.numbered_episodes([3, 4]))
    hub.push(tmp_path / "data")
    with pytest.raises(pfp.PfpError, match=r"It holds aloha, other. To read a part of it"):
        pfp.open_episodes(ADDRESS)
    arguments = [f"data_path={ADDRESS}@main/aloha", "dataset.exclude_episodes=[0,1]", f"out={tmp_path}/copy.zarr"]
    assert command(capsys, "convert", *arguments).code == 0
    assert hub.sent == ["aloha/episode_10.hdf5"]
    assert numbers_on(pfp.open_episodes(tmp_path / "copy.zarr").read("cam_high", 0))[0] == 100
    assert pfp.open_episodes(f"{ADDRESS}/other/a.zarr").lengths.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://lab/cubes", r"named hf://datasets/OWNER/NAME\[@REVISION\], not hf://lab/cubes"),
        ("hf://datasets/lab/cube", "no dataset lab/cube that you may read"),
        (f"{ADDRESS}@v9", "no branch, tag or commit 'v9'"),
        (f"{ADDRESS}/nowhere", "There are no files at"),
    ],
)
def test_a_wrong_address_is_explained(hub, tmp_path, address, message):
    hub.push(write_lerobot(tmp_path / "data", [Take(0)]))
    with pytest.raises(pfp.PfpError, match=message):
        pfp.open_episodes(address)
