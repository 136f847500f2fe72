"""Writing the page: its table, which lists every episode, and as many episodes' files as its budget allows."""

import logging
import math
import os
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from pfp.core.columns import DataDescription
from pfp.core.spec import Spec
from pfp.core.storage import write_text
from pfp.data.sampling.split import Split
from pfp.diagnostics.page.episode_files import EpisodeFiles, instruction_changes
from pfp.diagnostics.page.findings import Finding, Review, review_episodes
from pfp.diagnostics.page.listing import ListedDataset, list_datasets
from pfp.diagnostics.page.plots import Plots
from pfp.diagnostics.page.scripts import write_script
from pfp.diagnostics.page.sensors import sensors_of
from pfp.diagnostics.page.settings import PAGE_FILE, PAGE_FOLDER, PageSettings
from pfp.tasks.loading import TaskData

if TYPE_CHECKING:  # They need torch.
    from pfp.diagnostics.page.chunks import EpisodeChunks
    from pfp.models.policy import Policy

log = logging.getLogger(__name__)

_PLOTS_SHARE = 0.5  # Of the budget. Copies of cameras and clouds get what is left.
_NO_LIMIT = "page.seconds=null page.megabytes=null"


@dataclass(frozen=True)
class PageRequest:
    """What the user asked of the page.

    Attributes:
        command: The line that trains on this data, without `dataset.exclude_episodes`.
        model: The policy whose chunks are drawn, with the name that the user gave.
        reads_instructions: Whether `command` trains a policy that is told the instructions.
    """

    settings: PageSettings
    command: str
    model: "Policy | None" = None
    model_name: str | None = None
    reads_instructions: bool = False


@dataclass
class Overview:
    """What `pfp inspect` has printed. A table is its title, its header and its rows."""

    tables: list[tuple[str, list[str], list[list[str]]]] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class _Row:
    index: int
    files: EpisodeFiles
    episode: int
    review: Review | None
    chunks: "EpisodeChunks | None"
    has_plots: bool = False
    has_copies: bool = False

    @property
    def findings(self) -> list[Finding]:
        return self.review.findings if self.review else []


class _Budget:
    def __init__(self, settings: PageSettings) -> None:
        self._seconds = math.inf if settings.seconds is None else settings.seconds
        self._bytes = math.inf if settings.megabytes is None else settings.megabytes * 1e6
        self._started = time.monotonic()
        self.used_bytes = 0

    def spend(self, share: float, rows: Sequence[_Row], write: Callable[[_Row], int], action: str) -> None:
        """Write rows until `share` of the budget is used. The first is always written, and any with chunks."""
        for row in tqdm(rows, action, unit="episode", delay=2, mininterval=1, leave=False):
            is_late = time.monotonic() - self._started >= share * self._seconds
            if (is_late or self.used_bytes >= share * self._bytes) and row is not rows[0] and not row.chunks:
                return
            self.used_bytes += write(row)


class Page:
    """A page that is ready to be written. Making it predicts the chunks, so a model that does not fit is refused."""

    def __init__(self, task_data: TaskData, data: Split, spec: Spec, request: PageRequest) -> None:
        self._settings = task_data.settings.dataset
        self._spec = spec
        self._request = request
        self._datasets = list_datasets(task_data, data)
        self._chunks: dict[tuple[ListedDataset, int], EpisodeChunks] = {}
        self.warnings: list[str] = []
        if request.model is not None:
            from pfp.diagnostics.page.chunks import predict_some

            most = request.settings.predicted_episodes
            self._chunks, self.warnings = predict_some(request.model, self._datasets, spec, self._settings, most)

    def write(self, out: Path, description: DataDescription, overview: Overview) -> None:
        """Write it into `out`, with the pictures that are there. Its HTML file comes last, so it is whole or absent."""
        folder = out / PAGE_FOLDER
        folder.mkdir(parents=True)
        reviews = review_episodes(self._datasets, self._spec, self._settings.find_impacts)
        writers = []
        rows: list[_Row] = []
        for dataset in self._datasets:
            plots = Plots(dataset, self._spec, description)
            sensors = sensors_of(dataset, self._spec, self._settings)
            writers.append(EpisodeFiles(dataset, plots, sensors, folder, self._request.settings.link_videos))
            for episode in range(len(dataset.episodes)):
                place = (dataset, episode)
                rows.append(_Row(len(rows), writers[-1], episode, reviews.get(place), self._chunks.get(place)))

        budget = _Budget(self._request.settings)
        in_order = sorted(rows, key=_priority)
        budget.spend(_PLOTS_SHARE, in_order, _write_plots, "Writing plots")
        to_copy = [row for row in in_order if row.files.needs_copies(row.episode)]
        budget.spend(1, to_copy, _write_copies, "Copying cameras and clouds")

        pictures = sorted(picture.name for picture in out.glob("*.png"))
        write_script(folder, "index", {**self._index(writers, rows), **asdict(overview), "pictures": pictures})
        _copy_static_files(out)
        _log_contents(out, rows)

    def _index(self, writers: list[EpisodeFiles], rows: Sequence[_Row]) -> dict[str, Any]:
        choices = {
            dataset.position_in_mix: dataset.episodes.options.choice
            for dataset in self._datasets
            if dataset.is_tickable
        }
        names = _short_names([dataset.episodes.path for dataset in self._datasets])
        return {
            "id": uuid.uuid4().hex,  # The browser keeps the ticks under it.
            "command": self._request.command,
            # As text, since an episode's number may be a date and time, which JavaScript would round.
            "excluded": [[list(map(str, span)) for span in choice.excluded] for choice in choices.values()],
            "model": self._request.model_name,
            "noLimit": _NO_LIMIT,
            "controlHz": self._spec.control_hz,
            "datasets": [self._described(writer, name) for writer, name in zip(writers, names, strict=True)],
            "episodes": [_listed(row, writers.index(row.files)) for row in rows],
        }

    def _described(self, writer: EpisodeFiles, name: str) -> dict[str, Any]:
        dataset = writer.dataset
        return {
            "name": name,
            "path": str(dataset.episodes.path.absolute()),
            "format": dataset.episodes.format_name,
            "positionInMix": dataset.position_in_mix,
            "isTickable": dataset.is_tickable,
            "columns": writer.plots.keys,
            "groups": list(map(asdict, writer.plots.groups())),
            "sensors": [{"name": sensor.key, "isObserved": sensor.key in self._spec.keys} for sensor in writer.sensors],
            "position": self._position(writer.plots),
        }

    def _position(self, plots: Plots) -> dict[str, int] | None:
        """Say where the state holds the robot's x, y and z, whose path is drawn in the clouds."""
        layout = self._spec.state_layout
        parts = [part for part in layout.positions if part.size == 3 and not part.delta] if layout else []
        return {"column": plots.keys.index(str(self._spec.state_key)), "entry": parts[0].start} if parts else None


