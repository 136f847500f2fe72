"""The docs' commands, run at a tiny size, and their links. Those of extending.md run in cli/test_plugins.py."""

import ast
import json
import re
import shlex
import shutil

import numpy as np
import pytest
from omegaconf import OmegaConf

import pfp
from pfp.cli.config.compose import compose
from pfp.core.config_keys import flatten
from pfp.core.registry import BUILT_IN
from pfp.evaluation.video import VideoWriter
from pfp.testing.model import synthetic_episodes
from tests import datasets, pretrained
from tests.commands import QUICK_ROLLOUTS, ROOT, TINY, command, execute, metrics, needs_opengl, results, settings

METHOD_PAGES = sorted((ROOT / "docs/methods").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *METHOD_PAGES]
SCRIPTS = {"composer train/train.py": "pfp train", "python eval/eval.py": "pfp eval"}
CLOUD_EXPERIMENTS = {"+experiment=real_pcd", "+experiment=gentle", "+experiment=can_flow"}
EXPERIMENTS_WITHOUT_SIMULATOR = {"+experiment=real_pcd", "+experiment=gentle"}
NO_ROLLOUTS = ["rollout.episodes=0", "rollout.final_episodes=0"]
NO_WORKERS_OR_VIDEOS = ["rollout.in_process=true", "rollout.videos=0"]


