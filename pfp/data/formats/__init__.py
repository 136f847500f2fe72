"""One reader a file format, chosen from what lies at a path."""

import os
from pathlib import Path

from pfp.data.episodes import Episodes
from pfp.data.formats.zarr_buffer import ZarrEpisodes, is_zarr
from pfp.errors import PfpError


def open_episodes(path: str | os.PathLike[str]) -> Episodes:
    """Open a dataset for reading."""
    path = Path(path).expanduser()
    if not path.exists():
        raise PfpError(f"There is no dataset at {path.absolute()}. Check data_path.")
    if is_zarr(path):
        return ZarrEpisodes(path)
    inside = sorted(child.name for child in path.iterdir() if is_zarr(child)) if path.is_dir() else []
    hint = f" It holds {', '.join(inside)}: name one of those." if inside else ""
    raise PfpError(f"{path} is not a zarr replay buffer (a zarr group with data/* and meta/episode_ends).{hint}")
