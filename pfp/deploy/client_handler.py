"""Answering the messages of one client that speaks openpi's protocol, and keeping track of its episode."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.bounds import Bounds
from pfp.control.controller import Controller
from pfp.control.frames import prepare_frame
from pfp.control.summary import ModelSummary
from pfp.core.errors import PfpError, require_count
from pfp.core.randomness import rng_keys_at
from pfp.deploy.served import ServedModel, range_warnings

log = logging.getLogger(__name__)

# A pause is longer than both. The steps are the client's, so that a slow simulator's are no pauses.
_PAUSE_SECONDS = 2.0
_PAUSE_STEPS = 10


@dataclass
class _Episode:
    """A client's present episode.

    Attributes:
        vectors: Those observed at the latest answered step.
        answered_at: When that step was answered. None before the first.
        step_seconds: How long the client took to send that step, after the answer before it.
    """

    controller: Controller
    seed: int | None = None
    goal: Any = None
    instruction: str | None = None
    vectors: dict[str, NDArray] = field(default_factory=dict)
    answered_at: float | None = None
    step_seconds: float = 0.0

    @property
    def has_begun(self) -> bool:
        return self.answered_at is not None


class ClientHandler:
    """The server's side of one connection, with a Controller of its own. A message that is refused changes nothing."""

    def __init__(self, served: ServedModel) -> None:
        self._served = served
        self._episode = self._new_episode(seed=None, goal=None, instruction=None)
        self._spec = self._episode.controller.spec
        self._jumps = {key: bounds.jump for key, bounds in Bounds(ModelSummary.of(served.model)).vectors.items()}

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        """Reply to an observation, which may come with `reset`, `seed`, `goal`, `instruction` and `history`.

        With `next_chunk`, a map that may hold `committed` and `delay`, it gets a whole chunk whatever `reply` is.

        Returns:
            The (horizon, action) `actions`, of which `reply=step` gives one; `server_timing`; and any `warnings`. A
            reset without an observation gets an empty reply.
        """
        received_at = time.monotonic()
        reset = message.pop("reset", None)
        seed = message.pop("seed", None)
        goal = message.pop("goal", None)
        instruction = message.pop("instruction", None)
        if instruction is None and self._spec.language:
            instruction = message.pop("prompt", None)  # openpi's name for it.
        episode = self._episode_for(reset, seed, goal, instruction)
        if reset and not message:
            self._episode = episode
            return {}

        # Every step is checked, though the policy may not read it.
        frame = prepare_frame(self._spec, message, rng_keys_at(0, [0]))
        vectors: dict[str, NDArray] = {key: frame[key].ravel() for key in self._jumps}
        notes = []
        sign = self._sign_of_a_new_episode(episode, vectors, received_at) if self._is_a_step(message) else None
        if sign:
            notes.append(f"{sign}, so the history and the rest of the chunk are dropped. Send reset: true to say so.")
            episode = self._new_episode(episode.seed, episode.goal, instruction or episode.instruction)
            log.warning("%s", notes[0])

        with range_warnings() as unusual:
            actions = self._actions_under(instruction, episode, message)
        notes += unusual

        # Only now is the message accepted.
        last_answered_at = self._episode.answered_at
        episode.step_seconds = 0.0 if last_answered_at is None or reset else received_at - last_answered_at
        episode.vectors = vectors
        episode.answered_at = time.monotonic()
        self._episode = episode

        reply = {"actions": actions, "server_timing": {"infer_ms": 1000 * (episode.answered_at - received_at)}}
        if notes:
            reply["warnings"] = notes
        return reply

    def _episode_for(self, reset: Any, seed: Any, goal: Any, instruction: Any) -> _Episode:
        """Return a new episode if the message asks for one, and else the present one."""
        if not isinstance(reset, bool | None):
            raise PfpError(f"reset must be true or false, but is {reset!r:.50}.")
        if not reset and seed is None and goal is None:
            return self._episode
        if not reset and self._episode.has_begun:
            raise PfpError("A seed or a goal begins an episode, so send reset: true with it.")
        if seed is not None:
            require_count("seed", seed, minimum=0)
        return self._new_episode(seed, goal, instruction)

    def _new_episode(self, seed: int | None, goal: Any, instruction: str | None) -> _Episode:
        controller = self._served.controller()
        controller.reset(goal, seed=seed, instruction=instruction)
        return _Episode(controller, seed, goal, instruction)

    def _sign_of_a_new_episode(self, episode: _Episode, vectors: dict[str, NDArray], now: float) -> str | None:
        """Describe a jump or a pause, if there was one. openpi's client sends nothing else when it is reset."""
        if episode.answered_at is None:
            return None
        for key, vector in vectors.items():
            if (np.abs(vector - episode.vectors[key]) > self._jumps[key]).any():
                sign = f"{key!r} has jumped farther than in any step of the training data"
                if episode.goal is not None:
                    raise PfpError(f"{sign}. If this is a new episode, send reset: true with its goal.")
                return sign
        waited = now - episode.answered_at
        control_period = 1 / (self._spec.control_hz or np.inf)
        usual_wait = max(episode.step_seconds, control_period)
        if episode.step_seconds > 0 and waited > max(_PAUSE_SECONDS, _PAUSE_STEPS * usual_wait):
            return f"No step came for {waited:.1f} s"
        return None

    def _actions_under(self, instruction: str | None, episode: _Episode, message: dict[str, Any]) -> NDArray:
        """Act, under a new instruction if there is one. It is kept only if the step is accepted."""
        if instruction is None or (isinstance(instruction, str) and instruction == episode.instruction):
            return self._actions(episode, message)
        with episode.controller.all_or_nothing():
            episode.controller.instruct(instruction)
            actions = self._actions(episode, message)
        episode.instruction = instruction
        return actions

    def _is_a_step(self, message: dict[str, Any]) -> bool:
        return self._served.settings.reply == "step" and "next_chunk" not in message

    def _actions(self, episode: _Episode, message: dict[str, Any]) -> NDArray:
        if self._is_a_step(message):
            return episode.controller.act(message)[None]
        history = message.pop("history", [])
        needed = len(self._spec.obs_offsets) - 1
        if not isinstance(history, list) or (episode.has_begun and len(history) != needed):
            raise PfpError(
                f"After the first, each message needs `history`: a list of the {needed} observations before. "
                "Or serve with reply=step, and send every step."
            )
        next_chunk = message.pop("next_chunk", {})
        if not isinstance(next_chunk, dict) or not set(next_chunk) <= {"committed", "delay"}:
            raise PfpError("next_chunk must be a map, of nothing or of `committed` and `delay`.")
        return episode.controller.predict([*history, message], **next_chunk)
