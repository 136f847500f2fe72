from tests.commands import execute

WARNINGS = """
import warnings
from pfp import RangeWarning
from pfp.cli.console import print_logs
print_logs()
warnings.warn("state is unusual", RangeWarning)
warnings.warn("another library's", FutureWarning)
"""


def test_a_command_prints_a_range_warning_without_a_line_of_source():
    first, second = execute("python", "-c", WARNINGS).stderr.splitlines()[:2]
    assert first == "warning: state is unusual"
    assert second.endswith(":7: FutureWarning: another library's")
