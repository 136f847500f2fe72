"""The `pfp` command."""

import sys
from importlib import import_module
from keyword import iskeyword

import pfp
from pfp.core.errors import PfpError, require_full_install, suggest

COMMANDS = {
    "train": "train a policy, or continue a run",
    "eval": "score a trained policy in its simulator, or against recorded actions",
    "diagnose": "say why a policy fails, and which demonstrations hurt it",
    "improve": "play a policy, correct it and train on the corrections, in rounds",
    "benchmark": "train and score a method on a suite of tasks, beside published figures",
    "report": "tabulate runs over their training seeds",
    "compare": "tell whether one policy is better than another, episode by episode",
    "run": "drive a robot, or a simulated one, with a policy",
    "trial": "compare policies on a robot, blind, and stop once the answer is clear",
    "export": "write a policy as ONNX, or for LeRobot",
    "serve": "let robots act with a policy over a websocket",
    "import": "turn a checkpoint of PointFlowMatch or Diffusion Policy into a bundle",
    "push": "publish a model or a LeRobot dataset on the Hugging Face Hub",
    "collect": "record a scripted expert's demonstrations",
    "label": "copy videos, with the actions that a model infers from them",
    "inspect": "show a dataset, and warn of faults in it",
    "check": "test whether a dataset agrees with a simulator",
    "convert": "copy a dataset to zarr, to robomimic HDF5 or to LeRobot's format",
    "cache": "list or clear the cache",
}


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help"):
        listing = "\n".join(f"  {name:<11}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: pfp COMMAND [key=value ...]\n\n{listing}\n\n`pfp COMMAND --help` lists a command's keys.")
    elif command == "--version":
        print(pfp.__version__)
    elif command not in COMMANDS:
        _refuse(f"{command!r} is not a pfp command. {suggest(command, COMMANDS)}")
    else:
        sys.argv = [f"pfp {command}", *sys.argv[2:]]
        _run(command)


def _run(command: str) -> None:
    if command != "run":
        _require_full_install(f"`pfp {command}`")
    try:
        import_module(f"pfp.cli.{command}{'_' if iskeyword(command) else ''}").main()
    except ModuleNotFoundError as error:
        _require_full_install(f"With these keys, `pfp {command}` imports {error.name}, and so")
        raise


def _require_full_install(purpose: str) -> None:
    try:
        require_full_install(purpose)
    except PfpError as error:
        _refuse(str(error))


def _refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
