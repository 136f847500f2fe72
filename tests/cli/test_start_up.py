from pfp.cli.main import COMMANDS
from tests.commands import TYPED_TINY, execute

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


def test_training_skips_what_composer_does_not_use_and_that_still_works_afterwards(arm_data, tmp_path):
    words = ["train", "task=real", f"data_path={arm_data}", "max_duration=1ba", f"ckpt_dir={tmp_path}", *TYPED_TINY]
    program = f"""
import sys
import cpuinfo
from pfp.cli.main import main
cpuinfo.get_cpu_info = None  # It takes a second.
sys.argv[1:] = {words}
main()
print(sorted({{"transformers", "scipy.signal", "mcli.api"}} & set(sys.modules)))

import composer.algorithms, mcli, torch, torchmetrics
from torchmetrics.text import BLEUScore
print(torchmetrics.functional.cosine_similarity(torch.eye(2), torch.ones(2, 2), "sum").square().round().item())
print(torchmetrics.SumMetric.__name__, composer.algorithms.SAM.__name__, mcli.update_run_metadata.__name__)
"""
    lines = execute("python", "-c", program).stdout.splitlines()
    assert lines[-3:] == ["[]", "2.0", "SumMetric SAM update_run_metadata"]
