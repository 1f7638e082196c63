"""One file of random bytes, each way over SFTP."""

import filecmp
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.report import Row, compare
from benchmarks.rig import ssh_rig, succeeded
from benchmarks.turns import Run, WrongResult, take_turns
from tests.harness.routes import Route


def _copy(verb: str, original: Path, route: Route) -> float:
    copy = original.with_name("copy")
    batch = f'{verb} "{original}" "{copy}"\n'.encode()
    start = time.perf_counter()
    succeeded(route.client.run("sftp", "-b", "-", route.destination, input=batch, timeout=None))
    seconds = time.perf_counter() - start
    if not filecmp.cmp(original, copy, shallow=False):
        raise WrongResult(f"{verb} by {route.name} changed the file")
    copy.unlink()
    return seconds


def measure(run: Run) -> Iterator[Row]:
    size = run.scaled(256_000_000)
    with ssh_rig(run.folder) as rig:
        original = rig.home / "original"
        original.write_bytes(os.urandom(size))
        for work, verb in (("File download", "get"), ("File upload", "put")):
            samples = take_turns(rig.routes, run.scaled(5), partial(_copy, verb, original))
            yield from compare(work, samples, size=size, least_speed=0.6)
