"""What the robot was told to do in each step, wherever a format keeps that."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.vocabulary import INSTRUCTION, Vocabulary, as_sentence, wording_of
from pfp.data.episodes import Column, Episodes
from pfp.data.views import EpisodesView

_TASK_INDEX = "task_index"
_LISTED_TASKS = "tasks"  # The attribute in which LeRobot lists an episode's sentences.
_SUBTASK_INDEX = "subtask_index"
_NUMBERS_OF_TASKS = re.compile(r"task_index|annotation\..+")  # The second are GR00T's columns.


class NoInstructions(PfpError):
    """No episode has any. `problem` says so, without the advice to train with no language encoder."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem = problem


def read_instructions(episodes: Episodes, episode: int) -> list[str]:
    """Return an episode's sentence for each step, or refuse an episode that lacks any."""
    stored = stored_instructions(episodes, episode)
    if None in stored:
        raise _lacks_instruction(episodes, episode)
    sentences = {text: as_sentence(text) for text in set(stored)}
    return [sentences[text] for text in stored]


def stored_instructions(episodes: Episodes, episode: int) -> list[str | None]:
    """Return an episode's text for each step, or None for a step that has none."""
    if episodes.has(INSTRUCTION):
        if episodes.require(INSTRUCTION).is_numeric:
            return [None] * int(episodes.lengths[episode])
        return [_as_text(stored) for stored in episodes.read(INSTRUCTION, episode).ravel().tolist()]
    if _has_task_index(episodes):  # It may change within an episode.
        return _looked_up(episodes, _TASK_INDEX, episode)
    return [_as_text(_of_whole_episode(episodes, episode))] * int(episodes.lengths[episode])


def distinct_instructions(episodes: Episodes) -> set[str]:
    """Collect a dataset's sentences, and refuse one whose records of them disagree."""
    if conflict := find_conflict(episodes):
        raise PfpError(conflict.message())
    return {sentence for episode in range(len(episodes)) for sentence in read_instructions(episodes, episode)}


def listed_tasks(episodes: Episodes, episode: int) -> list[str]:
    """Return the sentences that LeRobot's list of episodes gives this one."""
    listed = episodes.episode_metadata(episode).get(_LISTED_TASKS) or []
    return [text for text in map(_as_text, listed if isinstance(listed, list) else [listed]) if text]


@dataclass(frozen=True)
class Conflict:
    """How LeRobot's two records of the instructions disagree, and the `key=value` words that would settle it."""

    problem: str
    by_list: str | None
    by_rows: str | None

    def message(self, *further_words: str) -> str:
        choices = {"meta/episodes": self.by_list, _TASK_INDEX: self.by_rows}
        advice = [
            f"If {record} is right, set {' '.join([word, *further_words])}." for record, word in choices.items() if word
        ]
        return " ".join([self.problem, *(advice or [f"Correct {_TASK_INDEX} or the list of tasks in meta/."])])


def find_conflict(episodes: Episodes) -> Conflict | None:
    """Compare each row's `task_index` with its episode's listed tasks. A merge often renumbers only one of them."""
    if episodes.has(INSTRUCTION) or not _has_task_index(episodes):
        return None
    repeated = episodes.metadata.get("repeated_tasks", {})
    problems = []
    is_list_enough = True
    are_rows_enough = True
    for episode, number in enumerate(episodes.numbers):
        listed = listed_tasks(episodes, episode)
        by_row = set(_looked_up(episodes, _TASK_INDEX, episode))
        if episodes.episode_metadata(episode).get(_LISTED_TASKS) == [""] and by_row == {None}:
            continue  # Both say that it has no instruction.
        agrees = _are_among(by_row, listed)
        indices = {str(int(index)) for index in np.unique(episodes.read(_TASK_INDEX, episode))} if repeated else set()
        if None in by_row:
            problems.append(f"episode {number} has a {_TASK_INDEX} that meta/ gives no sentence")
        elif listed and not agrees:
            by_index = min(map(str, by_row))
            problems.append(f"episode {number} is listed as {listed[0]!r}, but its {_TASK_INDEX} says {by_index!r}")
        elif not listed and (ambiguous := indices.intersection(repeated)):
            index = min(ambiguous)
            problems.append(
                f"episode {number} has the {_TASK_INDEX} {index}, which stands for all of {repeated[index]}"
            )
        is_list_enough &= len(listed) == 1 or agrees
        are_rows_enough &= None not in by_row and not indices.intersection(repeated)
    if not problems:
        return None
    key = f"dataset.columns.{INSTRUCTION}"
    return Conflict(
        f"{episodes.path}: {problems[0]}. That leaves {len(problems)} of {len(episodes)} episodes in doubt.",
        by_list=f"{key}={_LISTED_TASKS}" if is_list_enough else None,
        by_rows=f"{key}={_TASK_INDEX}" if are_rows_enough else None,
    )


