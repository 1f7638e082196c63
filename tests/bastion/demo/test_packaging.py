import ast
import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PACKAGES = ("bastion", "protocols", "recordings")
PIP = sys.executable, "-m", "pip"


def succeeds(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def files_in(folder):
    paths = (path for package in PACKAGES for path in (folder / package).rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in paths if "__pycache__" not in path.parts}


@pytest.fixture
def repository(tmp_path):
    """What a clone would have, with this checkout's changes."""
    copy, left_out = tmp_path / "repository", shutil.ignore_patterns("__pycache__", "node_modules", "*.so")
    for name in (*PACKAGES, "etc"):
        shutil.copytree(ROOT / name, copy / name, ignore=left_out)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    author = "-c", "user.name=Bastion", "-c", "user.email=bastion@example.com", "-c", "commit.gpgsign=false"
    for step in (["init"], ["add", "."], ["commit", "--message=Everything"]):
        succeeds("git", *author, *step, cwd=copy)
    return copy


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("has_compiler", [True, False], ids=["compiler", "no-compiler"])
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_has_every_file_and_runs_the_demo(tmp_path, repository, start_demo, way, has_compiler):
    env, installed = os.environ | ({} if has_compiler else {"CC": str(tmp_path / "cc")}), tmp_path / "installed"
    source = f"git+{repository.as_uri()}"
    if way == "wheel":
        succeeds(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, repository, env=env)
        (source,) = tmp_path.glob("*.whl")
        assert source.name.endswith("-any.whl") != has_compiler
    succeeds(*PIP, "install", "--no-deps", "--target", installed, source, env=env)
    assert files_in(installed) == {path for path in files_in(ROOT) if has_compiler or path.suffix != ".so"}

    program, path = installed / "bin/bastion", {"PYTHONPATH": str(installed)}
    demo = start_demo(tmp_path / "demo", command=[program], env=path)
    with (demo.directory / "web-1/customers.csv").open(encoding="utf-8") as file:
        customer = next(csv.DictReader(file))
    for command in ("@bastion head", "SELECT id, upper(name)"):
        shown = demo.paste(demo.printed(command)).stdout
        assert customer["city"] in shown and customer["cpf"] not in shown
    checked = succeeds(program, "--config", demo.directory / "bastion.toml", "check", env=demo.env | path, cwd=tmp_path)
    assert ("is not compiled" in checked.stderr) != has_compiler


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
