"""LIBERO's meshes are a separate download, so its simulator is stood in for. The tests marked `libero` hold the
stand-in and the adapter against the real package."""

import inspect
import sys
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import pfp
from pfp.data.formats.safe_pickle import load_array
from pfp.tasks.libero.env import SUITES, start_files
from pfp.tasks.libero.task import LiberoTask
from tests.commands import command, needs_opengl, results, train

TASKS = ["open_the_drawer", "turn_on_the_stove"]
STAND_IN = '''
from types import SimpleNamespace

import numpy as np

class OffScreenRenderEnv:
    """The gripper's x is the start state's first number, and its y counts the steps. Only the stove succeeds."""
    built = []
    current = [None]  # Whose OpenGL context is.

    def __init__(self, bddl_file_name, camera_heights, camera_widths, ignore_done):
        self.task = open(bddl_file_name).read()
        self.size = camera_heights
        self.closed = False
        self.built.append(self)
        np.random.rand()
        context = SimpleNamespace(make_current=lambda: self.current.append(self))
        self.sim = SimpleNamespace(_render_context_offscreen=SimpleNamespace(gl_ctx=context))
        context.make_current()
        self.sim.model = SimpleNamespace(body_name2id=str, body_pos={}, body_quat={})
        self.robots = [SimpleNamespace(controller=SimpleNamespace(update=lambda force: setattr(self, "aim", self.x)))]
        self.env = SimpleNamespace(fixtures_dict={"stove": SimpleNamespace(root_body="stove_main")})

    def reset(self):
        return self.set_init_state([np.random.rand()])

    def set_init_state(self, init_state):
        self.x = init_state[0]
        self.steps = -1
        return self.step(None)[0]

    def step(self, action):
        assert self.current[-1] is self
        self.steps += 1
        image = np.zeros((self.size, self.size, 3), np.uint8)
        image[-1] = 255
        return {
            "robot0_eef_pos": np.array([self.x, self.steps, 0]), "robot0_eef_quat": np.array([0.8, 0, 0, -0.6]),
            "robot0_gripper_qpos": np.zeros(2), "robot0_joint_pos": np.zeros(7),
            "agentview_image": image, "robot0_eye_in_hand_image": image // 2,
        }, 0, False, {}

    def check_success(self):
        return "stove" in self.task and self.steps > 21

    def close(self):
        assert self.current[-1] is self
        self.closed = True
'''


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    root = tmp_path / "site/libero/libero"
    for number, name in enumerate(TASKS):
        for folder in ("init_files", "bddl_files"):
            (root / folder / "libero_goal").mkdir(parents=True, exist_ok=True)
        torch.save(10 * number + np.arange(3.0)[:, None], root / f"init_files/libero_goal/{name}.pruned_init")
        (root / f"bddl_files/libero_goal/{name}.bddl").write_text(name)
    (root / "assets").mkdir()
    (root / "envs.py").write_text(STAND_IN)
    (root.parent / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(LiberoTask, "packages", ())
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "libero"]:
        del sys.modules[name]


