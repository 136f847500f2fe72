"""The rules of style that ruff has no check for. `python -m tests.test_style PATH...` lists the breaches."""

import ast
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
VAGUE_NAMES = {"own", "mine", "theirs"}
LONGEST_FILE = 400


def name_of(node):
    if isinstance(node, ast.Name):
        return node.id
    return node.arg if isinstance(node, ast.arg) else None


def assigns_several_values(node):
    """As in `a, b = 1, 2`. Unpacking one value is fine."""
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)


def breaches(source):
    found = []
    for node in ast.walk(ast.parse(source)):
        if name_of(node) in VAGUE_NAMES:
            found.append((node.lineno, f"the name {name_of(node)!r} says nothing"))
        if assigns_several_values(node):
            found.append((node.lineno, "several assignments on one line"))
    if source.count("\n") > LONGEST_FILE:
        found.append((LONGEST_FILE, "the file is too long to have one job"))
    return sorted(set(found))


def breaches_under(path):
    files = [path] if path.is_file() else sorted(path.rglob("*.py"))
    return [f"{file}:{line}: {rule}" for file in files for line, rule in breaches(file.read_text(encoding="utf-8"))]


@pytest.mark.parametrize("folder", ["pfp", "tests", "benchmarks", "docs"])
def test_the_code_keeps_the_rules(folder):
    assert breaches_under(ROOT / folder) == []


@pytest.mark.parametrize(
    ("source", "count"),
    [("a, b = 1, 2", 1), ("a, b = pair", 0), ("[own for own in items]", 1), ("def f(own): pass", 1), ("\n" * 401, 1)],
)
def test_a_breach_is_found(source, count):
    assert len(breaches(source)) == count


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(*breaches_under(Path(argument)), sep="\n")
