"""A log with personal data in it, printed by `cat`: masked, and recorded whole."""

import random
import time
from collections.abc import Iterator
from functools import partial

from faker import Faker

from benchmarks.report import Row, compare
from benchmarks.rig import PEER, ssh_rig
from benchmarks.turns import Run, WrongResult, take_turns
from tests.harness.routes import Route

_LINES = 2000
_LINES_PER_VALUE = 10


def _log(size: int) -> tuple[bytes, bytes]:
    """About `size` bytes of log, in clear and as it should look masked."""
    dice, fake = random.Random(0), Faker("pt_BR")
    fake.seed_instance(0)
    makers = (fake.cpf, fake.safe_email, partial(fake.credit_card_number, "visa16"))
    clear = masked = ""
    for number in range(_LINES):
        value = "" if number % _LINES_PER_VALUE else dice.choice(makers)()
        line = (
            f"{fake.iso8601()} INFO {fake.ipv4_private()} GET /orders/{dice.randrange(10**6)} "
            f"status=200 bytes={dice.randrange(10**5)} ms={dice.random() * 90:.1f} customer {{}} done\n"
        )
        clear += line.format(value)
        masked += line.format("*" * len(value))
    copies = max(1, size // len(clear))
    return clear.encode() * copies, masked.encode() * copies


def _print(option: str, clear: bytes, masked: bytes, route: Route) -> float:
    with route.start("echo ready; read go; cat log", options=[option]) as ssh:
        ssh.stdout.readline()
        start = time.perf_counter()
        ssh.stdin.write(b"\n")
        output = ssh.stdout.read()
        seconds = time.perf_counter() - start
    # A terminal echoes the newline that started it, and adds a carriage return to each line.
    if output.replace(b"\r", b"").lstrip() != (clear if route.name == PEER else masked):
        raise WrongResult(f"the text by {route.name} is not what policy asks for")
    return seconds


def measure(run: Run) -> Iterator[Row]:
    with ssh_rig(run.folder, detect=["all"]) as rig:
        for work, option, size, least_speed in (
            ("Masked, recorded text", "-T", 64_000_000, 0.5),
            ("The same on a terminal", "-tt", 8_000_000, None),
        ):
            clear, masked = _log(run.scaled(size))
            (rig.home / "log").write_bytes(clear)
            samples = take_turns(rig.routes, run.scaled(5), partial(_print, option, clear, masked))
            yield from compare(work, samples, size=len(clear), least_speed=least_speed)
