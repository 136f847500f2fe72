"""The server's side of a `RemoteController`, whose every call is one of a Controller's."""

from inspect import signature
from typing import Any

from pfp.control.arrivals import BACKGROUND_TAKES_NO_LATENCY
from pfp.control.choice import why_no_background
from pfp.control.controller import Controller
from pfp.core.errors import PfpError, require_choice
from pfp.deploy.served import ServedModel, range_warnings
from pfp.deploy.wire import CALL_KEY

_METHODS = ("open", "reset", "instruct", "step", "predict", "check")


class ControllerCalls:
    """Answers one connection. Its client says when an episode begins, so nothing is guessed from jumps or pauses."""

    def __init__(self, served: ServedModel) -> None:
        self._served = served
        self._controller = served.controller()

    def answer(self, message: dict[str, Any]) -> dict[str, Any]:
        name = message.pop(CALL_KEY)
        require_choice(CALL_KEY, name, _METHODS)
        method = getattr(self, name)
        try:
            signature(method).bind(**message)
        except TypeError as error:
            raise PfpError(f"The call of {name} is malformed: {error}.") from None
        with range_warnings() as notes:
            reply = method(**message)
        return {**reply, "warnings": notes}

    def open(
        self,
        seed: int | None,
        latency_steps: int | None,
        clamp: bool | None,
        guard: bool | None,
        warn: bool,
        ensemble: bool | None,
        background: bool | None,
        chunking: str | None,
    ) -> dict[str, Any]:
        """Build the Controller that the client would have built. In the background, the client executes its chunks."""
        settings = self._served.settings
        options = {"seed": seed, "latency_steps": latency_steps, "clamp": clamp, "guard": guard}
        options = {key: value for key, value in options.items() if value is not None}
        reason = why_no_background(self._served.model, ensemble)
        if options.get("latency_steps", settings.latency_steps) or self._served.ranker:
            reason = BACKGROUND_TAKES_NO_LATENCY
        if background and reason:
            raise PfpError(reason)
        self._controller = self._served.controller(**options, warn=warn, ensemble=ensemble, chunking=chunking)
        return {"background": background is not False and not reason, "guard": options.get("guard", settings.guard)}

    def reset(self, goal: Any, seed: int | None, instruction: str | None, resumes: bool = False) -> dict[str, Any]:
        self._controller.reset(goal, seed=seed, instruction=instruction, resumes=resumes)
        return _progress_of(self._controller)

    def instruct(self, instruction: str) -> dict[str, Any]:
        self._controller.instruct(instruction)
        return {}

    def step(self, observation: Any) -> dict[str, Any]:
        return {"action": self._controller.act(observation), **_progress_of(self._controller)}

    def predict(self, observations: Any, committed: Any, delay: int, step: int | None) -> dict[str, Any]:
        return {"chunk": self._controller.predict(observations, committed, delay, step)}

    def check(self, observation: Any) -> dict[str, Any]:
        self._controller.check_vectors(observation)
        return {}


def _progress_of(controller: Controller) -> dict[str, Any]:
    return {"wanted_keys": list(controller.wanted_keys), "chunk": controller.chunk}