@pytest.fixture
def demos(tmp_path):
    """Upside down, as LIBERO stores them. An image's top row tells its task, demo and step."""
    (tmp_path / "demos").mkdir()
    rng = np.random.default_rng(0)
    for number, name in enumerate(TASKS):
        with h5py.File(tmp_path / f"demos/{name}_demo.hdf5", "w") as file:
            file.create_group("data").attrs.update(bddl_file_name=name, macros_image_convention="opengl")
            for demo in range(2):
                images = np.zeros((6, 16, 16, 3), np.uint8)
                images[:, -1] = (100 * number + 10 * demo + np.arange(6))[:, None, None]
                columns = {"agentview_rgb": images, "eye_in_hand_rgb": images // 2}
                columns.update(ee_states=rng.normal(size=(6, 6)), gripper_states=rng.normal(size=(6, 2)))
                for key, column in columns.items():
                    file[f"data/demo_{demo}/obs/{key}"] = column
                file[f"data/demo_{demo}/actions"] = rng.uniform(-1, 1, (6, 7))
    return tmp_path / "demos"


@needs_opengl
def test_reported_seeds_take_the_fixed_starts_and_others_never_do(stand_in, demos):
    env = LiberoTask().fitted_to(pfp.open_episodes(demos)).env_factory(["agentview_rgb"])()
    resets = [env.reset(seed=100_000 + number) for number in range(6)]
    frames, infos = zip(*resets, strict=True)
    assert [frame["ee_pos"][:2].tolist() for frame in frames] == [[x, 20] for x in (0, 10, 1, 11, 2, 12)]
    assert frames[0]["agentview_rgb"][0].min() == 255, "upright"
    np.testing.assert_allclose(frames[0]["ee_ori"], [2 * np.arccos(-0.6), 0, 0], rtol=1e-6)
    assert [info["goal"]["agentview_rgb"][0, 0, 0] for info in infos[:2]] == [5, 105]
    assert [built.closed for built in type(env._env).built] == [True] * 5 + [False]

    def start_x(seed):
        frame, _ = env.reset(seed=seed)
        return frame["ee_pos"][0]

    after_rebuilding = start_x(50_000)
    without_rebuilding = start_x(50_000)
    of_other_seed = start_x(50_002)
    assert 0 < after_rebuilding == without_rebuilding != of_other_seed < 1


@needs_opengl
def test_a_goal_policy_is_scored_by_task_and_no_start_is_repeated(stand_in, demos, tmp_path, capsys):
    options = ["task=libero", f"data_path={demos}", "goal.source=task", "goal.task_by=task", "max_duration=2ba"]
    rollouts = ["rollout.episodes=0", "rollout.max_steps=3", "rollout.in_process=true"]
    run = train(tmp_path / "run", *options, *rollouts, "rollout.final_episodes=6")
    by_task = results(run / "rollouts/final")["by_label"]["task"]
    assert {name: (score["n_successes"], score["n_episodes"]) for name, score in by_task.items()} == {
        "open_the_drawer": (0, 3),
        "turn_on_the_stove": (3, 3),
    }
    assert "would repeat one" in command(capsys, "eval", f"checkpoint={run}", "rollout.episodes=7").err
    demos.rename(tmp_path / "moved")
    assert "task.goals_from" in command(capsys, "eval", f"checkpoint={run}", "rollout.episodes=2").err


@needs_opengl
def test_two_simulators_in_a_process_each_use_their_own_opengl_context(stand_in):
    make_env = LiberoTask(tasks=TASKS, settling_steps=0).env_factory()
    envs = [make_env(), make_env()]
    for seed in (100_000, 100_002):
        for number, env in enumerate(envs):
            env.reset(seed=seed + number)
        frames = [env.step(np.zeros(7))[0] for env in envs]
    assert [frame["ee_pos"][:2].tolist() for frame in frames] == [[1, 1], [11, 1]]
    for env in envs:
        env.close()


@needs_opengl
def test_a_replay_starts_in_the_state_and_scene_that_the_first_frame_shows(stand_in, demos):
    bodies = '<body name="stove_main" pos="1 2 3" quat="0 0 0 1"/><body name="table"/>'
    with h5py.File(demos / f"{TASKS[0]}_demo.hdf5", "a") as file:
        file["data/demo_0"].attrs["model_file"] = f"<mujoco><worldbody>{bodies}</worldbody></mujoco>"
        file["data/demo_1"].attrs["model_file"] = "<mujoco>"
        for demo in file["data"].values():
            demo["states"] = np.arange(6.0)[:, None]
    episodes = pfp.open_episodes(demos / f"{TASKS[0]}_demo.hdf5")
    task = LiberoTask().fitted_to(episodes)
    env = task.env_factory()()
    frame, _ = env.reset(**task.recorded_start(episodes, 0))
    assert frame["ee_pos"][0] == env._env.aim == 1
    model = env._env.sim.model
    assert list(model.body_pos) == ["stove_main"]
    assert [*model.body_pos["stove_main"], *model.body_quat["stove_main"]] == [1, 2, 3, 0, 0, 0, 1]
    with pytest.raises(pfp.PfpError, match=r"episode 1.*model_file that cannot be read"):
        task.recorded_start(episodes, 1)


@pytest.mark.parametrize("arrives", [True, False])
def test_the_meshes_are_fetched_before_any_work(stand_in, tmp_path, arrives):
    package = tmp_path / "site/libero/libero"
    (package / "assets").rmdir()
    download = f"import os; os.makedirs({str(tmp_path / 'scenes')!r})" if arrives else "print('No connection.')"
    (package / "__init__.py").write_text(f"def get_assets_path():\n    {download}\n    return {str(tmp_path)!r}")
    refusal = pytest.raises(pfp.PfpError, match=r"no meshes in .*No connection\. Try.*rollout\.episodes=0")
    with nullcontext() if arrives else refusal:
        LiberoTask().require_installed()
    assert (tmp_path / "scenes").exists() == arrives


def test_without_the_package_training_works_and_rollouts_name_the_extra(demos, tmp_path):
    options = ["task=libero", f"data_path={demos}", "max_duration=1ba"]
    with pytest.raises(pfp.PfpError, match=r"pfp-robotics\[libero\].*rollout\.final_episodes=0"):
        train(tmp_path / "run", *options)
    assert pfp.load(train(tmp_path / "run", *options, "rollout.episodes=0")).description["task"]["tasks"] == TASKS


def test_tasks_outside_the_suite_are_unused(stand_in):
    def unused(**settings):
        return set(LiberoTask(**settings).unused_settings(["ee_states"], has_data_path=True))

    assert unused(suite="libero_goal", tasks=["of_another_suite"]) == {"tasks", "goals_reading"}
    assert unused(suite="libero_goal", tasks=["of_another_suite", TASKS[0]]) == {"goals_reading"}
    assert unused(tasks=["of_another_suite"]) == {"goals_reading"}


@pytest.fixture
def real(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LIBERO_CONFIG_PATH", str(tmp_path_factory.getbasetemp() / "libero"))


@pytest.mark.libero
@pytest.mark.parametrize("name", SUITES)
def test_tasks_and_start_states_are_the_packages(real, name):
    from libero.libero.benchmark import get_benchmark

    suite = get_benchmark(name)()
    files = start_files()
    assert sorted(LiberoTask(suite=name).schedule.tasks) == sorted(suite.get_task_names())
    for number, task in enumerate(suite.get_task_names()):
        np.testing.assert_array_equal(load_array(files[task]), suite.get_task_init_states(number))
        task_file = files[task].parents[2] / "bddl_files" / name / f"{task}.bddl"
        assert Path(suite.get_task_bddl_file_path(number)).samefile(task_file)


@pytest.mark.libero
def test_the_stand_in_has_the_real_envs_interface(real):
    from libero.libero.envs.env_wrapper import ControlEnv
    from robosuite.utils.transform_utils import quat2axisangle

    names = {}
    exec(STAND_IN, names)
    for name, method in inspect.getmembers(names["OffScreenRenderEnv"], inspect.isfunction):
        assert set(inspect.signature(method).parameters) <= set(inspect.signature(getattr(ControlEnv, name)).parameters)
    np.testing.assert_allclose(quat2axisangle(np.array([0.8, 0, 0, -0.6])), [2 * np.arccos(-0.6), 0, 0])
