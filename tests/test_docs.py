"""The docs' commands, run at a tiny size, and their links. Those of extending.md run in tasks/test_plugins.py."""

import re
import shlex
import shutil

import numpy as np
import pytest

import pfp
from pfp.evaluation.video import VideoWriter
from pfp.testing.model import synthetic_episodes
from tests import datasets, pretrained
from tests.commands import QUICK_ROLLOUTS, ROOT, TINY, command, execute, needs_opengl, results

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPTS = {"composer train/train.py": "pfp train", "python eval/eval.py": "pfp eval"}
NO_ROLLOUTS = ["rollout.episodes=0", "rollout.final_episodes=0"]
SMALL = {
    "train": [*TINY, *QUICK_ROLLOUTS, "max_duration=2ba", "rollout.in_process=true", "rollout.videos=0"],
    "eval": ["rollout.episodes=2", "rollout.max_steps=6", "rollout.in_process=true", "rollout.videos=0"],
}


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
    """Runs commands in an empty folder, each with `SMALL` and the overrides that are given under its name."""
    shutil.copytree(pusht_data, tmp_path / "data/pusht")
    monkeypatch.setenv("PFP_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)

    def run(lines, **smaller):
        assert lines
        for name, *arguments in lines:
            simulates = name != "eval" or "data_path" not in " ".join(arguments)
            small = SMALL.get(name, []) if simulates else []
            added = {word.partition("=")[0]: word for word in [*small, *smaller.get(name, [])]}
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
def test_from_recording_a_robot_to_exporting_its_policy(run):
    class Robot:
        """Replays four recorded episodes, again and again."""

        episodes, episode, step, sent = datasets.robot_episodes(4), 0, -1, 0

        def done(self):
            self.step += 1
            if over := self.step == 12:
                self.episode, self.step = self.episode + 1, -1
            return over

        def read(self, key):
            return self.episodes[self.episode % 4][key][self.step] + 1e-4 * self.episode

        def send(self, action):
            self.sent += bool(np.isfinite(action).sum() == 7)

    robot = Robot()
    names = {"pfp": pfp, "done": robot.done, "send": robot.send}
    names["read_state"], names["read_cloud"] = lambda: robot.read("state"), lambda: robot.read("point_cloud")[:, :3]
    names["read_teleoperator"] = lambda: np.append((robot.read("action") - robot.read("state"))[:6], robot.step < 6)
    recording, acting = blocks("docs/robot.md", "python")
    exec(recording.replace("range(50)", "range(6)"), names)
    run(commands("docs/robot.md"))
    exec(acting, names)
    assert robot.sent == 7 * 12

    run([line for line in commands("docs/deploying.md") if line[0] != "serve"])  # deploy/test_server.py serves.
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "docs")
        names["observation"] = {"state": robot.read("state"), "point_cloud": names["read_cloud"]()}
        exec(blocks("docs/deploying.md", "python")[0], names)
    assert np.isfinite(names["action"]).sum() == 7


def test_data(run, real_data, tmp_path, arm_data):
    inspect, check, convert = commands("docs/data.md")
    (tmp_path / "pusht_cchi_v7_replay.zarr").symlink_to(real_data / "pusht_cchi_v7_replay.zarr")
    (tmp_path / "my_lerobot_dataset").symlink_to(ROOT / "tests/fixtures/lerobot_v3.0_h264")
    run([convert, inspect, check], check=["episodes=1"])
    assert len(pfp.open_episodes("demos.zarr")) == 3 and any((tmp_path / "pictures").iterdir())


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
    run([swap], train=["task=real", "~task.demos", f"data_path={arm_data}", *NO_ROLLOUTS])
    episodes = [{"front": own["front"], "state": own["robot_state"][:, :3]} for own in synthetic_episodes()]
    episodes = [{**own, "action": own["state"][::-1]} for own in episodes]
    run([["convert", f"data_path={datasets.write(tmp_path / 'source.zarr', episodes)}", "out=demos.hdf5"]])
    (tmp_path / "videos").mkdir()
    for number, episode in enumerate(episodes):
        writer = VideoWriter(tmp_path / f"videos/{number}.mp4", 10)
        for frame in episode["front"]:
            writer.add(frame)
        writer.finish()
    sizes = ["model.width=32", "model.layers=1", "model.decoder.width=32", "model.images.crop=28", "backbone.layers=1"]
    run(with_videos, train=[*sizes, *NO_ROLLOUTS])
    assert len(list(tmp_path.glob("ckpt/*/final"))) == 4


@needs_opengl
def test_world_models(run, tmp_path):
    pretrained.save("dinov2", tmp_path / "net")
    sizes = ["backbone.source=net", "backbone.resolution=16", "task.demos=4", "task.demo_steps=24", "planner.horizon=2"]
    training, *evaluations, _ = commands("docs/world_models.md")  # world_models/test_goals.py runs a grid.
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
            anchors = [re.sub(r"[^\w\- ]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in anchors, file