def _as_text(stored: object) -> str | None:
    text = stored.decode() if isinstance(stored, bytes) else stored
    return text if isinstance(text, str) and text.strip() else None


def _has_task_index(episodes: Episodes) -> bool:
    return bool(episodes.metadata.get("tasks")) and episodes.has(_TASK_INDEX)


def _looked_up(episodes: Episodes, column: str, episode: int) -> list[str | None]:
    """Give each step the sentence that its number in `column` stands for."""
    sentence_of = episodes.metadata.get("subtasks" if column == _SUBTASK_INDEX else "tasks", {})
    numbers = episodes.read(column, episode).ravel().tolist()
    sentences = {number: _as_text(sentence_of.get(f"{number:.0f}")) for number in set(numbers) if number % 1 == 0}
    return [sentences.get(number) for number in numbers]


def _are_among(texts: Iterable[str | None], listed: Iterable[str]) -> bool:
    wordings = set(map(wording_of, listed))
    return all(text is not None and wording_of(text) in wordings for text in texts)


def _of_whole_episode(episodes: Episodes, episode: int) -> object:
    attributes = _attributes_of(episodes, episode)
    if INSTRUCTION in attributes:
        return attributes[INSTRUCTION]
    if "problem_info" in attributes:  # LIBERO's. Some of its files quote the sentence.
        return "".join(json.loads(attributes["problem_info"]).get("language_instruction", "")).strip('"')
    listed = listed_tasks(episodes, episode)
    return listed[0] if len(listed) == 1 else None


def _attributes_of(episodes: Episodes, episode: int) -> dict:
    return {**episodes.metadata.get("file_attributes", {}), **episodes.episode_metadata(episode)}


def _lacks_instruction(episodes: Episodes, episode: int) -> PfpError:
    if episodes.has(INSTRUCTION) and episodes.require(INSTRUCTION).is_numeric:
        return PfpError(
            f"{episodes.path}: the column of instructions holds numbers, and the dataset has no list of tasks that "
            "they are known to stand for. language.encoder needs a column or an attribute of sentences."
        )
    lacking = [number for other, number in enumerate(episodes.numbers) if None in stored_instructions(episodes, other)]
    problem = f"{episodes.path}: episode {episodes.numbers[episode]} lacks an instruction, which the policy reads."
    if len(lacking) < len(episodes):
        return PfpError(
            f"{problem} That is so in {len(lacking)} of {len(episodes)}. {episodes.advice_to_exclude(lacking)}."
        )
    texts = [name for name, column in episodes.columns.items() if not column.is_numeric and name != INSTRUCTION]
    texts += [name for name, value in episodes.episode_metadata(episode).items() if _as_text(value)]
    other = f" If {texts[0]!r} holds them, set dataset.columns.{INSTRUCTION}={texts[0]}." if texts else ""
    without = "language.encoder=null" + (" dataset.ignore_instructions=true" if texts else "")
    return NoInstructions(
        f"{problem} pfp reads LeRobot's tasks, LIBERO's problem_info, and an episode's attribute or a column of text "
        f"called `{INSTRUCTION}`.{other}",
        f"To train without instructions, set {without}.",
    )


