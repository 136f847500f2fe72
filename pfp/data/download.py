"""Fetching a zipped dataset into the cache."""

import hashlib
import io
import logging
import stat
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from pfp.core.errors import PfpError
from pfp.core.storage import staged
from pfp.data.cache_entries import build_entry
from pfp.data.formats.libraries import load_library

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**16


def fetch_zip(url: str, folder: Path, member: str, max_bytes: int, digest: str | None = None) -> Path:
    """Return `folder / member`, after downloading and unpacking `url` if `folder` does not exist yet.

    A zip file that the user put at `folder` + ".zip" is used in place of the download.

    Args:
        url: The address of a zip file.
        folder: Where in the cache it is unpacked.
        member: The dataset's path inside the zip file.
        max_bytes: The largest size that the archive may have, packed or unpacked.
        digest: The `contents_digest` that `member` must have. The contents are checked, and not the archive, because
            Push-T's authors publish no checksum of theirs, and a user may have zipped the data again.
    """
    archive = folder.with_name(folder.name + ".zip")
    advice = f"Fetch {url} by other means and put it at {archive}, or unpack it anywhere and pass data_path=."

    def build(partial: Path) -> None:
        is_download = not archive.exists()
        if is_download:
            try:
                _download(url, archive, max_bytes)
            except OSError as error:  # Those of requests are among them.
                raise PfpError(f"The download failed: {error}. {advice}") from error
        try:
            _unpack(archive, partial, max_bytes)
            _check_member(partial, member, digest)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            source = url if is_download else archive
            raise PfpError(f"Cannot unpack {source}: {error}. {advice}") from error
        finally:
            if is_download:
                archive.unlink()

    return build_entry(folder, build) / member


def contents_digest(folder: Path) -> str:
    """Compute a SHA-256 over the names and bytes of the files in `folder`.

    Hidden files are left out, since archivers and file browsers add their own.
    """
    pooch = _pooch()
    names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("[!.]*") if file.is_file())
    listing = "".join(f"{pooch.file_hash(str(folder / name))}  {name}\n" for name in names)
    return hashlib.sha256(listing.encode()).hexdigest()


def _pooch() -> Any:
    return load_library("pooch", "Fetching a dataset", "pass data_path=")


class _BoundedFile(io.BufferedWriter):
    """A new file that refuses to grow past `max_bytes`. pooch sets no limit on a download's size."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        super().__init__(io.FileIO(path, "w"))
        self._max_bytes = max_bytes

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self._max_bytes:
            raise OSError(f"it is larger than the {self._max_bytes:,} bytes expected")
        return super().write(chunk)


def _download(url: str, archive: Path, max_bytes: int) -> None:
    pooch = _pooch()
    log.info("Downloading %s", url)
    download = pooch.HTTPDownloader(progressbar=True, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
    # Not pooch.retrieve, whose randomly named temporary file would stay in the cache after a kill.
    with staged(archive) as partial, _BoundedFile(partial, max_bytes) as file:
        download(url, file, pooch=None)


def _unpack(archive: Path, folder: Path, max_bytes: int) -> None:
    """Unpack a zip file after checking its entries, which pooch's `Unzip` does not do."""
    with zipfile.ZipFile(archive) as zipped:
        entries = zipped.infolist()
        for entry in entries:
            if _is_link(entry) or _leads_outside(entry):
                raise zipfile.BadZipFile(f"its entry {entry.filename!r} is a link or leads outside the folder")
        if sum(entry.file_size for entry in entries) > max_bytes:
            raise zipfile.BadZipFile(f"it unpacks to more than the {max_bytes:,} bytes expected")
        zipped.extractall(folder)


def _is_link(entry: zipfile.ZipInfo) -> bool:
    unix_mode = entry.external_attr >> 16
    return stat.S_ISLNK(unix_mode)


def _leads_outside(entry: zipfile.ZipInfo) -> bool:
    path = PurePosixPath(entry.filename.replace("\\", "/"))
    return path.is_absolute() or ".." in path.parts


def _check_member(folder: Path, member: str, digest: str | None) -> None:
    if not (folder / member).exists():
        raise zipfile.BadZipFile(f"it holds no {member}")
    if digest is None:
        return
    actual = contents_digest(folder / member)
    if actual != digest:
        raise zipfile.BadZipFile(f"its {member} is not the known dataset: the digest is {actual}, not {digest}")
