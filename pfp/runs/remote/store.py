"""One run's objects in S3."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pfp.core.deadlines import DaemonExecutor
from pfp.core.errors import PfpError, require_extra
from pfp.runs.remote.connection import Connection, OnProgress, code_of, status_of

_ADDRESS = re.compile(r"s3://(?P<bucket>[\w.-]+)(?:/(?P<prefix>.*))?")
_CONDITION_FAILED = (409, 412)
_SECONDS_BETWEEN_WRITES = 1.1  # To one key, on a server that limits them, as Cloudflare's R2 does.

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class StoredObject:
    size: int  # bytes
    etag: str  # Changes with the contents.


class RemoteFolder:
    """The objects under `s3://bucket/prefix/`, by their names relative to it."""

    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match:
            raise PfpError(
                f"{address} must be written s3://bucket/prefix. For another provider's S3, set S3_ENDPOINT_URL too."
            )
        require_extra(address, "s3", "boto3")
        self.address = address.rstrip("/")
        self.connection = Connection(self.address)
        self._bucket = match["bucket"]
        self._prefix = f"{(match['prefix'] or '').strip('/')}/".lstrip("/")
        self._written_at: dict[str, float] = {}
        self._limits_writes = False
        self._wants_bare_etag = False

    def objects(self) -> dict[str, StoredObject]:
        """List those whose names are plain relative paths, since the names become those of local files."""

        def list_all(client: Any, on_progress: OnProgress) -> dict[str, StoredObject]:
            listing = {}
            for page in client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=self._prefix):
                on_progress()
                for entry in page.get("Contents", ()):
                    listing[entry["Key"].removeprefix(self._prefix)] = StoredObject(entry["Size"], entry["ETag"])
            return listing

        return {name: stored for name, stored in self.connection.request(list_all).items() if _is_plain_path(name)}

    def upload(self, name: str, file: Path, check: Callable[[], None]) -> None:
        """An object appears only once it is whole. `check` is called on the way, and abandons the upload by raising."""
        options = {"ACL": os.environ["S3_CANNED_ACL"]} if "S3_CANNED_ACL" in os.environ else {}

        def send(client: Any, on_progress: OnProgress) -> None:
            _transfer(client, "upload", (str(file), self._bucket, self._prefix + name, options), on_progress, check)

        self._write(name, send)

    def download(self, name: str, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        arguments = (self._bucket, self._prefix + name, str(file))
        self.connection.request(lambda client, on_progress: _transfer(client, "download", arguments, on_progress))

    def delete(self, name: str) -> None:
        self._write(name, lambda client, _: client.delete_object(**self._key(name)))

    def read(self, name: str) -> tuple[bytes, str] | None:
        """Return a small object's contents and its ETag, or None if there is no such object."""

        def get(client: Any, _: OnProgress) -> tuple[bytes, str] | None:
            try:
                response = client.get_object(**self._key(name))
            except client.exceptions.NoSuchKey:
                return None
            return response["Body"].read(), response["ETag"].removeprefix("W/")  # A proxy may have weakened it.

        return self.connection.request(get)

    def write_if(self, name: str, contents: bytes, etag: str | None) -> bool:
        """Write a small object if it still has this ETag or, with None, if it does not exist. Tell whether it did."""
        if etag is None:
            return self._put(name, contents, IfNoneMatch="*")
        if self._put(name, contents, IfMatch=etag.strip('"') if self._wants_bare_etag else etag):
            return True
        if self._wants_bare_etag or (self.read(name) or (b"", None))[1] != etag:
            return False
        # Ceph RGW, and so DigitalOcean Spaces, match an ETag only without the quotes that they send it in.
        self._wants_bare_etag = self._put(name, contents, IfMatch=etag.strip('"'))
        return self._wants_bare_etag

    def abort_unfinished_uploads(self) -> None:
        """Drop the parts that a killed process left behind, which are invisible but are paid for."""

        def abort(client: Any, on_progress: OnProgress) -> None:
            try:
                for upload in client.list_multipart_uploads(Bucket=self._bucket, Prefix=self._prefix).get(
                    "Uploads", ()
                ):
                    on_progress()
                    client.abort_multipart_upload(Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"])
            except client.exceptions.ClientError as error:
                if status_of(error) not in (403, 404, 501):  # It takes a permission that a run needs for nothing else.
                    raise

        self.connection.request(abort)

    def _put(self, name: str, contents: bytes, **condition: str) -> bool:
        def put(client: Any, _: OnProgress) -> bool:
            try:
                client.put_object(**self._key(name), Body=contents, **condition)
            except client.exceptions.ClientError as error:
                if status_of(error) in _CONDITION_FAILED or code_of(error) == "NoSuchKey":
                    return False
                if status_of(error) == 501:
                    raise self.cannot_lock() from error
                raise
            return True

        return self._write(name, put)

    def cannot_lock(self) -> PfpError:
        return PfpError(
            f"{self.address} does not honour conditional writes, so a run there cannot be locked. Use a server that "
            "does, such as Amazon's or SeaweedFS."
        )

    def _write(self, name: str, action: Callable[[Any, OnProgress], _Result]) -> _Result:
        """Space the writes to each key, once the server has asked for that."""

        def paced(client: Any, on_progress: OnProgress) -> _Result:
            if self._limits_writes and name in self._written_at:
                time.sleep(max(0.0, self._written_at[name] + _SECONDS_BETWEEN_WRITES - time.monotonic()))
                on_progress()
            try:
                return action(client, on_progress)
            finally:
                self._written_at[name] = time.monotonic()

        def repeated_if_too_soon(client: Any, on_progress: OnProgress) -> _Result:
            try:
                return paced(client, on_progress)
            except client.exceptions.ClientError as error:
                if status_of(error) != 429 and code_of(error) != "SlowDown":
                    raise
            self._limits_writes = True
            return paced(client, on_progress)

        return self.connection.request(repeated_if_too_soon)

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}


def _transfer(client: Any, direction: str, arguments: tuple, *callbacks: Callable[[], None]) -> None:
    """As boto3's `upload_file` and `download_file`, whose threads would keep the process alive on a silent server."""
    from boto3.s3.transfer import ProgressCallbackInvoker
    from s3transfer.manager import TransferManager

    subscribers = [ProgressCallbackInvoker(lambda _, callback=callback: callback()) for callback in callbacks]
    with TransferManager(client, executor_cls=DaemonExecutor) as manager:
        getattr(manager, direction)(*arguments, subscribers=subscribers).result()


def _is_plain_path(name: str) -> bool:
    return all(part and not part.startswith(".") and "\\" not in part for part in name.split("/"))
