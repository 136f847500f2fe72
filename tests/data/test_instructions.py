"""Where a dataset keeps its instructions, and data that has several."""

import json

import numpy as np
import pyarrow as pa
import pytest

import pfp
from pfp.data.instructions import read_instructions
from pfp.training.job import load_job
from tests.commands import command, settings
from tests.data.advice import advised
from tests.recordings import Take, add_column, joint_values, write_lerobot, write_parquet
from tests.test_language import write

OPEN = "Open the drawer."
CLOSE = "Close the drawer."


def with_tasks(path, listed, indices, tasks=((0, OPEN), (1, CLOSE))):
    """Write episodes with these `listed` sentences, whose rows have these task `indices`."""
    write_lerobot(path, [Take(number) for number in range(len(listed))])
    entries = [{"episode_index": number, "length": 12, "tasks": texts} for number, texts in enumerate(listed)]
    (path / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, entries)))
    (path / "meta/tasks.jsonl").write_text("\n".join(json.dumps({"task_index": n, "task": text}) for n, text in tasks))
    return add_column(path, "task_index", lambda number: np.resize(np.repeat(indices[number], 6), 12))


def with_sentences(path, sentences, first=0, **columns):
    episodes = []
    for number in range(len(sentences)):
        poses = joint_values(first + number, range(13))
        more = {name: np.full((12, 1), values[number], np.float32) for name, values in columns.items()}
        episodes.append({"state": poses[:-1], "action": poses[1:], **more})
    return write(path, episodes, sentences)


def job_of(path, *overrides):
    return load_job(settings("task=real", "backbone=state", f"data_path={path}", *overrides))


def sentences_of(model):
    return model.spec.language and set(model.spec.language.sentences)


def test_several_instructions_are_followed_or_ignored_only_when_asked(tmp_path, terminal):
    words = ["backbone=state", f"data_path={with_sentences(tmp_path / 'a', [OPEN, CLOSE] * 2)}"]
    models = terminal.after_each_advice(*words, match="2 different instructions.*Close the drawer")
    assert list(map(sentences_of, models)) == [{OPEN, CLOSE}, None]
    tuning = terminal.refusal(words[1], f"load_path={terminal.last_run}")
    assert advised(tuning) == [["dataset.ignore_instructions=true"]]


@pytest.mark.parametrize(
    ("sentences", "overrides"),
    [
        ([OPEN, "open  the drawer", OPEN, None], []),
        ([OPEN, CLOSE] * 2, ["dataset.episodes=[0,2]"]),
        ([OPEN, CLOSE] * 2, ["goal.source=future"]),
        ([OPEN, CLOSE] * 2, ["goal.source=task", "goal.task_by=instruction"]),
        ([OPEN, CLOSE] * 2, ["obs_keys=[state,which]"]),
        ([f"put the {food} in the bowl on the left" for food in ("pear", "red apple", "egg", "salt")], []),
    ],
)
def test_one_task_and_tasks_that_are_told_apart_need_no_key(tmp_path, sentences, overrides):
    assert job_of(with_sentences(tmp_path / "a", sentences, which=[0, 1, 0, 1]), *overrides).spec.language is None


@pytest.mark.parametrize(
    ("sentences", "overrides"),
    [
        ([OPEN, CLOSE] * 2, ["goal.source=task"]),
        ([OPEN, CLOSE] * 2, ["obs_keys=[state,which]"]),
        ([OPEN, "Wipe the table.", "Stack the cups.", "Wave."], []),
        ([f"put the {food} in the bowl on the left" for food in ("pear", "egg") * 2], []),
    ],
)
def test_what_does_not_tell_tasks_apart_is_no_excuse(tmp_path, sentences, overrides):
    with pytest.raises(pfp.PfpError, match="different instructions"):
        job_of(with_sentences(tmp_path / "a", sentences, which=[0, 0, 1, 1]), *overrides)


def test_a_mix_of_two_tasks_is_refused_but_the_stages_of_one_task_are_not(tmp_path):
    mix = f"[{with_sentences(tmp_path / 'a', [OPEN] * 2)},{with_sentences(tmp_path / 'b', [CLOSE] * 2, first=2)}]"
    with pytest.raises(pfp.PfpError, match="2 different instructions"):
        job_of(mix)
    assert job_of(mix, "goal.source=task").spec.goal
    assert job_of(with_tasks(tmp_path / "c", [[OPEN, CLOSE]] * 3, [[0, 1]] * 3)).spec.language is None


def test_real_captions_need_no_key(real_data, caplog):
    assert job_of(real_data / "gr00t_picknplace").spec.language is None
    assert "taken for captions of one task" in caplog.text


def test_episodes_without_an_instruction_can_be_left_out(tmp_path, terminal):
    path = with_sentences(tmp_path / "a", [OPEN, None, CLOSE, "", OPEN, CLOSE])
    assert advised(terminal.refusal("backbone=state", f"data_path={path}")) == [["dataset.ignore_instructions=true"]]
    words = ["backbone=state", f"data_path={path}", "language.encoder=one_hot", "dataset.exclude_episodes=[5]"]
    (model,) = terminal.after_each_advice(*words, match=r"dataset.exclude_episodes=\[1,3,5\]")
    assert sentences_of(model) == {OPEN, CLOSE}


