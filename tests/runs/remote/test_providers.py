"""Servers that differ from Amazon's, and credentials that run out."""

import time

import pytest

import pfp
from pfp.runs.remote import store
from pfp.runs.remote.connection import Outage
from pfp.runs.remote.lease import Lease
from pfp.runs.remote.store import RemoteFolder


def lock_and_renew(address):
    lease = Lease(RemoteFolder(address))
    try:
        lease.acquire()
        lease.renew()
    finally:
        lease.release()
    assert RemoteFolder(address).read(".lock") is None


def test_a_server_that_matches_only_bare_etags_can_be_locked(server):
    def as_ceph(request):
        if '"' in request.get("HTTP_IF_MATCH", ""):
            refusals.append(request)
            return 412, "PreconditionFailed"
        if "HTTP_IF_MATCH" in request:
            request["HTTP_IF_MATCH"] = f'"{request["HTTP_IF_MATCH"]}"'
        return None

    refusals = []
    server.objection = as_ceph
    lock_and_renew(server.address)
    assert len(refusals) == 1

    remote = RemoteFolder(server.address)
    remote.write_if("object", b"first", None)
    stale = remote.read("object")[1]
    assert remote.write_if("object", b"second", stale) and not remote.write_if("object", b"third", stale)


def test_writes_to_one_key_are_spaced_once_the_server_asks(server, monkeypatch):
    monkeypatch.setattr(store, "_SECONDS_BETWEEN_WRITES", 0.22)
    written_at = {}

    def as_r2(request):
        if request["REQUEST_METHOD"] in ("PUT", "DELETE"):
            is_too_soon = time.monotonic() - written_at.get(request["PATH_INFO"], 0) < 0.2
            written_at[request["PATH_INFO"]] = time.monotonic()
            return (429, "TooManyRequests") if is_too_soon else None
        return None

    server.objection = as_r2
    monkeypatch.setattr(Lease, "_keep_renewing", lambda lease: None)
    lock_and_renew(server.address)


@pytest.mark.parametrize(
    "objection",
    [
        lambda request: (412, "PreconditionFailed") if "HTTP_IF_MATCH" in request else None,
        lambda request: (501, "NotImplemented") if "HTTP_IF_NONE_MATCH" in request else None,
        lambda request: request.pop("HTTP_IF_NONE_MATCH", None) and None,
    ],
    ids=["never matches", "not implemented", "ignored"],
)
def test_a_server_that_cannot_lock_is_refused_before_any_work(options, server, tmp_path, objection):
    server.objection = objection
    with pytest.raises(pfp.PfpError, match="does not honour conditional writes"):
        pfp.train(options)
    assert not (tmp_path / "ckpt").exists()


def test_renewed_credentials_are_read_and_wrong_ones_are_refused_at_once(server, tmp_path, monkeypatch):
    def log_in(key):
        (tmp_path / "credentials").write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key=x\n")

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    log_in("FIRST")
    remote = RemoteFolder(server.address)
    remote.upload("file", tmp_path / "credentials", check=lambda: None)

    server.objection = lambda request: (400, "ExpiredToken") if "=FIRST/" in request["HTTP_AUTHORIZATION"] else None
    with pytest.raises(Outage, match="Renew them"):
        remote.upload("file", tmp_path / "credentials", check=lambda: None)
    with pytest.raises(pfp.PfpError, match="ExpiredToken") as refusal:
        RemoteFolder(server.address).objects()
    assert not isinstance(refusal.value, Outage)

    log_in("SECOND")
    remote.download("file", tmp_path / "fetched")
    assert "FIRST" in (tmp_path / "fetched").read_text()
