"""A Controller whose model is the file of `pfp export`. It needs no torch."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.control.arrivals import BACKGROUND_TAKES_NO_LATENCY, Arrival, FromThread
from pfp.control.executor import CHUNKINGS, History, stacked_commitments
from pfp.control.guard import Guard
from pfp.control.guarded import GuardedController
from pfp.control.slots import SlotController
from pfp.core import randomness
from pfp.core.errors import PfpError, require_choice, require_count, suggest
from pfp.core.processes import usable_cores
from pfp.core.vocabulary import as_sentence
from pfp.deploy.exported_file import ON_THE_CPU, ExportedPolicy
from pfp.deploy.facts import PolicyFacts


class ExportedController(GuardedController):
    """Runs an export on one robot, with all of a `Controller`'s methods, and its actions for the same seed.

    The keywords that it shares with a Controller mean the same. The clamp is the one that was exported.

    Args:
        background: None computes the next chunk in a thread if the policy can.
        chunking: `realtime` needs a policy that was trained with `model.max_delay`. None is that, or else `blend`.
        threads: onnxruntime's. None leaves one core to the control loop.
        providers: onnxruntime's, in their order.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        seed: int = 0,
        *,
        latency_steps: int = 0,
        guard: bool = True,
        warn: bool = True,
        ensemble: bool | None = None,
        background: bool | None = False,
        chunking: str | None = None,
        threads: int | None = None,
        providers: Sequence[str] = ON_THE_CPU,
    ) -> None:
        threads = max(1, usable_cores() - 1) if threads is None else threads
        require_count("threads", threads)
        policy = ExportedPolicy(Path(path).expanduser(), threads, providers)
        summary = policy.summary
        reason = BACKGROUND_TAKES_NO_LATENCY if latency_steps else summary.why_no_background(ensemble)
        if background and reason:
            raise PfpError(reason)
        background = background is not False and not reason

        def encode_state(state: NDArray) -> NDArray:
            return policy.side_graphs["encode_state"](state=state[None])[0]

        arrival = FromThread() if background else Arrival()
        is_ensemble = summary.ensemble if ensemble is None else ensemble
        super().__init__(
            _ExportedSlots(policy, arrival, latency_steps, is_ensemble, chunking),
            Guard(summary, guard, encode_state) if guard or warn else None,
            summary.spec.vectors,
            seed,
            warn=warn,
            background=background,
        )
        self.facts = PolicyFacts.from_summary(summary, policy.bundle_hash)


class _ExportedSlots(SlotController):
    def __init__(
        self, policy: ExportedPolicy, arrival: Arrival, latency_steps: int, is_ensemble: bool, chunking: str | None
    ) -> None:
        self._policy = policy
        self._chunking = chunking or ("realtime" if policy.max_delay else "blend")
        require_choice("chunking", self._chunking, CHUNKINGS)
        if self._chunking == "realtime" and not policy.max_delay:
            raise PfpError(
                "chunking=realtime needs gradients, which an export has not, or a policy that was trained with "
                "model.max_delay. This one takes blend or switch."
            )
        summary = policy.summary
        meanings = summary.data_description.action.meanings
        super().__init__(summary.spec, meanings, summary.n_action_steps, arrival, latency_steps, is_ensemble)

    def predict_within_limits(self, histories: Sequence[History], rng_keys: NDArray[np.int64]) -> NDArray:
        policy = self._policy
        inputs = self._inputs_of(histories, self.spec)
        if "noise" in policy.graph.input_shapes:
            shape = policy.graph.input_shapes["noise"][1:]
            inputs["noise"] = randomness.normal(rng_keys, "sampling", math.prod(shape)).reshape(-1, *shape)
        committed, delay, overlap = stacked_commitments([history.commitment for history in histories], self.spec)
        is_shown = self._chunking == "realtime"
        chunks = policy.graph(**inputs, committed=committed, delay=delay if is_shown else np.zeros_like(delay))
        if self._chunking == "switch" or not overlap.any():
            return chunks
        blended = policy.side_graphs["blend"](chunks=chunks, committed=committed, delay=delay, overlap=overlap)
        return np.where((is_shown & (delay <= policy.max_delay))[:, None, None], chunks, blended)

    def _average(self, actions: Sequence[NDArray]) -> NDArray:
        weights = self._policy.ensemble_weights[len(actions) - 1]
        return self._policy.side_graphs["average"](actions=np.array(actions), weights=weights)

    def _embed(self, instruction: object) -> NDArray:
        known = self._policy.instructions
        sentence = as_sentence(instruction)
        if sentence not in known.row_of:
            raise PfpError(
                f"An export has no text model, and this one lacks the sentence {sentence!r:.200}. "
                f"{suggest(sentence, known.sentences):.600} To add one, give it to `pfp export` as instructions=."
            )
        return known.vectors[known.row_of[sentence]]
