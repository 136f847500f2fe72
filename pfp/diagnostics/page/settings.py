"""The `page.*` keys of `pfp inspect`, which conf/inspect.yaml explains."""

from dataclasses import dataclass
from pathlib import Path

from pfp.core.errors import PfpError, require_count

PAGE_FILE = "index.html"
PAGE_FOLDER = "page"  # Beside that file, with all that it loads.


@dataclass
class PageSettings:
    enabled: bool
    seconds: float | None
    megabytes: float | None
    link_videos: bool
    predicted_episodes: int | None

    def __post_init__(self) -> None:
        for name in ("seconds", "megabytes"):
            if (getattr(self, name) or 0) < 0:
                raise PfpError(f"page.{name} must be at least 0, or null for no limit, but is {getattr(self, name)}.")
        if self.predicted_episodes is not None:
            require_count("page.predicted_episodes", self.predicted_episodes)


def holds_a_page(folder: Path) -> bool:
    return any(path.exists() or path.is_symlink() for path in (folder / PAGE_FILE, folder / PAGE_FOLDER))
