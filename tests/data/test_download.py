"""Downloads, from a server that each test starts on the loopback address."""

import io
import shutil
import threading
import zipfile
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import pfp
from pfp.data.download import contents_digest, fetch_zip
from pfp.tasks.pusht import task as pusht


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(served.body) + served.withheld))
            self.end_headers()
            self.wfile.write(served.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.url = f"http://127.0.0.1:{served.server_port}/data.zip"
        served.status = 200
        served.requests = 0
        served.withheld = 0  # Bytes that are announced and never sent.
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_pusht_downloads_once(server, pusht_data, tmp_path, monkeypatch):
    prefix = "pusht/pusht_cchi_v7_replay.zarr"
    files = (path for path in pusht_data.rglob("*") if path.is_file())
    server.body = zipped({f"{prefix}/{path.relative_to(pusht_data)}": path.read_bytes() for path in files})
    monkeypatch.setattr(pusht, "DATA_URL", server.url)
    monkeypatch.setattr(pusht, "DATA_DIGEST", contents_digest(pusht_data))
    monkeypatch.setenv("PFP_CACHE", str(tmp_path))
    assert [len(pfp.open_episodes(pusht.PushTTask().data_path())) for _ in range(2)] == [6, 6]
    assert server.requests == 1


def test_pfp_data_comes_before_a_download(pusht_data, tmp_path, monkeypatch, server):
    monkeypatch.setattr(pusht, "DATA_URL", server.url)
    monkeypatch.setenv("PFP_DATA", str(tmp_path))
    shutil.copytree(pusht_data, tmp_path / "pusht")
    assert pusht.PushTTask().data_path() == tmp_path / "pusht"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ({"status": 404, "body": b""}, "404"),
        ({"body": zipped({"a": "x"}), "withheld": 50}, "Connection broken"),
        ({"body": b"<html>Log in</html>"}, "not a zip"),
        ({"body": zipped({"a": "x", "../escaped": "x"})}, "outside the folder"),
        ({"body": zipped({"a": "x" * 5000})}, "unpacks to more"),
        ({"body": b"x" * 5000}, "larger than"),
        ({"body": zipped({"b": "x"})}, "holds no a"),
    ],
)
def test_a_bad_download_leaves_nothing_and_says_where_to_put_the_file(server, tmp_path, response, message):
    vars(server).update(response)
    with pytest.raises(pfp.PfpError, match=f"{message}.* put it at {tmp_path / 'data.zip'}"):
        fetch_zip(server.url, tmp_path / "data", "a", max_bytes=1000)
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == []

    (tmp_path / "data.zip").write_bytes(zipped({"a": "by hand"}))
    assert fetch_zip(server.url, tmp_path / "data", "a", max_bytes=1000).read_text() == "by hand"
    assert server.requests == 1 and (tmp_path / "data.zip").exists()


@pytest.mark.parametrize(
    ("files", "is_known"),
    [
        ({"demos/state/0": "x", "demos/state/1": "y"}, True),
        ({"demos/state/1": "y", "demos/state/0": "x", "demos/.DS_Store": "", "README": ""}, True),
        ({"demos/state/0": "x", "demos/state/1": "changed"}, False),
        ({"demos/state/0": "y", "demos/state/1": "x"}, False),
        ({"demos/state/0": "x"}, False),
    ],
)
def test_only_the_known_contents_enter_the_cache(server, tmp_path, files, is_known):
    original = tmp_path / "original"
    (original / "state").mkdir(parents=True)
    (original / "state/0").write_text("x")
    (original / "state/1").write_text("y")
    server.body = zipped(files)

    refusal = pytest.raises(pfp.PfpError, match=r"not the known dataset.*data_path=")
    with nullcontext() if is_known else refusal:
        fetch_zip(server.url, tmp_path / "data", "demos", max_bytes=1000, digest=contents_digest(original))
    assert (tmp_path / "data").exists() == is_known
    assert not (tmp_path / "data.zip").exists()
