"""What a LeRobot copy of a dataset will hold. All that can be refused without reading it through is refused here."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from pfp.core.errors import PfpError
from pfp.core.vocabulary import INSTRUCTION
from pfp.data.columns import classify, kind_name, require_kind
from pfp.data.episodes import NEXT_PREFIX, Episodes
from pfp.data.failures import UnknownMarkError, episode_outcomes
from pfp.data.instructions import find_conflict, is_named_as_sentence_numbers, stored_instructions, with_sentences_in
from pfp.data.marked_by import SUCCESS
from pfp.data.writing.convert import copied_metadata
from pfp.data.writing.lerobot import naming
from pfp.data.writing.lerobot.features import (
    PNG,
    VIDEO,
    Feature,
    camera_features,
    joined_feature,
    success_feature,
    table_feature,
)

log = logging.getLogger(__name__)

_MAX_RATE_DENOMINATOR = 1001  # That of NTSC's rates.
_TIMESTAMP_TOLERANCE = 1e-4  # In seconds.
# LeRobot's own files say these, or they speak of columns and episodes as the source names them.
_REPLACED_METADATA = (
    *("control_hz", "rates", "names", "kinds", "coded_depths", "robot_type", "tasks", "subtasks", "repeated_tasks"),
    *("state_keys", "joined", "not_observed", "masks"),
)


@dataclass(frozen=True)
class LeRobotOptions:
    """The keys of `pfp convert` that only this format has.

    Attributes:
        video: Whether cameras are stored as video, or else as PNG.
        instruction: The task of the steps that have none.
        control_hz: In place of the dataset's.
        asks_for_kinds: Whether a column that may be a camera is refused, or else kept as an array.
    """

    video: bool = True
    instruction: str | None = None
    control_hz: float | None = None
    asks_for_kinds: bool = True


class Plan:
    """The `columns` of `episodes`, as LeRobot will see them.

    Attributes:
        rate: Steps a second. A video needs it as a fraction.
        features: By their names in the copy, without the timestamps and counters that every LeRobot dataset has.
    """

    def __init__(self, episodes: Episodes, columns: Sequence[str], options: LeRobotOptions) -> None:
        if "action" not in columns:
            raise PfpError(
                "A LeRobot dataset needs actions. Name their column with dataset.columns.action=, and have it in any "
                "keep=[...]. Or write zarr."
            )
        if conflict := find_conflict(episodes):
            raise PfpError(conflict.message())
        self.rate = _rate_of(episodes, options.control_hz)
        self._options = options
        self.episodes = episodes
        for name in filter(is_named_as_sentence_numbers, self._without_bookkeeping(columns)):
            self.episodes = with_sentences_in(self.episodes, name)  # The copy numbers its sentences anew.
            if self.episodes.columns[name] != episodes.columns[name]:
                log.info("%s becomes the sentences that its numbers stand for.", name)
        self._outcomes = _outcomes_of(episodes)
        self.features: dict[str, Feature] = {}
        self._add_columns(self._without_bookkeeping(columns))
        self._add_success()
        self._check_instructions()

    def tasks(self, episode: int) -> list[str]:
        """Return each step's instruction. LeRobot needs one for every step, so it may be empty."""
        return [text or self._options.instruction or "" for text in stored_instructions(self.episodes, episode)]

    def attributes(self, episode: int) -> dict[str, Any]:
        attributes = {name: value for name, value in self.episodes.episode_metadata(episode).items() if name != "tasks"}
        if attributes.get(SUCCESS) is None and self._outcomes[episode] is not None:
            attributes[SUCCESS] = self._outcomes[episode]
        return attributes

    def metadata(self) -> dict[str, Any]:
        """Return what pfp knows of the source, and LeRobot's files have no place for."""
        kept = {key: value for key, value in copied_metadata(self.episodes).items() if key not in _REPLACED_METADATA}
        kinds = {}
        for name, feature in self.features.items():
            if len(feature.sources) == 1 and not feature.is_camera:
                kind = classify(self.episodes, feature.sources[0]).kind
                if kind and kind.source in ("key", "metadata"):
                    kinds[name] = kind.value
        return {**kept, "kinds": kinds}

    def _without_bookkeeping(self, columns: Sequence[str]) -> list[str]:
        """Leave out what the copy makes anew: its tasks and, if the source was LeRobot's too, its counters."""
        episodes = self.episodes
        remade = [INSTRUCTION] if INSTRUCTION in columns and not episodes.columns[INSTRUCTION].is_numeric else []
        if "tasks" in episodes.metadata:
            remade += naming.COUNTERS
        if naming.TIMESTAMP in columns and all(map(self._has_nominal_times, range(len(episodes)))):
            remade.append(naming.TIMESTAMP)
        return [name for name in columns if name not in remade]

    def _has_nominal_times(self, episode: int) -> bool:
        column = self.episodes.columns[naming.TIMESTAMP]
        if not column.is_numeric or math.prod(column.shape) != 1:
            return False
        seconds = self.episodes.read(naming.TIMESTAMP, episode).ravel()
        return np.allclose(seconds, np.arange(len(seconds)) / float(self.rate), rtol=0, atol=_TIMESTAMP_TOLERANCE)

    def _add_columns(self, columns: Sequence[str]) -> None:
        episodes = self.episodes
        cameras = [name for name in columns if self._is_camera(name)]
        vectors = [name for name in columns if name not in cameras and kind_name(episodes, name) == "vector"]
        states = naming.state_columns(episodes, vectors)
        observed = {}
        if len(states) == 1 and len(episodes.columns[states[0]].shape) <= 1:
            observed[states[0]] = naming.STATE
        elif states and states != [naming.STATE]:
            self._add(naming.STATE, joined_feature(episodes, states))
        if not cameras and (object_state := naming.object_state_column(vectors)):
            observed[object_state] = naming.ENVIRONMENT_STATE

        for column in columns:
            if column in cameras:
                views = camera_features(episodes, column, self._options.video)
                for index, view in enumerate(views):
                    self._add(naming.camera_name(column) + (f"_{index}" if len(views) > 1 else ""), view)
            else:
                name = observed.get(column) or naming.table_name(column, columns)
                self._add(name, table_feature(episodes, column, as_floats=column in observed or column == "action"))

    def _is_camera(self, column: str) -> bool:
        if column.startswith(NEXT_PREFIX):  # LeRobot shows a policy every camera, and this one shows the future.
            return False
        if self._options.asks_for_kinds and classify(self.episodes, column).may_be(["image"]):
            require_kind(self.episodes, column)
        return kind_name(self.episodes, column) == "image"

    def _add(self, name: str, feature: Feature) -> None:
        if name in self.features:
            first = self.features[name].sources[0]
            raise PfpError(
                f"{self.episodes.path}: {first!r} and {feature.sources[0]!r} would both be written as {name!r}. Rename "
                f"one, as in dataset.columns.other={first}."
            )
        self.features[name] = feature

    def _add_success(self) -> None:
        unknown = self._outcomes.count(None)
        if naming.NEXT_SUCCESS in self.features or unknown == len(self._outcomes):
            return
        if unknown:
            log.info(
                "%d episodes have no outcome, and %s would call them failures. So only meta/episodes has %r.",
                *(unknown, naming.NEXT_SUCCESS, SUCCESS),
            )
        else:
            self.features[naming.NEXT_SUCCESS] = success_feature(self.episodes, self._outcomes)

    def _check_instructions(self) -> None:
        episodes = self.episodes
        lacking = sum(None in stored_instructions(episodes, episode) for episode in range(len(episodes)))
        if self._options.instruction and not lacking:
            raise PfpError(
                f"instruction has no effect, because every episode of {episodes.path} has one. Leave it out."
            )
        if lacking and not self._options.instruction:
            log.info(
                "%d episodes have no instruction, so their task is empty. `pfp convert instruction=` gives one.",
                lacking,
            )

    def announce(self) -> None:
        """Log each way in which the copy differs from its source."""
        changes = [change for name in self.features if (change := self._change_to(name))]
        if changes:
            log.info("For LeRobot, %s.", "; ".join(changes))
        if videos := _named(self.features, VIDEO):
            log.info("Stored as H.264 video, which is lossy: %s.", videos)
        if pictures := _named(self.features, PNG):
            log.info("Stored as PNG, which is exact: %s.", pictures)
        if self.rate.denominator != 1:
            log.info("fps is %g. LeRobot trains on that, though it records only at whole rates.", self.rate)
        if self.episodes.metadata.get("masks"):
            log.info("LeRobot has no filter keys. To copy the episodes of one, set dataset.filter_key.")
        if self.episodes.metadata.get("observed_after_action"):
            log.info("Each observation was stored after its action. pfp allows for that, and LeRobot does not.")

    def _change_to(self, name: str) -> str | None:
        feature = self.features[name]
        if len(feature.sources) != 1:
            return f"{name} joins {', '.join(feature.sources)}" if feature.sources else None
        stored = self.episodes.columns[feature.sources[0]]
        dtype = "uint8" if feature.is_camera else feature.dtype
        is_recast = stored.is_numeric and (stored.dtype.name, stored.shape) != (dtype, feature.shape)
        if name == feature.sources[0]:
            return f"{name} becomes {dtype} {feature.shape}" if is_recast else None
        return f"{feature.sources[0]} becomes {name}" + (f", as {dtype} {feature.shape}" if is_recast else "")


def as_fraction(control_hz: float) -> Fraction:
    return Fraction(control_hz).limit_denominator(_MAX_RATE_DENOMINATOR)


def _rate_of(episodes: Episodes, control_hz: float | None) -> Fraction:
    if control_hz is None and len(episodes.rates) != 1:
        found = f"files of {' and '.join(f'{rate:g}' for rate in episodes.rates)} Hz" if episodes.rates else "no rate"
        raise PfpError(
            f"{episodes.path} has {found}, and a LeRobot dataset needs one fps. Give its steps a second, as in "
            "dataset.control_hz=10."
        )
    return as_fraction(control_hz or episodes.rates[0])


def _outcomes_of(episodes: Episodes) -> list[bool | None]:
    try:
        return episode_outcomes([episodes])
    except UnknownMarkError as error:
        log.info("%s The marks are copied as they are.", error.problem)
        return [None] * len(episodes)


def _named(features: Mapping[str, Feature], dtype: str) -> str:
    return ", ".join(name for name, feature in features.items() if feature.dtype == dtype)
