"""What the robot was told to do in each step, wherever a format keeps that."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.vocabulary import INSTRUCTION, Vocabulary, as_sentence
from pfp.data.episodes import Episodes


def read_instructions(episodes: Episodes, episode: int) -> list[str]:
    """Return an episode's sentence for each step, or refuse an episode that lacks any."""
    stored = _by_step(episodes, episode) or [_of_whole_episode(episodes, episode)] * int(episodes.lengths[episode])
    texts = {text: text.decode() if isinstance(text, bytes) else text for text in set(stored)}
    if not all(isinstance(text, str) and text.strip() for text in texts.values()):
        raise PfpError(
            f"{episodes.path}: episode {episodes.numbers[episode]} lacks an instruction, which language.encoder needs. "
            "pfp reads LeRobot's tasks, LIBERO's problem_info, and an episode's attribute or a column of text called "
            "`instruction`. To name another column, set dataset.columns.instruction=NAME."
        )
    sentences = {raw: as_sentence(text) for raw, text in texts.items()}
    return [sentences[raw] for raw in stored]


def distinct_instructions(episodes: Episodes) -> set[str]:
    return {sentence for episode in range(len(episodes)) for sentence in read_instructions(episodes, episode)}


def _by_step(episodes: Episodes, episode: int) -> list | None:
    if episodes.has(INSTRUCTION):
        return episodes.read(INSTRUCTION, episode).ravel().tolist()
    sentence_of_index = episodes.metadata.get("tasks")
    if sentence_of_index and episodes.has("task_index"):  # LeRobot's, which may change within an episode.
        return [sentence_of_index.get(str(int(index))) for index in episodes.read("task_index", episode).ravel()]
    return None


def _of_whole_episode(episodes: Episodes, episode: int) -> str | None:
    attributes = {**episodes.metadata.get("file_attributes", {}), **episodes.episode_metadata(episode)}
    if INSTRUCTION in attributes:
        return attributes[INSTRUCTION] if isinstance(attributes[INSTRUCTION], str) else None
    if "problem_info" in attributes:  # LIBERO's. Some of its files quote the sentence.
        return "".join(json.loads(attributes["problem_info"]).get("language_instruction", "")).strip('"')
    tasks = attributes.get("tasks") or []
    return tasks[0] if len(tasks) == 1 else None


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