def small_settings(name, arguments):
    """List the overrides that make a command quick. pfp refuses any that would have no effect on it."""
    if name == "eval" and not any(word.startswith("data_path=") for word in arguments):
        return ["rollout.episodes=2", "rollout.max_steps=6", *NO_WORKERS_OR_VIDEOS]
    if name != "train":
        return []

    observes_clouds = CLOUD_EXPERIMENTS.intersection(arguments)
    small = [word for word in TINY if observes_clouds or not word.startswith("dataset.n_points=")]
    if any(word.startswith("+experiment=pusht") for word in arguments):  # They hold no episode out.
        small.remove("validation.interval=10ba")
    small.append("max_duration=2ba")
    if {"task=real", "rollout.episodes=0", *EXPERIMENTS_WITHOUT_SIMULATOR}.isdisjoint(arguments):
        small += [*QUICK_ROLLOUTS, *NO_WORKERS_OR_VIDEOS]
    return small


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each line that runs pfp on one rank."""
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    for script, equivalent in SCRIPTS.items():
        text = text.replace(script, equivalent)
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("pfp ")]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, pusht_data):
    """Run commands in an empty folder, each with its `small_settings` and the overrides given under its name."""
    shutil.copytree(pusht_data, tmp_path / "data/pusht")
    monkeypatch.setenv("PFP_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)

    def run(lines, **smaller):
        assert lines
        for name, *arguments in lines:
            given = smaller.get(name, [])
            small = small_settings(name, [*arguments, *given])
            added = {word.partition("=")[0]: word for word in [*small, *given]}
            kept = [word for word in arguments if word.partition("=")[0] not in added]
            outcome = command(capsys, name, *kept, *added.values())
            assert outcome.code == 0, (name, arguments, outcome)

    return run


def test_the_readme(run, tmp_path, arm_data):
    shutil.copytree(arm_data, "demos.zarr")
    run(commands("README.md"))
    assert results(next(tmp_path.glob("ckpt/pusht/eval/*")))["n_episodes"] == 2
    names = {"observation": {key: values[0] for key, values in datasets.arm_episodes()[0].items()}}
    exec(blocks("README.md", "python")[0], names)
    assert np.isfinite(names["action"]).sum() == 10


@pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
@pytest.mark.slow
def test_the_tutorial(run, tmp_path):
    run(commands("docs/tutorial.md"), collect=["episodes=3", "num_envs=1"])
    (played,) = tmp_path.glob("ckpt/first/eval/*/results.json")
    assert results(played.parent)["n_episodes"] == 2
    assert (tmp_path / "ckpt/first/curves.png").exists()
    assert len(list(tmp_path.glob("ckpt/first/eval/*/action_errors.json"))) == 1

    names = {}
    exec(blocks("docs/tutorial.md", "python")[0], names)
    assert np.isfinite(names["action"]).sum() == 10


@pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
def test_driving_and_diagnosing(run, tmp_path):
    run([["train", "+experiment=pusht_flow", "run_name=pusht", "rollout.episodes=0"]])
    diagnosing = [[*line, "run_name=pusht", "robot_episodes=rehearsal.zarr"] for line in commands("docs/diagnosing.md")]
    run(
        [*commands("docs/driving.md"), *diagnosing],
        run=["seconds=0.2", "guard=false"],
        diagnose=["replays=0", "rollouts=1"],
    )
    assert pfp.open_episodes("rehearsal.zarr").lengths.tolist() == [2, 2]
    assert results(next(tmp_path.glob("ckpt/pusht/eval/*")))["chunking"] == "realtime"
    assert json.loads((tmp_path / "policy/config.json").read_text())["type"] == "pfp"
    assert "Robot episode 1" in next(tmp_path.glob("ckpt/pusht/diagnosis/*/report.html")).read_text()


def test_composers_objects(run, monkeypatch):
    run(commands("docs/composer.md"))
    train = pfp.train
    small = small_settings("train", ["+experiment=pusht_flow"])
    monkeypatch.setattr(pfp, "train", lambda overrides, **objects: train([*overrides, *small], **objects))
    names = {}
    exec(blocks("docs/composer.md", "python")[0], names)
    assert metrics(names["run"])[-1]["batches"] == 2


def test_an_experiment_file_of_the_users(run, tmp_path, arm_data):
    shutil.copytree(arm_data, "demos.zarr")
    experiment = tmp_path / "my_conf/experiment/gentle.yaml"
    experiment.parent.mkdir(parents=True)
    experiment.write_text(blocks("docs/configuration.md", "yaml")[0])
    run(commands("docs/configuration.md"))
    stored = json.loads((tmp_path / "ckpt/gentle/run.json").read_text())["config"]
    assert (stored["optimizer"]["lr"], stored["n_pred_steps"]) == (5e-4, 16)


@pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
@pytest.mark.slow
def test_from_recording_a_robot_to_exporting_its_policy(run):
    class Robot:
        """Replays four recorded episodes, again and again."""

        episodes = datasets.robot_episodes(4)
        episode = 0
        step = -1
        sent = 0

        def done(self):
            self.step += 1
            if over := self.step == 12:
                self.episode += 1
                self.step = -1
            return over

        def read(self, key):
            return self.episodes[self.episode % 4][key][self.step] + 1e-4 * self.episode

        def send(self, action):
            self.sent += bool(np.isfinite(action).sum() == 7)

    robot = Robot()
    names = {"pfp": pfp, "done": robot.done, "send": robot.send}
    names["read_state"] = lambda: robot.read("state")
    names["read_cloud"] = lambda: robot.read("point_cloud")[:, :3]
    names["read_teleoperator"] = lambda: np.append((robot.read("action") - robot.read("state"))[:6], robot.step < 6)
    recording, acting = blocks("docs/robot.md", "python")
    exec(recording.replace("range(50)", "range(6)"), names)
    run(commands("docs/robot.md"))
    exec(acting, names)
    assert robot.sent == 7 * 12

    run([line for line in commands("docs/deploying.md") if line[0] != "serve"])  # deploy/test_server.py serves.
    names["observation"] = {"state": robot.read("state"), "point_cloud": names["read_cloud"]()}
    exec(blocks("docs/deploying.md", "python")[0], names)
    assert np.isfinite(names["action"]).sum() == 7


def test_data(run, real_data, tmp_path, arm_data):
    inspect, check, convert, to_lerobot = commands("docs/data.md")
    (tmp_path / "pusht_cchi_v7_replay.zarr").symlink_to(real_data / "pusht_cchi_v7_replay.zarr")
    (tmp_path / "my_lerobot_dataset").symlink_to(ROOT / "tests/fixtures/lerobot_v3.0_h264")
    run([convert, to_lerobot, inspect, check], check=["episodes=1"])
    assert len(pfp.open_episodes("demos.zarr")) == 3 and any((tmp_path / "pictures").iterdir())
    assert len(pfp.open_episodes("my_dataset")) == 3


def test_sweeps_reports_and_comparisons(run, tmp_path):
    sweep, report, *comparisons = commands("docs/comparing.md")
    run([sweep, report], train=["seed=0,1", "rollout.interval=1dur"])
    run([sweep], train=["seed=0,1", "rollout.interval=1dur", "model=diffusion", "run_name=diffusion"])
    for name in ("flow", "diffusion"):
        (tmp_path / "ckpt" / name).symlink_to(min(tmp_path.glob(f"ckpt/{name}-*")))
    run(comparisons, compare=["videos=0"])
    assert {file.suffix for file in (tmp_path / "table").iterdir()} == {".md", ".csv", ".tex"}
    assert "diffusion" in (tmp_path / "compare.html").read_text()


def test_models(run, tmp_path, arm_data):
    swap, *with_videos = commands("docs/models.md")
    run([swap], train=["task=real", f"data_path={arm_data}"])
    episodes = [{"front": episode["front"], "state": episode["robot_state"][:, :3]} for episode in synthetic_episodes()]
    episodes = [{**episode, "action": episode["state"][::-1]} for episode in episodes]
    run([["convert", f"data_path={datasets.write(tmp_path / 'source.zarr', episodes)}", "out=demos.hdf5"]])
    (tmp_path / "videos").mkdir()
    for number, episode in enumerate(episodes):
        writer = VideoWriter(tmp_path / f"videos/{number}.mp4", 10)
        for frame in episode["front"]:
            writer.add(frame)
        writer.finish()
    sizes = ["model.width=32", "model.layers=1", "model.decoder.width=32", "model.images.crop=28", "backbone.layers=1"]
    run(with_videos, train=sizes)
    assert len(list(tmp_path.glob("ckpt/*/final"))) == 4


def on_recorded_images(*task_keys):
    """Replace an experiment's simulator, and the keys that it sets for that, by a small dataset."""
    data = [f"data_path={ROOT}/tests/fixtures/release_5/moves.zarr", "dataset.ignore_instructions=true"]
    return ["task=real", *data, *(f"~task.{key}" for key in task_keys)]


