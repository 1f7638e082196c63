"""Export, verification and console pages, on one log as it grows from 100,000 to 1,000,000 events."""

import contextlib
import hashlib
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bastion.archive.storage import open_storage
from bastion.base.clock import Clock
from benchmarks import big_log
from benchmarks.report import Row
from benchmarks.turns import Run, WrongResult
from tests.harness.bastion import Bastion
from tests.harness.issuer import Issuer
from tests.harness.provider import Provider, browse

PAGES = (
    *("/", "/log", "/log?user=user7@example.com", "/log?type=alert", "/log?since=2000-01-01", "/log?until=2000-01-01"),
    *("/sessions", "/sessions?target=db-7", "/sessions?user=nobody"),
)
_VISITS = 15
_ROLES = {"auditor": ["security"]}


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    megabytes: float


def _cost(command: list[str], output: Path) -> Cost:
    peak = 0
    with output.open("wb") as file, subprocess.Popen(command, stdout=file) as process:
        # The kernel's own figure for a child's peak starts from its parent's.
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peak = int(found[1])
            time.sleep(0.02)
    if ended[1]:
        raise WrongResult(f"{command} failed: {output.read_bytes()[-500:]!r}")
    return Cost(ended[2].ru_utime + ended[2].ru_stime, peak * 1024 / 1e6)


def _verbs(bastion: Bastion, events: int) -> dict[str, Cost]:
    output, bundle, costs = bastion.folder / "output", bastion.folder / "bundle", {}
    for form in ("jsonl", "csv", "bundle"):
        path = bundle if form == "bundle" else output
        costs[f"Export as {form}"] = _cost(bastion.command("audit", "export", "--format", form), path)
        with path.open("rb") as file:
            if sum(1 for _ in file) < events:
                raise WrongResult(f"the {form} export lacks events")
    costs["Verify the store"] = _cost(bastion.command("audit", "verify"), output)
    key = bastion.local("audit", "key").strip()
    costs["Verify a bundle"] = _cost(bastion.command("audit", "verify", bundle, "--key", key), output)
    return costs


def _pages(bastion: Bastion, cookie: str) -> dict[str, float]:
    """Milliseconds, taking turns."""
    samples: dict[str, list[float]] = {page: [] for page in PAGES}
    for page in PAGES * _VISITS:
        start = time.perf_counter()
        bastion.http.get(page, headers={"Cookie": cookie}).raise_for_status()
        samples[page].append((time.perf_counter() - start) * 1e3)
    return {page: statistics.median(values) for page, values in samples.items()}


def measure(run: Run) -> Iterator[Row]:
    small = max(10, run.scaled(1000))
    # The first size measures only what a verb costs to start.
    sizes, verbs, pages = (0, small, small * 10), [], []
    with contextlib.ExitStack() as stack:
        issuer = stack.enter_context(contextlib.closing(Issuer()))
        (run.folder / "provider").mkdir()
        provider = stack.enter_context(contextlib.closing(Provider(run.folder / "provider")))
        bastion = stack.enter_context(contextlib.closing(Bastion(run.folder, issuer)))
        bastion.configure({"identity": {"people": provider.identity(bastion.console)}}, {"roles": _ROLES})
        bastion.start()
        provider.account("rita", groups=["security"])
        cookie = browse(f"{bastion.console}/sign-in/people", "rita").request.headers["Cookie"]
        storage = stack.enter_context(open_storage(bastion.state, Clock()))
        policy, start = hashlib.sha256(bastion.policy_file.read_bytes()).hexdigest(), time.time() - sizes[-1] * 60
        for done, size in zip((0, *sizes), sizes, strict=False):
            big_log.grow(storage, range(done, size), start, policy)
            verbs.append(_verbs(bastion, size * big_log.SESSION))
            pages.append(_pages(bastion, cookie))
    few, many = (size * big_log.SESSION for size in sizes[1:])

    def row(work: str, unit: str, before: float, after: float, slack: float = 0) -> Row:
        required = "at most 1.5x" + (f" + {slack} {unit}" if slack else "")
        met = after <= 1.5 * before + slack
        return Row(work, f"{many:,} events", unit, after, f"{few:,}", before, before / after, required, met)

    for work, idle in verbs[0].items():
        before, after = verbs[1][work], verbs[2][work]
        each = [(cost.cpu_seconds - idle.cpu_seconds) / count * 1e6 for cost, count in ((before, few), (after, many))]
        yield row(f"{work}, CPU an event", "µs", *each)
        yield row(f"{work}, peak memory", "MB", before.megabytes, after.megabytes)
    for page in PAGES:
        yield row(f"`{page}`", "ms", pages[1][page], pages[2][page], 5)
