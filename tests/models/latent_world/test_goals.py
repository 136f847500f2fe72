import json
import shutil
from dataclasses import replace
from unittest import mock

import av
import numpy as np
import pytest
import torch
from matplotlib.image import imread
from omegaconf import OmegaConf

import pfp
from pfp.cli.config.compose import compose
from pfp.control.planners import CrossEntropy
from pfp.control.planning import change_planner
from pfp.evaluation.rollouts import roll_out
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.summary import headline
from pfp.runs.description import build_task
from pfp.sim.reaching import Goals
from pfp.tasks.point_maze.task import PointMazeTask
from pfp.tasks.pusht.pose_env import PushTPoseEnv
from pfp.training.initialization.inherited_settings import with_source_settings
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job
from tests.commands import command, metrics, needs_opengl, results, settings, train


def test_training_plans_and_films_the_executed_beside_the_imagined_and_the_goal(run):
    assert results(run / "rollouts/final")["errors"] == [] and "rollout/success_rate" in metrics(run)[-1]
    with av.open(str(run / "rollouts/final/seed-100000.mp4")) as video:
        assert (video.streams.video[0].frames, video.streams.video[0].width) == (7, 3 * 384)
    height, width, _ = imread(run / "rollouts/final/seed-100000-plans.png").shape
    assert height / width == pytest.approx(6 / 4, rel=0.1)  # Three plans of two rows, each three frames and the goal.


def test_a_result_carries_the_success_of_random_actions_on_its_goals(run, tmp_path):
    model = pfp.load(run)
    with mock.patch.object(PushTPoseEnv, "distance", lambda env, state, goal: np.abs(state - goal)[:2].max() / 25):
        played = RolloutSettings(12, videos=0, in_process=True)
        planned = roll_out(model, build_task(model), played, tmp_path)
        change_planner(model, {"name": "random", "spread": 1.0})
        at_random = roll_out(model, build_task(model), played, tmp_path)
    successes = [record.success for record in at_random]
    assert [record.metrics["random_actions_success"] for record in planned] == successes and 0 < sum(successes) < 12
    assert "; random actions" in headline(results(run / "rollouts/final"))


def test_eval_swaps_the_planner_and_an_open_loop_plan_is_the_whole_episode(run, capsys, tmp_path):
    quick = [f"checkpoint={run}", "rollout.episodes=1", "rollout.in_process=true", "rollout.videos=0"]
    swap = ["planner=gradient", "planner.iterations=2", "planner.execute=null", "task.goal_source=random_actions"]
    assert command(capsys, "eval", *quick, *swap, f"out={tmp_path}").code == 0
    planning = results(tmp_path)["model"]["planning"]
    assert (planning["name"], planning["horizon"], "elites" in planning) == ("gradient", 2, False)
    assert results(tmp_path)["episodes"][0]["steps"] == 4
    assert "Did you mean 'samples'" in command(capsys, "eval", *quick, "planner.sample=2").err


def test_the_simulators_state_and_success_flag_do_not_steer_the_planner(run, tmp_path):
    model = pfp.load(run)
    step = PushTPoseEnv.step

    def actions(scrambled):
        sent = []

        def spy(env, action):
            sent.append(action)
            frame, reward, done, cut, outcome = step(env, action)
            if scrambled:
                return {**frame, "state": -frame["state"]}, 9.0, done, cut, {**outcome, "success": True, "score": 1.0}
            return frame, reward, done, cut, outcome

        with mock.patch.object(PushTPoseEnv, "step", spy):
            roll_out(model, build_task(model), RolloutSettings(2, videos=0, in_process=True), tmp_path)
        return sent

    honest = actions(False)
    assert len(honest) == 2 * 12  # Those of the planner, then the random ones.
    np.testing.assert_array_equal(actions(True), honest)


def test_dataset_goals_are_held_out_reachable_and_not_met_at_the_start(run, explored):
    model = pfp.load(run)
    task = build_task(model).for_model(model.description["trained_on"])
    ((states, actions),) = task.goals().recorded
    env = task.env_factory()()
    for seed in range(3):
        frame, info = env.reset(seed=seed)
        first = np.abs(states - frame["state"]).max(axis=1).argmin()
        assert env.distance(frame["state"], info["goal"]["state"]) >= 1
        assert [env.step(action)[-1] for action in actions[first : first + 6]][-1]["final_distance"] == 0
    with pytest.raises(pfp.PfpError, match="no held-out episode longer"):
        replace(task, goal_steps=12).goals()


