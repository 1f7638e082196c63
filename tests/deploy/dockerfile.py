"""Follows the Dockerfile without an engine: each stage is a folder, and this machine's programs stand for its base."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "etc/deploy"


def instructions():
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line and not line.startswith("#")]


def in_context(path):
    """The last rule of .dockerignore that matches the path, or a folder above it, decides."""
    kept = True
    for rule in (ROOT / ".dockerignore").read_text().splitlines():
        pattern = re.escape(rule.removeprefix("!")).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
        if re.fullmatch(f"{pattern}(/.+)?", str(path)):
            kept = rule.startswith("!")
    return kept


def _left_out(folder, names):
    return [name for name in names if not in_context(Path(folder, name).relative_to(ROOT))]


def build(folder):
    """Runs every stage but the last, which adds an account and copies the result. Returns what is /opt/bastion."""
    steps = instructions()
    last = max(number for number, (word, _) in enumerate(steps) if word == "FROM")
    for word, rest in steps[:last]:
        if word == "FROM":
            stage = folder / rest.split()[-1]
        elif word == "WORKDIR":
            here = stage / rest.lstrip("/")
            here.mkdir(parents=True)
        elif word == "RUN":
            command = rest.replace("/opt/", f"{stage}/opt/")
            # Compiling takes minutes, and the tests of packaging do it.
            env = os.environ | {"PATH": os.defpath, "CC": "false"}
            done = subprocess.run(command, shell=True, cwd=here, env=env, capture_output=True, text=True, umask=0o022)
            assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        elif word == "COPY":
            *sources, to = shlex.split(rest)
            if sources[0].startswith("--from="):
                shutil.copytree(folder / sources[0].removeprefix("--from=") / sources[1].lstrip("/"), here / to)
                continue
            for source in sources:
                if (ROOT / source).is_dir():
                    shutil.copytree(ROOT / source, here / to, ignore=_left_out)
                else:
                    (here / to).parent.mkdir(exist_ok=True)
                    shutil.copy(ROOT / source, here / to)
        else:
            assert word == "ARG"
    return stage / "opt/bastion"
