"""One run's objects in S3, through Composer's object store."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pfp.core.composer_import import import_composer
from pfp.core.errors import PfpError, require_extra

_ADDRESS = re.compile(r"s3://(?P<bucket>[\w.-]+)(?:/(?P<prefix>.*))?")
# The callers retry, for as long as suits them.
_CLIENT_CONFIG = {"connect_timeout": 5, "read_timeout": 30, "retries": {"mode": "standard", "total_max_attempts": 2}}
_CONDITION_FAILED = (409, 412)


class Outage(PfpError):
    """The store did not answer, or not with success. Trying again may help."""


@dataclass(frozen=True)
class StoredObject:
    size: int  # bytes
    etag: str  # Changes with the contents.


class RemoteFolder:
    """The objects under `s3://bucket/prefix/`, by their names relative to it.

    Composer's store moves the files. It cannot delete, or write on a condition, so its boto3 client does those.
    """

    def __init__(self, address: str) -> None:
        match = _ADDRESS.fullmatch(address)
        if not match:
            raise PfpError(
                f"{address} must be written s3://bucket/prefix. For another provider's S3, set S3_ENDPOINT_URL too."
            )
        require_extra(address, "s3", "boto3")
        import_composer()
        from composer.utils import S3ObjectStore

        self.address = address.rstrip("/")
        self._store = S3ObjectStore(match["bucket"], match["prefix"] or "", client_config=dict(_CLIENT_CONFIG))
        self._client = self._store.client

    def objects(self) -> dict[str, StoredObject]:
        """List those whose names are plain relative paths, since the names become those of local files."""
        listing = {}
        with self._errors():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._store.bucket, Prefix=self._store.prefix):
                for entry in page.get("Contents", ()):
                    listing[entry["Key"].removeprefix(self._store.prefix)] = StoredObject(entry["Size"], entry["ETag"])
        return {name: stored for name, stored in listing.items() if _is_plain_path(name)}

    def upload(self, name: str, file: Path, on_progress: Callable[[], None]) -> None:
        """An object appears only once it is whole. `on_progress` may raise, which abandons the upload."""
        with self._errors():
            self._store.upload_object(name, str(file), callback=lambda sent, total: on_progress())

    def download(self, name: str, file: Path) -> None:
        with self._errors():
            self._store.download_object(name, file, overwrite=True)

    def delete(self, name: str) -> None:
        with self._errors():
            self._client.delete_object(**self._key(name))

    def read(self, name: str) -> tuple[bytes, str] | None:
        """Return a small object's contents and its ETag, or None if there is no such object."""
        with self._errors():
            try:
                response = self._client.get_object(**self._key(name))
            except self._client.exceptions.NoSuchKey:
                return None
            return response["Body"].read(), response["ETag"]

    def write_if(self, name: str, contents: bytes, etag: str | None) -> bool:
        """Write a small object if it still has this ETag or, with None, if it does not exist. Tell whether it did."""
        condition = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}
        with self._errors():
            try:
                self._client.put_object(**self._key(name), Body=contents, **condition)
            except self._client.exceptions.ClientError as error:
                if _status(error) in _CONDITION_FAILED or error.response["Error"].get("Code") == "NoSuchKey":
                    return False
                raise
        return True

    def abort_unfinished_uploads(self) -> None:
        """Drop the parts that a killed process left behind, which are invisible but are paid for."""
        with self._errors():
            try:
                response = self._client.list_multipart_uploads(Bucket=self._store.bucket, Prefix=self._store.prefix)
                for upload in response.get("Uploads", ()):
                    self._client.abort_multipart_upload(
                        Bucket=self._store.bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )
            except self._client.exceptions.ClientError as error:
                if _status(error) not in (403, 404, 501):  # It takes a permission that a run needs for nothing else.
                    raise

    def _key(self, name: str) -> dict[str, str]:
        return {"Bucket": self._store.bucket, "Key": self._store.get_key(name)}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Tell a mistake of the user's from an outage."""
        from boto3.exceptions import Boto3Error
        from botocore import exceptions

        try:
            yield
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError) as error:
            raise PfpError(f"Cannot use {self.address}: {error}. It takes the AWS_* variables or ~/.aws.") from error
        except exceptions.ClientError as error:
            is_timeout = error.response["Error"].get("Code") == "RequestTimeout"  # S3 sends it with status 400.
            is_lasting = _status(error) in (400, 401, 403, 404) and not is_timeout
            raise (PfpError if is_lasting else Outage)(f"{self.address} answered: {error}") from error
        except (exceptions.BotoCoreError, Boto3Error, ConnectionError, FileNotFoundError) as error:
            raise Outage(f"Cannot reach {self.address}: {error}") from error


def _status(error: Exception) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]  # type: ignore[attr-defined]


def _is_plain_path(name: str) -> bool:
    return all(part and not part.startswith(".") and "\\" not in part for part in name.split("/"))