def test_a_stale_task_index_is_settled_by_either_record(tmp_path, terminal):
    path = with_tasks(tmp_path / "a", [[OPEN]] * 2 + [[CLOSE]] * 2, [0] * 4)
    models = terminal.after_each_advice("backbone=state", f"data_path={path}", match="episode 2 is listed as 'Close")
    assert list(map(sentences_of, models)) == [{OPEN, CLOSE}, {OPEN}, None]


@pytest.mark.parametrize(
    ("listed", "indices", "tasks", "ways"),
    [
        ([[OPEN], [CLOSE]], [1, 0], [(0, OPEN), (1, CLOSE)], ["tasks", "task_index"]),
        ([[OPEN], [CLOSE]], [0, 7], [(0, OPEN), (1, CLOSE)], ["tasks"]),
        ([[OPEN], [CLOSE]], [0, 0], [(0, OPEN), (0, CLOSE)], ["tasks"]),
        ([[], []], [0, 0], [(0, OPEN), (0, CLOSE)], []),
        ([[OPEN, "valid"], [CLOSE, "valid"]], [0, 0], [(0, OPEN), (1, CLOSE)], ["task_index"]),
    ],
    ids=["swapped", "unknown", "repeated", "repeated and unlisted", "several listed"],
)
def test_only_a_record_that_covers_every_episode_is_advised(tmp_path, listed, indices, tasks, ways):
    path = with_tasks(tmp_path, listed, indices, tasks)
    with pytest.raises(pfp.PfpError, match="task_index") as refusal:
        job_of(path, "language.encoder=one_hot")
    assert advised(str(refusal.value)) == [[f"dataset.columns.instruction={way}"] for way in ways]
    for way in ways:
        episodes = pfp.open_episodes(path, columns={"instruction": way})
        expected = [texts[0] for texts in listed] if way == "tasks" else [dict(tasks)[index] for index in indices]
        assert [read_instructions(episodes, episode)[-1] for episode in (0, 1)] == expected


def test_a_reworded_task_stops_no_policy_that_is_not_told_it(tmp_path):
    assert job_of(with_tasks(tmp_path, [["Pull it."]] * 2, [0, 0])).spec.language is None


def test_a_column_of_numbers_is_looked_up_only_where_it_counts_sentences(tmp_path, capsys):
    path = with_tasks(tmp_path / "a", [[OPEN]] * 2, [0, 0])
    for name in ("annotation.human.step", "phase"):
        add_column(path, name, lambda number: np.repeat([1, 0], 6))
    column = "dataset.columns.instruction=annotation.human.step"
    assert command(capsys, "convert", f"data_path={path}", column, f"out={tmp_path}/copy.zarr").code == 0
    assert read_instructions(pfp.open_episodes(tmp_path / "copy.zarr"), 1) == [CLOSE] * 6 + [OPEN] * 6
    mix = f"[{path},{with_sentences(tmp_path / 'b', ['Wave.'], first=2)}]"
    job = job_of(mix, f"+{column}", "+dataset.columns.state=observation.state", "language.encoder=one_hot")
    assert sentences_of(job) == {OPEN, CLOSE, "Wave."}
    with pytest.raises(pfp.PfpError, match="holds numbers"):
        job_of(path, "+dataset.columns.instruction=phase", "language.encoder=one_hot")


def test_subtasks_have_a_list_of_their_own(tmp_path):
    path = add_column(write_lerobot(tmp_path, [Take(0)], version="v3.0"), "subtask_index", lambda _: np.zeros(12, int))
    write_parquet(path / "meta/tasks.parquet", pa.table({"task_index": [0], "__index_level_0__": ["Tidy up."]}))
    write_parquet(path / "meta/subtasks.parquet", pa.table({"subtask_index": [0], "subtask": [OPEN]}))
    assert set(read_instructions(pfp.open_episodes(path, columns={"instruction": "subtask_index"}), 0)) == {OPEN}


@pytest.mark.parametrize("name", ["language_instruction", "task"])
def test_instructions_under_another_usual_name_are_noticed(tmp_path, terminal, name):
    with pfp.Recorder(tmp_path / "a", 10) as recorder:
        for number, sentence in enumerate([OPEN, CLOSE] * 2):
            poses = joint_values(number, range(13))
            for step in range(12):
                recorder.add({"state": poses[step]}, poses[step + 1])
            recorder.end_episode(**{name: sentence})
    models = terminal.after_each_advice("backbone=state", f"data_path={tmp_path / 'a'}", match="2 different instr")
    assert list(map(sentences_of, models)) == [{OPEN, CLOSE}, None]


def test_sentences_under_another_name_are_offered(tmp_path, terminal):
    path = add_column(write_lerobot(tmp_path / "a", [Take(0), Take(1)]), "prompt", lambda number: [f"Go {number}"] * 12)
    words = ["backbone=state", f"data_path={path}", "language.encoder=one_hot"]
    models = terminal.after_each_advice(*words, match="episode 0 lacks an instruction")
    assert list(map(sentences_of, models)) == [{"Go 0", "Go 1"}, None]
