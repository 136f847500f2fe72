"""The step at which a failed episode left what was demonstrated, as the policy's own backbone sees it."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from pfp.core.randomness import rng_keys_at
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.checks.idleness import scale_of
from pfp.data.sampling.windows import Windows, frames_of
from pfp.diagnostics.causes import figures
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.neighbours import nearest
from pfp.diagnostics.causes.probe import Probe, appearance, on_device
from pfp.diagnostics.causes.trials import Trial
from pfp.models.policy import Policy

_USUAL_QUANTILE = 0.99  # Of how far a demonstration's step is from any other demonstration.


@dataclass(frozen=True)
class Departure:
    """Where a trial left the demonstrations: `step` is None if it never did. `picture` is a PNG."""

    step: int | None
    sentence: str
    picture: bytes


class DemonstratedRange:
    """The features of the demonstrations' sampled steps, and how far from them a step may lie."""

    def __init__(self, model: Policy, demos: Demonstrations, probe: Probe) -> None:
        self._model = model
        self._demos = demos
        self._probe = probe
        self._scale = scale_of(probe.features)
        self._points = probe.features / self._scale
        distances, _ = nearest(self._points, self._points, episodes=(probe.episodes, probe.episodes))
        self._usual = float(np.quantile(distances, _USUAL_QUANTILE, method="lower"))

    def departure_of(self, trial: Trial) -> Departure:
        steps = np.array(list(trial.histories))
        distances, rows = (found[:, 0] for found in nearest(self._features(trial) / self._scale, self._points))
        is_outside = distances > self._usual
        stays_outside = is_outside & np.append(is_outside[1:], True)  # One odd frame is no departure.
        moment = int(stays_outside.argmax()) if stays_outside.any() else len(steps) - 1
        episode = int(self._probe.episodes[rows[moment]])
        demo_step = int(self._probe.steps[rows[moment]])

        demonstration = f"episode {self._demos.table.number_of(episode)} at step {demo_step}"
        if stays_outside.any():
            sentence = f"{trial.name} leaves the demonstrations at step {steps[moment]}, nearest to {demonstration}."
        else:
            sentence = f"{trial.name} never leaves the demonstrations, and ends nearest to {demonstration}."
        window = Windows(self._demos.table, [episode], self._model.spec)
        shown = frames_of(window.gather(np.array([demo_step]), rng_keys_at(0, [0])))
        frames = {
            f"step {steps[moment]}": trial.histories[steps[moment]][-1],
            demonstration: {key: values[0, -1] for key, values in shown.items()},
        }
        picture = figures.departure(steps, distances, self._usual, moment, self._model.spec, frames)
        return Departure(int(steps[moment]) if stays_outside.any() else None, sentence, picture)

    @torch.no_grad()
    def _features(self, trial: Trial) -> NDArray:
        model = self._model
        histories = list(trial.histories.values())
        frames = {
            key: np.array([[frame[key] for frame in history] for history in histories]) for key in model.spec.keys
        }
        if model.preprocessor.language:
            frames[INSTRUCTION] = np.tile(
                model.preprocessor.language.vector_of(trial.instruction), (len(histories), 1, 1)
            )
        tensors = on_device(model, frames)
        return appearance(model, tensors, model.encode(tensors)).cpu().numpy()
