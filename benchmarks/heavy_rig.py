"""Bastions that each have a typist, and the heavy inputs of the conformance suite to run beside them."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

from benchmarks.rig import succeeded
from benchmarks.turns import WrongResult
from benchmarks.typist import Typist
from tests.conformance import heavy
from tests.conformance.heavy import Heavy
from tests.conformance.plain_http import Http
from tests.conformance.subjects import Mariadb, Postgres, Ssh
from tests.harness import mysql, postgres
from tests.harness.bastion import Bastion
from tests.harness.issuer import Issuer
from tests.harness.meter import Meter
from tests.harness.routes import Route
from tests.harness.sshd import Sshd
from tests.harness.waiting import until

_TYPING = {"id": "typing", "users": ["bruno"], "targets": ["web-1"], "logins": ["deploy"]}
_TOO_LARGE = re.compile(r"(larger|longer) than|too large|over the limit")
_PATIENCE = 1200


@dataclass(frozen=True)
class Cost:
    """What one heavy input cost. Times are in seconds, and `memory` is how far the relay grew, in bytes."""

    slowest_echo: float
    longest_step: float
    processor: float
    memory: int
    refused: bool


class HeavyRig:
    def __init__(self, stack: ExitStack, folder: Path, host: Sshd, targets: dict, policy: dict) -> None:
        issuer = stack.enter_context(closing(Issuer()))
        self.bastion = bastion = stack.enter_context(closing(Bastion(Path(tempfile.mkdtemp(dir=folder)), issuer)))
        masks = [*policy["mask"], {"id": "typing", "targets": ["web-1"], "detect": ["all"]}]
        policy = policy | {"grant": [*policy["grant"], _TYPING], "mask": masks}
        bastion.configure({"targets": targets | {"web-1": host.target()}}, policy)
        host.trust(bastion.local("ca", "show", "targets"))
        self._meter = Meter(bastion, calls=False)
        bastion.start()
        self.ana = bastion.user("ana")
        self._typist = Typist(Route("typist", bastion.user("bruno"), "deploy+web-1@bastion"))

    def cost(self, given: Heavy, client=None) -> Cost:
        relay, client = self.bastion.process, client or self.ana
        with ExitStack() as stack:
            # Files, so that this process has nothing to do but type.
            stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            stdin.write(given.input.encode())
            stdin.seek(0)
            self._meter.reset()
            Path(f"/proc/{relay.pid}/clear_refs").write_text("5")
            memory, spent = relay.memory_info().rss, sum(relay.cpu_times()[:4])
            running, echoes = client.start(*given.command, stdin=stdin, stdout=stdout, stderr=stderr), []
            while running.poll() is None:
                echoes.append(self._typist.press())
            step, spent = self._meter.longest.seconds, sum(relay.cpu_times()[:4]) - spent
            peak = int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{relay.pid}/status").read_text())[0]) * 1024
            stdout.seek(0)
            stderr.seek(0)
            done = subprocess.CompletedProcess(given.name, running.returncode, stdout.read(), stderr.read())
        refused = bool(done.returncode and _TOO_LARGE.search(self._last_reasons()))
        if not (refused or given.went_well(done)):
            raise WrongResult(f"{given.name} ended with {done.returncode}: {(done.stdout[:300], done.stderr[-500:])}")
        return Cost(max(echoes), step, spent, max(peak - memory, 0), refused)

    def _last_reasons(self) -> str:
        """What the log says of the last session. A client whose answer has begun can only be cut off."""
        events = self.bastion.events(user="ana")
        last = [event for event in events if event["type"] == "session.start"][-1]["session"]
        return " ".join(event.get("reason", "") for event in events if event.get("session") == last)


@contextmanager
def _servers(folder: Path) -> Iterator[Callable[[str], object]]:
    large = {"max_allowed_packet": "1G", "group_concat_max_len": "1G"}
    with ExitStack() as stack:
        (folder / "mariadb").mkdir()
        servers = {
            "sshd": stack.enter_context(closing(Sshd(folder / "sshd"))),
            "postgres": stack.enter_context(closing(postgres.Postgres())),
            "mariadb": stack.enter_context(closing(mysql.MariaDB(folder / "mariadb", **large))),
        }
        yield servers.__getitem__


def _listings(folder: Path, host: Sshd, scale: float) -> Iterator[tuple[str, Cost]]:
    count, teams = heavy.sized(2000, scale), heavy.sized(500, scale)
    targets = {f"host-{n}": host.target() | {"labels": {"team": f"t{n % teams}"}} for n in range(count)}
    grants = [
        {"id": f"team-{n}", "groups": ["engineering"], "targets": [f"team=t{n}"], "logins": ["deploy"]}
        for n in range(teams)
    ]
    with ExitStack() as stack:
        rig = HeavyRig(stack, folder, host, targets, {"grant": grants, "mask": []})
        given = Heavy("`ls` of 2,000 targets under 500 grants", ("ssh", "bastion", "ls"), "\nhost-", count)
        yield given.name, rig.cost(given)


def _replays(rig: HeavyRig, subject: Postgres, scale: float) -> Iterator[tuple[str, Cost]]:
    count, auditor = heavy.sized(60_000, scale), rig.bastion.user("rita")
    script = "".join(f"select {n}, 'Recife' as city;\n" for n in range(count))
    # A session's start is listed to the second, and this one must be the latest.
    time.sleep(1)
    succeeded(rig.ana.run(*subject.reading_input(rig.ana), input=script.encode(), timeout=_PATIENCE))

    def ended() -> str | None:
        latest = max(json.loads(auditor.verb("sessions", "--user", "ana", "--json")), key=itemgetter("started"))
        return latest["id"] if latest["ended"] else None

    replay = "ssh", "bastion", "--", "replay", until(ended), "--text"
    given = Heavy("`replay` of 60,000 statements", replay, "as city", count)
    yield given.name, rig.cost(given, auditor)


def costs(folder: Path, scale: float) -> Iterator[tuple[str, Cost]]:
    """The name and the cost of each heavy input. Each is the first of its kind that its bastion meets."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    with _servers(folder) as server:
        host = server("sshd")
        for label, kind in (("SSH", Ssh), ("PostgreSQL", Postgres), ("MySQL", Mariadb), ("HTTP", Http)):
            with ExitStack() as stack:
                subject = stack.enter_context(closing(kind(server)))
                rig = HeavyRig(stack, folder, host, subject.targets, heavy.policy(subject))
                for given in subject.heavy_inputs(rig.ana, scale):
                    yield f"{label}: {given.name}", rig.cost(given)
                if kind is Postgres:
                    yield from _replays(rig, subject, scale)
        yield from _listings(folder, host, scale)