def test_a_pose_is_reached_within_20_pixels_and_20_degrees_across_the_wrap():
    env = PushTPoseEnv(Goals(), camera=False)
    goal = np.array([100, 100, 200, 200, 0.1])
    offsets = [[12, 0, 0, 15, 0], [13, 0, 0, 16, 0], [0, 0, 0, 0, 6.0], [0, 0, 0, 0, 0.36], [0, 0, 0, 0, 7.0]]
    assert [env.distance(goal + offset, goal) < 1 for offset in offsets] == [True, False, True, False, False]


def test_goals_from_a_file(tmp_path):
    starts = np.array([[-1, -1, 0, 0], [1, 0, 0, 0]])
    np.savez(tmp_path / "goals.npz", start=starts, goal=starts + np.array([0.4, 0, 0, 0]))
    task = PointMazeTask(goal_source="file", goal_file=str(tmp_path / "goals.npz"), stop_at_goal=True)
    env = task.env_factory()()
    assert env.reset(seed=100_001)[0]["state"].tolist() == [1, 0, 0, 0] and env.step(np.zeros(2))[2]
    with pytest.raises(pfp.PfpError, match="would repeat"):
        task.check_seeds(range(3))
    np.savez(tmp_path / "goals.npz", start=starts.astype(object), goal=starts)
    with pytest.raises(pfp.PfpError, match="must be a NumPy"):
        task.goals()


@needs_opengl
def test_explored_data_agrees_with_its_simulator(explored, tmp_path, capsys):
    maze = ["task=point_maze", "task.image_size=32", "task.demo_steps=15", "obs_mode=rgb", "episodes=2", "num_envs=1"]
    assert command(capsys, "collect", *maze, f"out={tmp_path}/maze.zarr").code == 0
    for path in (tmp_path / "maze.zarr", explored):
        assert (checked := command(capsys, "check", f"data_path={path}", "episodes=2")).code == 0, checked


def test_the_human_demonstrations_replay_as_relative_moves(real_data, capsys):
    data = f"data_path={real_data}/pusht_cchi_v7_replay.zarr"
    assert (checked := command(capsys, "check", "task=pusht_pose", data, "episodes=2")).code == 0, checked


@pytest.mark.long
@pytest.mark.parametrize(
    "launcher",
    [[], pytest.param(["grid.launcher=submitit", "+grid.submitit.cluster=local"], marks=pytest.mark.cluster)],
    ids=["local", "submitit"],
)
def test_a_grid_job_is_merged_into_the_row_of_its_step_and_not_run_twice(options, tmp_path, launcher):
    grid = ["grid.episodes=1", "grid.planner=[random]", "grid.goal_source=[state]", "bundle.interval=2ba", *launcher]
    run = train(tmp_path / "run", *options, *grid)
    (found,) = run.glob("grid/step-2/planner=random,goal_source=state/*/results.json")
    assert (results(found.parent)["task"]["goal_source"], results(found.parent)["episodes"][0]["seed"]) == (
        "state",
        50_000,
    )
    # As if the run had been killed after its last checkpoint, while the job went on to another result.
    found.write_text(json.dumps({**results(found.parent), "success_rate": 0.25}))
    shutil.rmtree(run / "final")
    (run / "run.json").write_text(json.dumps({**json.loads((run / "run.json").read_text()), "finished": False}))
    rows = metrics(train(run, *options, *grid))
    assert [row.get("grid/planner=random,goal_source=state/success_rate") for row in rows] == [None, 0.25]
    assert len(list(run.glob("grid/*/*/*"))) == 1


