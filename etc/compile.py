"""Compiles each module that has the line `import cython`. Run as a script, it does so in place, for those that changed.

Without a C compiler or Python's headers it compiles nothing, and the modules run as the plain Python that they are.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGES = ("bastion", "protocols", "recordings")
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
# Bounds checks are Cython's default, and no module turns them off.
_BUILD = """
import sys
from Cython.Build import cythonize
from setuptools import Distribution, Extension

source, name, scratch = sys.argv[1:]
modules = [Extension(name, [source], extra_compile_args=["-O2", "-g0"])]
modules = cythonize(modules, build_dir=scratch, language_level=3, quiet=True)
build = Distribution({"ext_modules": modules}).get_command_obj("build_ext")
build.build_lib = build.build_temp = scratch
build.ensure_finalized()
build.run()
"""
_PROBE = """
from setuptools import Distribution, Extension

build = Distribution({"ext_modules": [Extension("probe", ["probe.c"])]}).get_command_obj("build_ext")
build.ensure_finalized()
build.run()
"""


def sources(root: Path) -> list[Path]:
    """Relative to the root, and the longest first, so that the cores finish together."""
    found = {path: path.read_bytes() for package in PACKAGES for path in (root / package).rglob("*.py")}
    marked = [path for path, text in found.items() if b"import cython" in text.splitlines()]
    return [path.relative_to(root) for path in sorted(marked, key=lambda path: -len(found[path]))]


def compile_modules(root: Path, into: Path) -> list[Path]:
    """Returns the compiled files, relative to `into`. None is left there that is older than its source."""
    wanted = {source.with_suffix(SUFFIX): source for source in sources(root)}
    for path in [path for package in PACKAGES for path in (into / package).rglob(f"*{SUFFIX}")]:
        source = wanted.get(path.relative_to(into))
        if source is None or (root / source).stat().st_mtime > path.stat().st_mtime:
            path.unlink()
    missing = [source for built, source in wanted.items() if not (into / built).exists()]
    if missing and not _has_compiler():
        print("No C compiler with Python's headers was found, so Bastion will run uncompiled.", file=sys.stderr)
        return []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source: _compile(root, source, into), missing))
    return list(wanted)


def _has_compiler() -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.c").write_text("#include <Python.h>\n")
        return not subprocess.run([sys.executable, "-c", _PROBE], cwd=scratch, capture_output=True).returncode


def _compile(root: Path, source: Path, into: Path) -> None:
    built = source.with_suffix(SUFFIX)
    (into / built).parent.mkdir(parents=True, exist_ok=True)
    # The scratch folder is on the same file system, so that the finished file appears whole.
    with tempfile.TemporaryDirectory(dir=into, prefix=".compiling-") as scratch:
        name = ".".join(source.with_suffix("").parts)
        subprocess.run([sys.executable, "-I", "-c", _BUILD, source, name, scratch], cwd=root, check=True)
        Path(scratch, built).replace(into / built)


if __name__ == "__main__":
    checkout = Path(__file__).resolve().parent.parent
    compile_modules(checkout, checkout)