def with_sentences_in(episodes: Episodes, name: str) -> Episodes:
    """Make `name` a column of text, if it is an attribute of the episodes or holds the numbers of sentences."""
    if episodes.has(name):
        return _SentenceColumn(episodes, name) if _holds_sentence_numbers(episodes, name) else episodes
    is_attribute = any(name in _attributes_of(episodes, episode) for episode in range(len(episodes)))
    return _SentenceColumn(episodes, name) if is_attribute else episodes


def is_named_as_sentence_numbers(column: str) -> bool:
    return column == _SUBTASK_INDEX or bool(_NUMBERS_OF_TASKS.fullmatch(column))


def _holds_sentence_numbers(episodes: Episodes, name: str) -> bool:
    column = episodes.require(name)
    if not column.is_numeric or np.prod(column.shape) != 1:
        return False
    if name == _SUBTASK_INDEX:
        return bool(episodes.metadata.get("subtasks"))
    if not episodes.metadata.get("tasks"):
        return False
    # Any other column may count something else, unless the list of episodes bears it out.
    return bool(_NUMBERS_OF_TASKS.fullmatch(name)) or all(
        _are_among(set(_looked_up(episodes, name, episode)), listed_tasks(episodes, episode))
        for episode in range(len(episodes))
    )


class _SentenceColumn(EpisodesView):
    """A view of `source` in which the column `name` holds each step's sentence, or "" where there is none."""

    def __init__(self, source: Episodes, name: str) -> None:
        super().__init__(source)
        self._name = name
        self.columns[name] = Column((), np.dtype(object))

    def __reduce__(self) -> tuple:
        return type(self), (self._source, self._name)

    def files(self, column: str, episode: int) -> Iterable[Path]:
        return super().files(column, episode) if self._source.has(column) else []

    def _read(self, column: str, episode: int, start: int, stop: int) -> NDArray:
        if column != self._name:
            return super()._read(column, episode, start, stop)
        return np.array([text or "" for text in self._texts(episode)[start:stop]], object)

    def _texts(self, episode: int) -> list[str | None]:
        source = self._source
        length = int(self.lengths[episode])
        if source.has(self._name):
            return _looked_up(source, self._name, episode)
        if self._name != _LISTED_TASKS:
            return [_as_text(_attributes_of(source, episode).get(self._name))] * length
        listed = listed_tasks(source, episode)
        if len(listed) == 1:
            return [listed[0]] * length
        by_step = stored_instructions(source, episode)  # Only the rows say when each of several is meant.
        return by_step if not listed or _are_among(set(by_step), listed) else [None] * length


@dataclass(frozen=True)
class InstructionColumn:
    """The (d,) vector of each row of a table, kept once for each sentence."""

    vectors: NDArray[np.float32]
    sentence_of_row: NDArray[np.int32]

    def __getitem__(self, rows: NDArray) -> NDArray:
        return self.vectors[self.sentence_of_row[rows]]


def load_instructions(episodes: Episodes, vocabulary: Vocabulary) -> tuple[InstructionColumn, list[str]]:
    """Return a dataset's instructions, and for each episode a text that differs whenever they do."""
    if episodes.metadata.get("unlabelled"):  # Like a video's state, it is a stand-in that the model must not read.
        return InstructionColumn(vocabulary.vectors, np.zeros(episodes.lengths.sum(), np.int32)), [""] * len(episodes)

    rows_by_episode = []
    summaries = []
    for episode in range(len(episodes)):
        sentences = read_instructions(episodes, episode)
        for unknown in vocabulary.unknown(sentences):
            raise PfpError(f"{episodes.path} has an instruction that the run did not begin with: {unknown!r}.")
        rows = np.array([vocabulary.row_of[sentence] for sentence in sentences], np.int32)
        rows_by_episode.append(rows)
        summaries.append(repr([(int(step), sentences[step]) for step in np.flatnonzero(np.diff(rows, prepend=-1))]))
    return InstructionColumn(vocabulary.vectors, np.concatenate(rows_by_episode)), summaries