def test_replays_follow_training_episodes_and_leave_the_others_for_goals(options, explored, tmp_path, capsys):
    original = pfp.open_episodes(explored)
    words = ["collect", "task=pusht_pose", "task.demo_steps=8", "obs_mode=rgb", "episodes=6", "num_envs=1"]
    assert command(capsys, *words, f"replay={explored}", f"out={tmp_path}/replays.zarr").code == 0
    replays = pfp.open_episodes(tmp_path / "replays.zarr")
    assert replays.metadata["demonstrator"] == "scripted noisy replays" and list(replays.lengths) == [8] * 6

    states, actions = (np.array([original.read(key, episode) for episode in range(4)]) for key in ("state", "action"))
    replayed = set()
    for episode in range(6):
        gaps = np.abs(states - replays.read("state", episode)[0]).max(axis=2)
        source, step = np.unravel_index(gaps.argmin(), gaps.shape)
        noise = replays.read("action", episode) - actions[source, step : step + 8]
        assert gaps.min() < 0.01 and 0 < noise.std() < actions.std()
        replayed.add(source)

    # Another split would hold out an episode that was replayed.
    for split_seed in range(3):
        data = [f"data_path=[{explored},{tmp_path}/replays.zarr]", f"dataset.split_seed={split_seed}"]
        job = load_job(settings(*options, *data))
        ((held_out,),) = (part.episodes for part in job.data.valid.parts)
        assert held_out not in replayed
    with pytest.raises(pfp.PfpError, match="the noisy replays show 3"):
        load_job(settings(*options, *data, "dataset.max_episodes=2"))
    with pytest.raises(pfp.PfpError, match="holds replays of training episodes"):
        load_job(settings(*options, f"data_path={tmp_path}/replays.zarr")).task.goals()
    alone = load_job(settings(*options, f"data_path={tmp_path}/replays.zarr", f"task.goals_from={explored}"))
    ((goal_states, _),) = alone.task.for_model(build_model(alone).description["trained_on"]).goals().recorded
    np.testing.assert_array_equal(goal_states, states[held_out])

    assert "no training episode of" in command(capsys, *words, f"replay={explored}", "task.demo_steps=13", "out=x").err
    assert "for world models" in command(capsys, "collect", "task=cube", f"replay={explored}", "out=x").err


@pytest.mark.parametrize(("keep_deadline", "lengths"), [(True, [6, 4, 2, 6]), (False, [6, 6, 6, 6])])
def test_each_plan_starts_from_the_rest_of_the_last_and_may_keep_its_deadline(run, keep_deadline, lengths):
    model = pfp.load(run)
    change_planner(model, {"horizon": 3, "keep_deadline": keep_deadline})
    frame, info = PushTPoseEnv(Goals(), camera=True).reset(seed=0)
    robot = pfp.Controller(model, guard=False, warn=False)
    robot.reset(info["goal"])
    guesses = []

    def search(planner, problem, start):
        guesses.append(start[0].clone())
        return start + 0.1

    with mock.patch.object(CrossEntropy, "__call__", search):
        for _ in range(8):
            robot.act(frame)
            assert len(robot.chunk) == len(guesses[-1])
    if keep_deadline:
        with pytest.raises(pfp.PfpError, match="no steps to spare"):
            pfp.Controller(model, latency_steps=1)
    assert [len(guess) for guess in guesses] == lengths
    assert guesses[2][:, 0].tolist() == pytest.approx([0.2, 0.2, 0.1, 0.1, 0, 0][: lengths[2]])


@pytest.mark.parametrize("search", [{}, {"name": "gradient", "samples": 4, "iterations": 2, "rate": 0.3}])
def test_several_cores_share_the_candidates_and_give_the_plan_of_one(run, search):
    model = pfp.load(run)
    change_planner(model, search)
    frame, info = PushTPoseEnv(Goals(), camera=True).reset(seed=0)
    imagine = model.imagine
    calls = []

    def spy(latents, actions):
        calls.append((len(actions), torch.get_num_threads()))
        return imagine(latents, actions)

    plans = []
    threads_before = torch.get_num_threads()
    for threads in (1, 2):
        robot = pfp.Controller(model, guard=False, warn=False)
        robot.reset(info["goal"])
        torch.set_num_threads(threads)
        with mock.patch.object(model, "imagine", spy):
            plans.append(robot.predict(frame))
        assert torch.get_num_threads() == threads and calls[-1] == (model.planning["samples"] // threads, 1)
    torch.set_num_threads(threads_before)
    np.testing.assert_allclose(*plans, atol=1e-4)


def test_fine_tuning_takes_a_stride_that_divides_the_sources_frameskip(run):
    composed = compose("train", ["+experiment=wall_dino_wm", f"load_path={run}"])
    dataset = with_source_settings(OmegaConf.to_container(composed.config), composed.choices)["dataset"]
    assert (dataset["frameskip"], dataset["window_stride"]) == (2, 1)
