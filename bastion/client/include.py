"""Writes the files that ssh reads. In the user's own config we keep one line, and every other byte is theirs."""

import glob
import os
import re
import stat
import tempfile
from pathlib import Path

_HOST_LINE = re.compile(r"^[ \t]*Host[ \t=]+([^#\r\n]*)", re.IGNORECASE | re.MULTILINE)


def replace(path: Path, content: bytes) -> None:
    """Replaces a file atomically, since ssh may be reading it. It keeps its mode, its owner and any link to it."""
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            if path.exists():
                before = path.stat()
                os.fchmod(descriptor, stat.S_IMODE(before.st_mode))
                if os.geteuid() == 0:
                    os.fchown(descriptor, before.st_uid, before.st_gid)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _directive(included: Path) -> bytes:
    pattern = glob.escape(str(included)).replace("\\", "\\\\").replace('"', '\\"')
    return os.fsencode(f'Include "{pattern}"')


def _read(config: Path) -> bytes:
    return config.read_bytes() if config.exists() else b""


def _without(content: bytes, included: Path) -> bytes:
    return b"".join(line for line in content.splitlines(keepends=True) if line.strip() != _directive(included))


def has(config: Path, included: Path) -> bool:
    return _read(config).startswith(_directive(included))


def add(config: Path, included: Path) -> None:
    """The line goes at the top, since below a Host line an Include would apply to that host alone."""
    before = _read(config)
    ending = b"\r\n" if b"\r\n" in before else b"\n"
    after = _directive(included) + ending + _without(before, included)
    if after != before:
        replace(config, after)


def remove(config: Path, included: Path) -> None:
    before = _read(config)
    if (after := _without(before, included)) != before:
        replace(config, after)


def own_hosts(config: Path) -> frozenset[str]:
    """The names that the user's own Host lines spell out."""
    lines = _HOST_LINE.findall(os.fsdecode(_read(config)))
    return frozenset(name.strip('"') for line in lines for name in line.split())
