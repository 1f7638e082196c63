"""`bastion connect`, with real ssh and psql, against a real bastion."""

import os
import shlex
import signal
import socket
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import psycopg
import pytest
import trio

from bastion.client import port
from tests.harness.postgres import binary
from tests.harness.sockets import Server, echo_at_end, read_all
from tests.harness.waiting import DEADLINE, until

POLICY = {
    "grant": [
        {"id": "hosts", "groups": ["engineering"], "targets": ["web-1"], "logins": ["deploy"]},
        {"id": "shop", "groups": ["engineering"], "targets": ["shop"], "logins": ["app", "reader"]},
        {"id": "echo", "groups": ["engineering"], "targets": ["echo"]},
    ]
}


@pytest.fixture(scope="module")
def shop(postgres):
    return postgres.database()


@pytest.fixture(scope="module")
def bastion(start_module_bastion, shop):
    with closing(Server(echo_at_end)) as echo:
        targets = {"shop": shop.target("app", "reader"), "echo": {"protocol": "tcp", "address": echo.address}}
        yield start_module_bastion({"targets": targets}, POLICY)


@pytest.fixture
def ana(bastion):
    with closing(bastion.user("ana")) as client:
        yield client


def connect(client, *words):
    return sys.executable, "-m", "bastion", "-F", client.config, "connect", *words


def waiting(client, *words):
    """A tunnel with no command, and the variables that it printed."""
    process = client.start(*connect(client, *words))
    assert b"is open until Ctrl-C" in process.stderr.readline()
    return process, dict(word.split("=", 1) for word in shlex.split(process.stdout.read(4096).decode())[1::2])


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_command_finds_the_database_and_its_status_is_returned(ana, shop):
    psql = f"{binary('psql')} -XAtc 'select current_user, current_database()'"
    script = f'{psql} -h "$PGHOST" -p "$PGPORT"; {psql} "$DATABASE_URL"; echo "$PGHOST"; exit 7'
    done = ana.run(*connect(ana, "reader+SHOP", "--", "sh", "-c", script), env={"PGSERVICE": "elsewhere"})
    *rows, folder = done.stdout.decode().splitlines()
    assert (done.returncode, done.stderr, rows) == (7, b"", [f"reader|{shop.name}"] * 2)
    assert not Path(folder).exists()


def test_ctrl_c_cancels_the_query_and_keeps_the_tunnel(ana, shop):
    terminal = ana.terminal(*connect(ana, "shop", "--", binary("psql"), "-XAt"))
    terminal.expect("=> ")
    terminal.type("select pg_sleep(600);\r")
    asleep = f"select 1 from pg_stat_activity where datname = '{shop.name}' and wait_event = 'PgSleep'"
    until(lambda: shop.run(asleep), "the query to start")
    terminal.type("\x03")
    terminal.expect("canceling statement")
    terminal.expect("=> ")
    terminal.type("select current_user || 6 * 7;\r")
    terminal.expect("app42")
    terminal.type("\\q\r")
    assert terminal.wait() == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_with_no_command_it_waits_and_leaves_nothing(ana, number):
    process, variables = waiting(ana, "shop")
    folder = Path(variables["PGHOST"])
    assert folder.stat().st_mode & 0o777 == 0o700
    with psycopg.connect(variables["DATABASE_URL"]) as connection:
        assert connection.execute("select current_user").fetchone() == ("app",)
    children = psutil.Process(process.pid).children(recursive=True)
    assert "ssh" in [child.name() for child in children]
    process.send_signal(number)
    assert process.wait(DEADLINE) == (0 if number == signal.SIGINT else -number)
    until(lambda: not any(map(alive, children)) and not folder.exists(), "ssh to end and the folder to go")


def test_a_signal_reaches_the_command(ana):
    process = ana.start(*connect(ana, "echo", "--", "sh", "-c", "echo $TUNNEL_HOST; exec sleep 600"))
    assert process.stdout.readline() == b"127.0.0.1\n"
    children = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    assert process.wait(DEADLINE) == 128 + signal.SIGTERM
    assert not any(map(alive, children))


def test_a_database_on_a_port_and_a_tunnel_that_dies(ana):
    process, variables = waiting(ana, "shop", "--port", "0")
    assert variables["PGHOST"] == "127.0.0.1"
    with psycopg.connect(variables["DATABASE_URL"]) as connection:
        assert connection.execute("select repeat('x', 1000000)").fetchone() == ("x" * 1_000_000,)
    assert b"Cannot listen on port" in ana.run(*connect(ana, "echo", "--port", variables["PGPORT"])).stderr
    next(child for child in psutil.Process(process.pid).children() if child.name() == "ssh").kill()
    assert process.wait(DEADLINE) == 1
    assert b"has closed" in process.stderr.read()


def test_a_tcp_target_is_carried_with_half_close(ana):
    _, variables = waiting(ana, "echo")
    with socket.create_connection((variables["TUNNEL_HOST"], int(variables["TUNNEL_PORT"])), DEADLINE) as connection:
        connection.sendall(b"hello")
        connection.shutdown(socket.SHUT_WR)
        assert read_all(connection) == b"hello"


def test_a_port_serves_only_its_owner(tmp_path, monkeypatch):
    async def scenario():
        answers = []
        with socket.socket(socket.AF_UNIX) as tunnel:
            tunnel.bind(str(tmp_path / "s"))
            tunnel.listen()
            tunnel.settimeout(DEADLINE)
            listeners = await port.listen(0)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(port.relay, listeners, tmp_path / "s")
                async with await trio.open_tcp_stream(*listeners[0].socket.getsockname()) as own:
                    with (await trio.to_thread.run_sync(tunnel.accept))[0] as far:
                        far.sendall(b"welcome")
                    answers.append(await own.receive_some())
                # To a relay that runs as someone else, this process is the stranger.
                monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
                async with await trio.open_tcp_stream(*listeners[0].socket.getsockname()) as stranger:
                    with trio.fail_after(DEADLINE):
                        answers.append(await stranger.receive_some())
                nursery.cancel_scope.cancel()
        return answers

    assert trio.run(scenario) == [b"welcome", b""]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["shpo"], 1, "Did you mean 'shop'?"),
        (["postgres+shop"], 1, "no login 'postgres' on shop"),
        (["web-1"], 1, "ssh deploy+web-1@bastion"),
        (["shop:5432"], 1, "is not TARGET"),
        (["shop", "--", "no-such-program"], 127, "cannot run no-such-program"),
    ],
)
def test_mistakes_are_explained(ana, words, status, message):
    done = ana.run(*connect(ana, *words))
    assert done.returncode == status
    assert message in done.stderr.decode()
    assert b"Traceback" not in done.stderr


def test_without_a_certificate_the_command_is_not_run(bastion):
    client = bastion.client()
    done = client.run(*connect(client, "shop", "--", "echo", "ran"))
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"bastion login" in done.stderr
