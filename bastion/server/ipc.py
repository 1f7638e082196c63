"""How a server sends its children the files in force. They never read the disk, whose files may not be in force."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bastion.loader import load
from bastion.policy.snapshot import ConfigSnapshot

# These change only with a restart.
FIXED = ("listen", "state", "workers", "log_format", "storage")
LONGEST = 256 << 20
Texts = Sequence[Sequence[str]]


def waiting(started: ConfigSnapshot, new: ConfigSnapshot) -> list[str]:
    old, now = started.settings.server, new.settings.server
    return [key for key in FIXED if getattr(old, key) != getattr(now, key)]


def as_started(started: ConfigSnapshot, new: ConfigSnapshot) -> ConfigSnapshot:
    """The new snapshot, with the old values of the keys that change only with a restart."""
    kept = {key: getattr(started.settings.server, key) for key in waiting(started, new)}
    return replace(new, settings=replace(new.settings, server=new.settings.server.model_copy(update=kept)))


def write(started: ConfigSnapshot, now: ConfigSnapshot) -> Texts:
    return [now.texts] if now.texts == started.texts else [now.texts, started.texts]


def read(path: Path, texts: Texts, *, whole: bool) -> ConfigSnapshot:
    """Raises ValueError. Without `whole`, a mistake in a target or a grant does not matter."""
    (now, problems), *earlier = (load(path, thorough=False, texts=each) for each in texts)
    started, mistakes = earlier[0][0] if earlier else now, [str(problem) for problem in problems if problem.fatal]
    if now is None or started is None or (whole and mistakes):
        raise ValueError("; ".join(mistakes) or f"{path} could not be read as it was at the start")
    return as_started(started, now)


async def on_stdin() -> AsyncIterator[Any]:
    """Yields the server's messages, until it has gone."""
    reader = asyncio.StreamReader(LONGEST)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    while (line := await reader.readline()).endswith(b"\n"):
        yield json.loads(line)
