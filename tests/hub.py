"""A stand-in for the Hub's downloads, on this machine."""

import hashlib
import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub import constants

REPOSITORY = "lab/cubes"


class StandInHub(ThreadingHTTPServer):
    """One repository. `sent` lists the files that were downloaded, and `requests` counts everything."""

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
        _, is_known, rest = urlsplit(self.path).path.partition(f"{REPOSITORY}/")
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
        if name not in files:
            return self.reply(b"", 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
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


@contextmanager
def stand_in_hub(tmp_path, monkeypatch):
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
