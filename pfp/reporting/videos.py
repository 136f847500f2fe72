"""Videos of an evaluation's episodes: the ones that it kept, or else of playing them again."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pfp
from pfp.core import local_paths
from pfp.core.errors import PfpError
from pfp.evaluation.settings import RolloutSettings
from pfp.reporting.runs import Evaluation

log = logging.getLogger(__name__)

_SCORE_TOLERANCE = 0.01  # Within it, an episode that is played again ends the same.


@dataclass
class Clip:
    """An episode's outcome in words, and its MP4 video if there is one."""

    caption: str
    video: bytes | None = None


def videos_of(evaluation: Evaluation, seeds: Sequence[int]) -> dict[int, Clip]:
    """Return a clip for each seed. If an episode cannot be played again, its caption says why."""
    clips = {seed: _kept_video(evaluation, seed) for seed in seeds}
    without_video = {seed: clip for seed, clip in clips.items() if clip.video is None}
    if without_video:
        try:
            _play_again(evaluation, without_video)
        except PfpError as error:
            log.warning("No videos of %r: %s", evaluation.name, error)
            for clip in without_video.values():
                clip.caption += f". No video: {local_paths.without_folders(str(error))}"
    return clips


def _kept_video(evaluation: Evaluation, seed: int) -> Clip:
    episode = evaluation.episodes[seed]
    outcome = "success" if episode["success"] else "failure"
    clip = Clip(f"{outcome}, score {episode['score']:.2f}")
    file = evaluation.folder / f"seed-{int(seed)}.mp4"
    if episode.get("video") and file.is_file():
        clip.video = file.read_bytes()
    return clip


def _play_again(evaluation: Evaluation, clips: dict[int, Clip]) -> None:
    """Give each clip the video of a new rollout from its seed."""
    from pfp.evaluation.rollouts import roll_out  # It needs torch, which the rest of a comparison does not.
    from pfp.runs.description import build_task

    if evaluation.results["ranking"]:
        raise PfpError("its chunks were ranked, and without its ranker the episode would be another one.")
    model = _load_evaluated_model(evaluation)
    task_config = local_paths.restore(evaluation.results["task"], model.local_paths)
    max_steps = task_config.pop("max_steps")
    acting = {key: evaluation.results[key] for key in ("ensemble", "delay_steps", "chunking")}
    log.info("Playing %d episodes of %r again, for their videos.", len(clips), evaluation.name)
    for seed, clip in clips.items():
        task = build_task(model, task_config)
        settings = RolloutSettings(
            episodes=1, first_seed=seed, videos=1, max_steps=max_steps, in_process=True, **acting
        )
        with TemporaryDirectory() as folder:
            (record,) = roll_out(model, task, settings, Path(folder))
            if record.video:
                clip.video = (Path(folder) / record.video).read_bytes()
        # Alone, an episode's predictions are rounded otherwise than in a batch, which contact can amplify.
        original = evaluation.episodes[seed]
        if record.success != original["success"] or abs(record.score - original["score"]) > _SCORE_TOLERANCE:
            outcome = f"{record.status}, score {record.score:.2f}"
            clip.caption += f". Played again for this video, it ends otherwise: {outcome}"


def _load_evaluated_model(evaluation: Evaluation) -> Any:
    """Find the weights that were evaluated by their hash, and load them with the evaluation's sampling settings."""
    from pfp.runs import bundle  # It needs torch too.

    evaluated = evaluation.results["model"]
    for path in _places_of_weights(evaluation):
        if path.is_file() or (path / bundle.DESCRIPTION_FILE).is_file():
            adjustable_keys = pfp.load(path).adjustable_settings
            model = pfp.load(path, settings={key: evaluated[key] for key in adjustable_keys if key in evaluated})
            if bundle.model_hash(model) == evaluation.results["bundle_hash"]:
                return model
    raise PfpError("the model that was evaluated is no longer there to play the episode again.")


def _places_of_weights(evaluation: Evaluation) -> Iterator[Path]:
    homes = []
    if evaluation.results["source"]:
        homes.append(evaluation.folder / evaluation.results["source"])
    if evaluation.run:
        homes.append(evaluation.run.path)
    for home in homes:
        yield from (home / "final", home / "best", home)
        yield from home.glob("bundles/*")
