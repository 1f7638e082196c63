"""Small JSON answers and one large one by `curl`, with fields masked."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks import customers
from benchmarks.haproxy import PEER, haproxy
from benchmarks.report import Row, compare
from benchmarks.rig import at_once, running_bastion
from benchmarks.turns import Run, WrongResult, take_turns
from tests.harness.https import https_listener, url_of
from tests.harness.postgres import listener_ca, make_certificate, token

_REQUESTS = 2400


def _get(path: str, clients: int, count: int, route: tuple[str, str, list[str]]) -> float:
    name, url, options = route
    command = ["curl", "--disable", "--noproxy", "*", "-fsS", "--fail-early", "--http1.1", *options, url + path]
    seconds, outputs = at_once(command, clients)
    if not all(customers.as_due(output, count, 0 if name == PEER else 3) for output in outputs):
        raise WrongResult(f"the JSON by {name} is not what policy asks for")
    return seconds


def measure(run: Run) -> Iterator[Row]:
    count, folder = run.scaled(100_000), run.folder
    make_certificate(folder)
    (folder / "one").write_bytes(customers.as_json(1))
    size = (folder / "all").write_bytes(customers.as_json(count))
    answer = "http-request return content-type application/json file"
    with ExitStack() as stack:
        # It answers from one buffer, which must hold the whole file.
        lines = "mode http", f"{answer} all if {{ path /export }}", f"{answer} one"
        port = stack.enter_context(haproxy(folder, *lines, tls=True, buffer=size + 65536))
        crm = {"protocol": "http", "url": f"https://127.0.0.1:{port}", "ca_file": folder / "ca.crt"}
        config = https_listener() | {"targets": {"crm": crm}}
        bastion = stack.enter_context(running_bastion(folder, config, customers.policy("crm")))
        server = f"server crm 127.0.0.1:{port} ssl verify required ca-file ca.crt"
        peer = stack.enter_context(haproxy(folder, "mode http", server, tls=True))
        ours = ["--cacert", listener_ca(bastion), "--oauth2-bearer", token(bastion.user(), "crm")]
        routes = {
            PEER: (PEER, f"https://127.0.0.1:{peer}", ["--cacert", folder / "ca.crt"]),
            "listener": ("listener", url_of(bastion, "crm"), ours),
        }
        for clients, work in ((1, "1 client"), (8, "8 clients")):
            requests = run.scaled(_REQUESTS // clients)
            samples = take_turns(routes, run.scaled(3), partial(_get, f"/find/[1-{requests}]", clients, requests))
            yield from compare(f"HTTP: small masked JSON, {work}", samples, count=requests)
        samples = take_turns(routes, run.scaled(5), partial(_get, "/export", 1, count))
        yield from compare(
            f"HTTP: {size / 1e6:.0f} MB of JSON, three fields masked", samples, size=size, least_speed=0.15
        )
