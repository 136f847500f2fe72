"""What other commands know of a folder of `pfp improve`."""

from pathlib import Path

from pfp.core.storage import read_json

IMPROVEMENT_FILE = "improve.json"


def is_improvement(path: Path) -> bool:
    return (path / IMPROVEMENT_FILE).is_file()


def round_folder(improvement: Path, number: int) -> Path:
    return improvement / f"round-{number}"


def last_round(path: Path) -> Path:
    """Return the last finished round of the improvement at `path`. Any other path is returned as it is."""
    entries = read_json(path / IMPROVEMENT_FILE).get("rounds") if is_improvement(path) else None
    return round_folder(path, len(entries) - 1) if isinstance(entries, list) and len(entries) > 1 else path
