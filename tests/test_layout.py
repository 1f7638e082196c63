"""Tests lie where their source does, and folders share nothing but the harness."""

import ast
from pathlib import Path

TESTS = Path(__file__).parent
ROOT = TESTS.parent
HARNESS = TESTS / "harness"
FILES = sorted(path for path in TESTS.rglob("*.py") if "node_modules" not in path.parts)


def imported(path):
    """The files under tests/ that this one imports."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            continue
        modules = (ROOT.joinpath(*name.split(".")).with_suffix(".py") for name in names if name.startswith("tests."))
        yield from filter(Path.exists, modules)


def may_import(path, module):
    if module.name == "conftest.py" or module.name.startswith("test_"):
        return False
    # A support module belongs to the nearest folder that has tests, and serves those below it too.
    owner = next(folder for folder in module.parents if any(folder.rglob("test_*.py")))
    return owner == HARNESS or (owner != TESTS and path.is_relative_to(owner))


def test_a_file_imports_only_the_harness_and_its_own_folder_s_support():
    assert [(path, module) for path in FILES for module in imported(path) if not may_import(path, module)] == []


def test_each_folder_of_tests_is_named_after_a_package():
    units = [path.parent for top in ("bastion", "protocols") for path in (TESTS / top).glob("*/__init__.py")]
    assert units and [unit for unit in units if not (ROOT / unit.relative_to(TESTS)).is_dir()] == []
