"""Writes out the files and policy versions of a bundle that has been verified."""

import contextlib
import re
from pathlib import Path
from typing import BinaryIO

from bastion.audit import bundle


def unpack(stream: BinaryIO, folder: Path, max_line: int) -> int:
    """Returns how many. `folder` must be new. Raises OSError or `MalformedBundle`."""
    folder.mkdir(0o700)
    count, file = 0, None
    with contextlib.ExitStack() as current:
        for record in bundle.BundleReader(stream, max_line):
            if record.get("record") == "data" and file:
                file.write(bundle.binary(record, "base64"))
                continue
            current.close()
            file = None
            if name := _name(record):
                file = current.enter_context((folder / name).open("xb"))
                count += 1
    return count


def _name(record: bundle.BundleRecord) -> str | None:
    """Whoever signed the bundle chose the names, so none may lead out of the folder or be hidden."""
    match record.get("record"):
        case "policy":
            name = f"policy-{bundle.text(record, 'version')}.toml"
        case "file":
            name = bundle.text(record, "name")
        case _:
            return None
    return re.sub(r"^[.-]|[^A-Za-z0-9.-]", "_", name)
