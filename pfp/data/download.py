"""Fetching a zipped dataset into the cache."""

import http.client
import logging
import stat
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from pfp.core.errors import PfpError
from pfp.core.storage import staged
from pfp.data.cache_entries import build_entry

log = logging.getLogger(__name__)


def fetch_zip(url: str, folder: Path, member: str, max_bytes: int) -> Path:
    """Return `folder / member`, first downloading and unpacking `url` if need be.

    A zip file that the user put at `folder` + ".zip" is used in place of the download. The archive, packed or
    unpacked, may not exceed `max_bytes`.
    """
    archive = folder.with_name(folder.name + ".zip")

    def build(partial: Path) -> None:
        downloaded = not archive.exists()
        if downloaded:
            _download(url, archive, max_bytes)
        try:
            _unpack(archive, partial, member, max_bytes)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise PfpError(
                f"Cannot unpack {url if downloaded else archive}: {error}. {_by_hand(url, archive)}"
            ) from error
        finally:
            if downloaded:
                archive.unlink()

    return build_entry(folder, build) / member


def _by_hand(url: str, archive: Path) -> str:
    return f"Fetch {url} by other means and put it at {archive}, or unpack it anywhere and pass data_path=."


def _download(url: str, archive: Path, max_bytes: int) -> None:
    log.info("Downloading %s", url)
    try:
        with urllib.request.urlopen(url, timeout=30) as response, staged(archive) as partial:
            announced, received = int(response.headers.get("Content-Length", 0)), 0
            with partial.open("wb") as file, tqdm(total=announced or None, unit="B", unit_scale=True) as bar:
                while block := response.read(2**16):
                    received += file.write(block)
                    bar.update(len(block))
                    if max(announced, received) > max_bytes:
                        raise OSError(f"it is larger than the {max_bytes:,} bytes expected")
            if received < announced:
                raise OSError(f"the connection closed after {received:,} of {announced:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        raise PfpError(f"The download failed: {error}. {_by_hand(url, archive)}") from error


def _unpack(archive: Path, folder: Path, member: str, max_bytes: int) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for entry in zipped.infolist():
            name = PurePosixPath(entry.filename.replace("\\", "/"))
            if name.is_absolute() or ".." in name.parts or stat.S_ISLNK(entry.external_attr >> 16):
                raise zipfile.BadZipFile(f"its entry {entry.filename!r} is a link or leads outside the folder")
        if sum(entry.file_size for entry in zipped.infolist()) > max_bytes:
            raise zipfile.BadZipFile(f"it unpacks to more than the {max_bytes:,} bytes expected")
        zipped.extractall(folder)
    if not (folder / member).exists():
        raise zipfile.BadZipFile(f"it holds no {member}")
