"""CI runs few benchmarks, so at least what they import from each other and from pfp must exist."""

import ast
from importlib.util import find_spec

import pytest

from tests.commands import ROOT

SCRIPTS = sorted((ROOT / "benchmarks").rglob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: str(script.relative_to(ROOT)))
def test_a_benchmark_imports_only_modules_that_exist(script):
    imports = [node for node in ast.walk(ast.parse(script.read_text())) if isinstance(node, ast.ImportFrom)]
    modules = [node.module for node in imports if node.module.startswith(("benchmarks.", "pfp."))]
    assert [module for module in modules if not find_spec(module)] == []
