"""Replaces a file that ssh may be reading at this moment."""

import os
import stat
import tempfile
from pathlib import Path


def replace(path: Path, content: bytes) -> None:
    """The change is atomic. A symbolic link is written through, and the file keeps its mode and owner."""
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
