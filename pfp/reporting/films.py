"""Videos of an evaluation's episodes: the ones it kept, or else of playing them again."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pfp.core import local_paths
from pfp.core.errors import PfpError
from pfp.core.registry import build
from pfp.evaluation.settings import RolloutSettings
from pfp.reporting.runs import Evaluation

log = logging.getLogger(__name__)


@dataclass
class Film:
    caption: str
    video: bytes | None = None


def film(evaluation: Evaluation, seeds: Sequence[int]) -> dict[int, Film]:
    films = {}
    for seed in seeds:
        episode = evaluation.episodes[seed]
        kept = evaluation.folder / f"seed-{int(seed)}.mp4"
        caption = f"{'success' if episode['success'] else 'failure'}, score {episode['score']:.2f}"
        films[seed] = Film(caption, kept.read_bytes() if episode.get("video") and kept.is_file() else None)
    if missing := {seed: own for seed, own in films.items() if own.video is None}:
        try:
            _play_again(evaluation, missing)
        except PfpError as error:
            log.warning("No videos of %r: %s", evaluation.name, error)
            for own in missing.values():
                own.caption += f". No video: {local_paths.without_folders(str(error))}"
    return films


def _model(evaluation: Evaluation) -> Any:
    from pfp.runs import bundle

    homes = [evaluation.folder / evaluation.results["source"]] if evaluation.results["source"] else []
    homes += [evaluation.run.path] if evaluation.run else []
    for path in (own for home in homes for own in (home / "final", home / "best", home, *home.glob("bundles/*"))):
        if path.is_file() or (path / bundle.DESCRIPTION_FILE).is_file():
            adjustable, wanted = bundle.load(path).adjustable_settings, evaluation.results["model"]
            model = bundle.load(path, settings={key: wanted[key] for key in adjustable if key in wanted})
            if bundle.model_hash(model) == evaluation.results["bundle_hash"]:
                return model
    raise PfpError("the model that was evaluated is no longer there to play the episode again.")


def _play_again(evaluation: Evaluation, films: dict[int, Film]) -> None:
    from pfp.evaluation.rollouts import roll_out

    model = _model(evaluation)
    options = local_paths.restore(evaluation.results["task"], model.local_paths)
    shared = {"max_steps": options.pop("max_steps"), "ensemble": evaluation.results["ensemble"], "in_process": True}
    log.info("Playing %d episodes of %r again, to film them.", len(films), evaluation.name)
    for seed, own in films.items():
        with TemporaryDirectory() as folder:
            (record,) = roll_out(
                model, build("task", options), RolloutSettings(1, seed, videos=1, **shared), Path(folder)
            )
            own.video = (Path(folder) / record.video).read_bytes() if record.video else None
        before = evaluation.episodes[seed]
        if record.success != before["success"] or abs(record.score - before["score"]) > 0.01:
            # Alone, its predictions are rounded otherwise than in a batch, which contact can amplify.
            own.caption += (
                f". Played again for this video, it ends otherwise: {record.status}, score {record.score:.2f}"
            )