TINY_DINO = ["backbone.source=net", "backbone.resolution=16", "backbone.components=4"]
NO_FRAMESKIP = ["dataset.frameskip=1", "dataset.window_stride=1"]
SMALLER_METHODS = {
    "flow": NO_ROLLOUTS,
    "diffusion": NO_ROLLOUTS,
    "vqbet": [*NO_ROLLOUTS, "model.tokenizer_steps=2"],
    "act": [*on_recorded_images(), "dataset.subs_factor=1"],
    "gr1": [*on_recorded_images("env_name"), "model.images.crop=14"],
    "uwm": [*on_recorded_images("env_name"), "model.images.crop=16"],
    "dino_wm": [
        *on_recorded_images("demos", "demo_steps", "horizon", "image_size", "stop_at_goal"),
        *TINY_DINO,
        *NO_FRAMESKIP,
        "~model.repeats.agent_state",
    ],
    "lewm": [*on_recorded_images("demos", "replays", "demo_steps", "stop_at_goal"), *NO_FRAMESKIP],
}


@pytest.mark.parametrize("page", METHOD_PAGES, ids=lambda page: page.stem)
@pytest.mark.long
def test_a_methods_command_trains_that_method(page, run, tmp_path):
    if "backbone.source=net" in SMALLER_METHODS[page.stem]:
        pretrained.save("dinov2", tmp_path / "net")
    (training,) = commands(page)
    run([training], train=SMALLER_METHODS[page.stem])
    (bundle,) = tmp_path.glob("ckpt/*/final")
    assert pfp.load(bundle).description["model"]["name"] == settings(f"model={page.stem}").model["name"]


@pytest.mark.parametrize("page", METHOD_PAGES, ids=lambda page: page.stem)
def test_a_methods_page_names_its_loss_and_symbols_as_the_code_does(page):
    text = re.sub(r"\$`.*?`\$", "", page.read_text())
    owner, function, file = re.search(r"The loss is \[`(\w+)\.(\w+)`\]\((.*?)\)", text).groups()
    source = (page.parent / file).resolve()
    (method,) = (node for node in ast.parse(source.read_text()).body if getattr(node, "name", None) == owner)
    (loss,) = (node for node in method.body if getattr(node, "name", None) == function)
    assert re.search(r"\bL +=", ast.get_docstring(loss))

    code = "".join(file.read_text() for file in source.parent.glob("*.py"))
    keys = flatten(OmegaConf.to_container(compose("train", [f"model={page.stem}"]).config))
    names = re.findall(r"`([\w.]+)[^`]*`", "".join(re.findall(r"^\|.*", text, re.MULTILINE)))
    assert names
    assert [name for name in names if name not in keys and not re.search(rf"\b{re.escape(name)}\b", code)] == []


def test_every_method_has_a_page():
    described = {settings(f"model={page.stem}").model["name"] for page in METHOD_PAGES}
    assert described == set(BUILT_IN["model"]) - {"lerobot"}  # That is in lerobot.md.


@needs_opengl
def test_world_models(run, tmp_path):
    pretrained.save("dinov2", tmp_path / "net")
    sizes = ["backbone.source=net", "backbone.resolution=16", "task.demos=4", "task.demo_steps=24", "planner.horizon=2"]
    training, *evaluations, _ = commands("docs/world_models.md")  # latent_world/test_goals.py runs a grid.
    run([training, *evaluations], train=[*sizes, *NO_ROLLOUTS, "model.open_loop_steps=2"], eval=["rollout.episodes=1"])
    planners = {results(folder)["model"]["planning"]["name"] for folder in tmp_path.glob("ckpt/maze/eval/*")}
    assert planners == {"mppi", "random"}


def test_help_inspect_report_and_compare_do_not_wait_for_composer_or_torch(tmp_path):
    release = ROOT / "tests/fixtures/release_1"
    lines = [
        ["--help"],
        ["inspect", f"data_path={release}/demos.zarr", f"out={tmp_path}/pictures"],
        ["report", f"runs={release}/run"],
        ["compare", f"a={release}/run", f"b={release}/run"],
    ]
    program = f"""
import sys
from pfp.cli.main import main
for sys.argv[1:] in {lines!r}:
    main()
assert not {{"composer", "torch"}} & set(sys.modules)
"""
    execute("python", "-c", program)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, file
