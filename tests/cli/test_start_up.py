from pfp.cli.main import COMMANDS
from tests.commands import execute

SLOW_IMPORTS = {"torch", "composer", "scipy.stats", "scipy.spatial", "matplotlib", "mujoco", "zarr", "transformers"}


def test_no_command_imports_a_slow_library_before_it_refuses_a_mistyped_key():
    program = f"""
import sys
from pfp.cli.main import main
for command in {[command for command in COMMANDS if command != "cache"]}:
    sys.argv[1:] = [command, "mistyped=1"]
    try:
        main()
    except SystemExit as stop:
        print(command, stop.code, sorted({SLOW_IMPORTS} & set(sys.modules)))
"""
    lines = execute("python", "-c", program).stdout.splitlines()
    assert lines == [f"{command} 2 []" for command in COMMANDS if command != "cache"]
