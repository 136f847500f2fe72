"""One client's conversation with a policy."""

import logging
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.bounds import Bounds
from pfp.control.controller import Controller
from pfp.control.frames import prepare_frame
from pfp.core.errors import PfpError, RangeWarning, require_count
from pfp.core.randomness import position_keys
from pfp.deploy.settings import ServerSettings

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 2.0
_PAUSE_STEPS = 10  # Of the client's own, so that a slow simulator's steps are no pauses.


@dataclass
class _Episode:
    robot: Controller
    seed: int | None = None
    goal: Any = None
    vectors: dict[str, NDArray] = field(default_factory=dict)  # Of the latest answered step.
    answered_at: float | None = None
    step_seconds: float = 0.0  # Between the latest answer and the message before it.


class Session:
    """A message that is refused changes nothing."""

    def __init__(self, model: Any, settings: ServerSettings) -> None:
        self._model, self._settings = model, settings
        self._episode = self._begin(None, None)
        self._jumps = {key: bounds.jump for key, bounds in Bounds(model).vectors.items()}

    def _begin(self, seed: int | None, goal: Any) -> _Episode:
        settings = self._settings
        robot = Controller(
            self._model, settings.seed, latency_steps=settings.latency_steps, clamp=settings.clamp, guard=settings.guard
        )
        robot.reset(goal, seed=seed)
        return _Episode(robot, seed, goal)

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        started = time.monotonic()
        reset, seed, goal = (message.pop(key, None) for key in ("reset", "seed", "goal"))
        if not isinstance(reset, bool | None):
            raise PfpError(f"reset must be true or false, but is {reset!r:.50}.")
        episode = self._episode
        if reset or seed is not None or goal is not None:
            if not (reset or episode.answered_at is None):
                raise PfpError("A seed or a goal begins an episode, so send reset: true with it.")
            require_count("seed", 0 if seed is None else seed, minimum=0)
            episode = self._begin(seed, goal)
        if reset and not message:
            self._episode = episode
            return {}
        # On every step, though the policy may not read it.
        frame = prepare_frame(self._model.spec, message, position_keys(0, [0]))
        vectors: dict[str, NDArray] = {key: frame[key].ravel() for key in self._jumps}
        notes = []
        if self._settings.reply == "step" and (sign := self._sign_of_a_new_episode(episode, vectors, started)):
            notes.append(f"{sign}, so the history and the rest of the chunk are dropped. Send reset: true to say so.")
            episode = self._begin(episode.seed, episode.goal)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RangeWarning)
            actions = (
                self._chunk(episode, message) if self._settings.reply == "chunk" else episode.robot.act(message)[None]
            )
        notes += [str(warning.message) for warning in caught if warning.category is RangeWarning]
        for note in notes:
            log.warning("%s", note)
        previous = self._episode.answered_at
        episode.step_seconds = 0.0 if previous is None or reset else started - previous
        episode.vectors, episode.answered_at = vectors, time.monotonic()
        self._episode = episode
        timing = {"infer_ms": 1000 * (episode.answered_at - started)}
        return {"actions": actions, "server_timing": timing, **({"warnings": notes} if notes else {})}

    def _sign_of_a_new_episode(self, episode: _Episode, vectors: dict[str, NDArray], now: float) -> str | None:
        """openpi's client sends nothing when it is reset, so that shows only as a jump or a pause."""
        if episode.answered_at is None:
            return None
        for key, values in vectors.items():
            if (np.abs(values - episode.vectors[key]) > self._jumps[key]).any():
                sign = f"{key!r} has jumped farther than in any step of the training data"
                if episode.goal is not None:
                    raise PfpError(f"{sign}. If this is a new episode, send reset: true with its goal.")
                return sign
        pause = now - episode.answered_at
        usual = max(episode.step_seconds, 1 / (self._model.spec.control_hz or np.inf))
        is_pause = episode.step_seconds > 0 and pause > max(_PAUSE_SECONDS, _PAUSE_STEPS * usual)
        return f"No step came for {pause:.1f} s" if is_pause else None

    def _chunk(self, episode: _Episode, message: dict[str, Any]) -> NDArray:
        earlier = message.pop("history", [])
        needed = len(self._model.spec.obs_offsets) - 1
        if not isinstance(earlier, list) or not (episode.answered_at is None or len(earlier) == needed):
            raise PfpError(
                f"After the first, each message needs `history`: a list of the {needed} observations before. "
                "Or serve with reply=step, and send every step."
            )
        return episode.robot.predict([*earlier, message])
