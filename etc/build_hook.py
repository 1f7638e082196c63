"""Puts the player and the compiled modules into a wheel. An editable install is compiled in place."""

import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BuildHook(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root)
        compiler = runpy.run_path(str(root / "etc/compile.py"))
        self.scratch = Path(tempfile.mkdtemp())
        if version == "editable":
            compiler["compile_modules"](root, root)
            return
        subprocess.run(["sh", root / "etc/player/copy"], check=True)
        if built := compiler["compile_modules"](root, self.scratch):
            build_data["force_include"] |= {str(self.scratch / path): str(path) for path in built}
            build_data |= {"pure_python": False, "infer_tag": True}

    def finalize(self, version, build_data, artifact_path):
        shutil.rmtree(self.scratch)
