import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PACKAGES = ("bastion", "protocols", "recordings")


@pytest.mark.slow
def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.is_file())
    sources = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert sources - packed == set()
    assert "bastion/demo/templates/policy.toml.j2" in packed
    assert any("migrations/versions/" in name for name in packed)


def imports_demo(node):
    if isinstance(node, ast.Import | ast.ImportFrom):
        names = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
        return any("demo" in name.split(".") for name in names)
    return False


def test_only_the_demo_verb_imports_the_demo():
    importers = []
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        if not path.is_relative_to(ROOT / "bastion/demo") and "demo" in path.read_text():
            for scope in ast.parse(path.read_text()).body:
                if any(map(imports_demo, ast.walk(scope))):
                    importers.append((path.parent.name, getattr(scope, "name", "the module")))
    assert importers == [("cli", "demo")]
