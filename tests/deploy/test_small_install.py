"""The robot's distribution, eval/robot: with only its dependencies in view, and in a fresh venv."""

import configparser
import os
import shutil
import subprocess
import sys
from contextlib import closing
from importlib.metadata import distribution

import numpy as np
import pytest
from packaging.requirements import Requirement

import pfp
from pfp.cli.main import COMMANDS
from pfp.deploy.export import export
from pfp.runs.bundle import model_hash
from tests.commands import ROOT, prepared
from tests.deploy.robot.so101 import RAISED, SMALL, arguments_of, record_demonstrations
from tests.deploy.test_server import serving
from tests.lerobot_package.servos import POSITION, Servos

pytest.importorskip("rustypot")
pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning", "ignore::DeprecationWarning")


def requirements_in(folder):
    """Return those that it always has, and those of its extras."""
    config = configparser.ConfigParser()
    config.read(folder / "setup.cfg")
    lists = config["options"]["install_requires"], "\n".join(config["options.extras_require"].values())
    return [{Requirement(line) for line in text.splitlines() if line} for text in lists]


def link_packages(requirements, folder):
    """Link these distributions, and all that they need, into a folder."""
    for requirement in requirements:
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            installed = distribution(requirement.name)
            for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (folder / name).exists():
                    (folder / name).symlink_to(installed.locate_file(name))
            link_packages(map(Requirement, installed.requires or ()), folder)


def pip(venv, *arguments):
    done = subprocess.run([venv / "bin/pip", *arguments], env=without_pythonpath(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def without_pythonpath():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    for name in ("pfp", "conf", "eval/robot"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "build", "conf"))
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip(folder / "venv", "install", folder / "eval/robot")
    return folder / "venv"


@pytest.fixture(scope="module", params=["linked", pytest.param("installed", marks=pytest.mark.long)])
def python(request, tmp_path_factory):
    """A function that runs the small install's Python, with an operator who says that each episode succeeded."""
    folder = tmp_path_factory.mktemp("packages")
    environment = without_pythonpath()
    if request.param == "installed":
        program = [request.getfixturevalue("venv") / "bin/python"]
    else:
        link_packages(requirements_in(ROOT / "eval/robot")[0], folder)
        shutil.copytree(ROOT / "pfp", folder / "pfp", ignore=shutil.ignore_patterns("conf"))
        (folder / "pfp/conf").symlink_to(ROOT / "conf")
        program = [sys.executable, "-S"]
        environment["PYTHONPATH"] = str(folder)
    operator = "import builtins; builtins.input = lambda question: 'y' * ('succeed' in question)\n"

    def run(code, *arguments):
        words = [*program, "-c", operator + code, *map(str, arguments)]
        return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture(scope="module")
def pfp_run(python):
    return lambda *keys: python("from pfp.cli.main import main; main()", "run", *keys)


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return record_demonstrations(tmp_path_factory.mktemp("so101") / "demos.zarr")


@pytest.fixture(scope="module")
def model(demos):
    model = prepared([*SMALL, f"data_path={demos}"])[0].eval()
    export(model, demos.with_name("policy.onnx"), 1e-3)
    return model


def test_its_requirements_are_among_the_full_distributions():
    assert set().union(*requirements_in(ROOT / "eval/robot")) <= set().union(*requirements_in(ROOT))


@pytest.mark.parametrize("source", ["export", pytest.param("server", marks=pytest.mark.long)])
def test_it_drives_the_servos_and_records(pfp_run, model, demos, tmp_path, source):
    with closing(Servos(RAISED.tolist())) as servos, serving(model) as port:
        policy = {"export": f"checkpoint={demos.with_name('policy.onnx')}", "server": f"server=ws://127.0.0.1:{port}"}
        arguments = arguments_of(servos, tmp_path) | {"num_read_retries": 20}
        arm = [f"robot_args.{key}={value}" for key, value in arguments.items()]
        done = pfp_run(policy[source], "robot=so101", *arm, "seconds=0.5", "timeout=30", f"record={tmp_path}/a.zarr")
        assert done.returncode == 0, done.stderr
        np.testing.assert_allclose([servos.words(POSITION), *servos.limp_at], [RAISED] * 2, atol=45)
        assert not any(servos.has_torque)
    recorded = pfp.open_episodes(tmp_path / "a.zarr")
    assert recorded.episode_metadata(0)["policy"] == model_hash(model)
    ticks = recorded.read("action", 0)[:, :5] * 4095 / 360 + 2050.5
    assert len(ticks) == 15 and np.abs(ticks - RAISED[:5]).max() > 50
    assert np.abs(np.array(servos.goals)[:, None, :5] - ticks).max(axis=2).min(axis=0).max() <= 1


def test_it_replays_and_has_its_python_names(python, model, demos):
    code = """
import sys, pfp
from pfp.cli.main import main
[getattr(pfp, name) for name in pfp._ON_A_ROBOT]
main()
"""
    keys = [f"checkpoint={demos.with_name('policy.onnx')}", "robot=replay", f"data_path={demos}", "paced=false"]
    done = python(code, "run", *keys)
    assert "40 recorded steps were replayed" in done.stdout, done.stderr


def test_all_else_says_what_to_install(python, tmp_path):
    commands = [[command] for command in COMMANDS if command != "run"]
    commands += [["run", "robot=so101", "run_name=mine"], ["run", "robot=sim", "checkpoint=policy.onnx"]]
    code = f"""
import sys, pfp
from pfp.cli.main import main
for sys.argv[1:] in {commands}:
    try:
        main()
    except SystemExit as stop:
        print(stop.code)
pfp.load
"""
    done = python(code)
    assert done.stdout.split() == ["2"] * len(commands)
    assert done.stderr.count("needs pfp's full install") == len(commands) + 1, done.stderr
    assert "imports" not in done.stderr and "pfp export run_name=NAME out=policy.onnx" in done.stderr


@pytest.mark.long
def test_the_venv_takes_under_300_mb(venv):
    assert sum(file.stat().st_size for file in venv.rglob("*") if file.is_file()) < 300e6


@pytest.mark.long
def test_each_distribution_replaces_the_other(venv):
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, venv.parent)
    for folder, version in [(".", pfp.__version__), ("eval/robot", f"{pfp.__version__}+robot")]:
        pip(venv, "install", "--no-deps", venv.parent / folder)
        installed = [path.name for path in venv.glob("lib/*/site-packages/pfp_*")]
        assert installed == [f"pfp_robotics-{version}.dist-info"]


@pytest.mark.long
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_its_dependencies_have_wheels(machine, tmp_path):
    """But for the parser that Hydra pins, which is pure Python."""
    always, extras = requirements_in(ROOT / "eval/robot")
    (tmp_path / "needs.txt").write_text("\n".join(map(str, always | extras)))
    only_wheels = ["--only-binary", ":all:", "--no-binary", "antlr4-python3-runtime"]
    for version in ("3.11", "3.13"):
        target = ["--python-platform", f"{machine}-manylinux_2_28", "--python-version", version]
        words = [sys.executable, "-m", "uv", "pip", "compile", tmp_path / "needs.txt", *only_wheels, *target]
        done = subprocess.run(words, capture_output=True, text=True)
        assert "onnxruntime==" in done.stdout, done.stderr