def _priority(row: _Row) -> tuple[bool, bool]:
    """Put first the episodes with chunks, and then those with more than a pause. Readers are quickest in order."""
    return not row.chunks, all(finding.label == "pause" for finding in row.findings)


def _write_plots(row: _Row) -> int:
    row.has_plots = True
    return row.files.write_plots(row.episode, row.index, row.chunks.content if row.chunks else None)


def _write_copies(row: _Row) -> int:
    row.has_copies = True
    return row.files.write_copies(row.episode, row.index)


def _is_whole(row: _Row) -> bool:
    return row.has_plots and (row.has_copies or not row.files.needs_copies(row.episode))


def _listed(row: _Row, dataset_index: int) -> dict[str, Any]:
    dataset = row.files.dataset
    number = dataset.episodes.numbers[row.episode]
    unreadable = [Finding("unreadable", problem) for problem in row.files.problems.get(row.episode, ())]
    instructions = dict.fromkeys(text for _, text in instruction_changes(dataset.episodes, row.episode) if text)
    return {
        "dataset": dataset_index,
        "number": str(number),
        "steps": int(dataset.episodes.lengths[row.episode]),
        "outcome": {True: "success", False: "failure", None: ""}[dataset.outcomes[row.episode]],
        "use": dataset.uses.get(number, "left out"),
        "instruction": " / ".join(instructions),
        "findings": list(map(asdict, [*unreadable, *row.findings])),
        "stillShare": row.review.still_share if row.review else None,
        "jerk": row.review.jerk if row.review else None,
        "error": row.chunks.error if row.chunks else None,
        "hasPlots": row.has_plots,
        "hasCopies": row.has_copies,
        "isWhole": _is_whole(row),
    }


def _short_names(paths: Sequence[Path]) -> list[str]:
    """Name each dataset by its path from the folder that holds them all."""
    absolute = [path.absolute() for path in paths]
    shared = os.path.commonpath([path.parent for path in absolute])
    return [str(path.relative_to(shared)) for path in absolute]


def _copy_static_files(out: Path) -> None:
    static = files("pfp.diagnostics.page") / "static"
    plotly = files("plotly") / "package_data" / "plotly.min.js"
    for source in (plotly, *static.iterdir()):
        if source.name.endswith((".js", ".css")):
            (out / PAGE_FOLDER / source.name).write_bytes(source.read_bytes())
    write_text(out / PAGE_FILE, (static / PAGE_FILE).read_text(encoding="utf-8"))


def _log_contents(out: Path, rows: Sequence[_Row]) -> None:
    log.info("To play the episodes, open %s", (out / PAGE_FILE).absolute())
    n_whole = sum(map(_is_whole, rows))
    if n_whole < len(rows):
        n_plotted = sum(row.has_plots for row in rows)
        log.info(
            "Of its %d episodes, %d have plots and %d play whole. For all, set %s.",
            *(len(rows), n_plotted, n_whole, _NO_LIMIT),
        )
