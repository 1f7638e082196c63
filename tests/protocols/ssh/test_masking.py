"""Personal data reaches neither the client nor the disk, by any route."""

import gzip
import secrets

import pytest
from stdnum.br import cpf as cpfs

from tests.harness.sshd import PROMPT
from tests.harness.waiting import until

pytestmark = pytest.mark.sample(3)

STARS = b"*" * 14


@pytest.fixture
def cpf():
    """A valid one that no other test has."""
    stem = str(secrets.randbelow(8 * 10**8) + 10**8)
    return cpfs.format(next(filter(cpfs.is_valid, (f"{stem}{check:02}" for check in range(100)))))


@pytest.fixture
def customers(remote, cpf):
    (remote / "customers.csv").write_text(f"7,{cpf},ana@example.com,4111 1111 1111 1111,active\n")
    return remote / "customers.csv"


MASKED_ROW = b"7," + b",".join(b"*" * size for size in (14, 15, 19)) + b",active"


def assert_not_stored(bastion, cpf, mark):
    """Looks once the session has been sealed and indexed, so that every copy has been made."""
    [session] = until(lambda: [s for s in bastion.sessions("--search", mark) if s["ended"]], "the session")
    bastion.event("session.end", session=session["id"])
    spellings = (cpf.encode(), cpfs.compact(cpf).encode())
    assert [path for path, data in bastion.stored().items() if any(s in data for s in spellings)] == []
    return session


def test_a_command(bastion, route, customers, cpf, mark):
    done = route.ssh(f"cat {customers}; cat {customers} >&2; echo {mark}")
    assert (done.stdout, done.returncode) == (MASKED_ROW + f"\n{mark}\n".encode(), 0)
    row, notice = done.stderr.splitlines()
    assert row == MASKED_ROW
    assert notice.startswith(b"bastion: ") and b"masked" in notice
    session = assert_not_stored(bastion, cpf, mark)
    assert bastion.event("action.end", session=session["id"])["masked"] == {"cpf": 2, "email": 2, "card": 2}
    # The search for a value reads these files, although the disk does not show what is in them.
    bastion.event("transcript", session=session["id"])
    kept = [path for path, data in bastion.stored().items() if session["id"] in path.name and MASKED_ROW in data]
    assert sorted(path.suffix for path in kept) == [".cast", ".json"]
    assert not any(b"active" in path.read_bytes() for path in kept)


@pytest.mark.parametrize("way", ["named", "jump", "menu"])
def test_a_shell(bastion, route, customers, cpf, mark):
    terminal = route.shell()
    terminal.type(f"cat {customers}; echo {mark}\r")
    assert MASKED_ROW in terminal.expect(PROMPT)
    terminal.close()
    session = assert_not_stored(bastion, cpf, mark)
    assert MASKED_ROW.decode() in bastion.audit("replay", session["id"], "--text")


def test_a_value_typed_key_by_key_is_not_stored(bastion, route, cpf, mark):
    terminal = route.shell()
    terminal.type(f": {mark} ")
    terminal.expect(f"{mark} ")
    for key in cpf[:-1]:
        terminal.type(key)
        terminal.expect(key)
    terminal.type(f"{cpf[-1]}\rexit\r")
    terminal.wait()
    session = assert_not_stored(bastion, cpf, mark)
    assert cpf[:11] not in bastion.audit("replay", session["id"], "--text")


def test_a_value_in_a_command_is_not_stored(bastion, route, customers, cpf, mark):
    assert route.ssh(f"grep -c {cpf} {customers}; echo {mark}").stdout == f"1\n{mark}\n".encode()
    session = assert_not_stored(bastion, cpf, mark)
    assert STARS.decode() in bastion.event("action", session=session["id"])["text"]


@pytest.mark.parametrize("copier", [["scp"], ["scp", "-O"], ["rsync"]], ids=" ".join)
def test_neither_a_copied_file_nor_its_name_is_stored(bastion, routes, copier, customers, cpf, tmp_path, mark):
    route, named = routes.named, customers.rename(customers.with_name(f"{cpf}.csv"))
    assert route.client.run(*copier, f"{route.destination}:{named}", tmp_path).returncode == 0
    assert (tmp_path / named.name).read_bytes() == named.read_bytes()
    route.ssh(f"echo {mark}")
    assert_not_stored(bastion, cpf, mark)


def test_a_value_split_across_packets(route, cpf):
    done = route.ssh(f"printf {cpf[:6]}; sleep 0.3; echo {cpf[6:]}")
    assert done.stdout == STARS + b"\n"


def test_a_value_in_colour(route, customers, cpf):
    done = route.ssh(f"grep --color=always -F {cpf[4:7]}. {customers}", options=["-tt", "-q"])
    assert b"\x1b[" in done.stdout
    assert done.stdout.count(b"*") == MASKED_ROW.count(b"*")


def test_every_value_in_a_large_file(route, customers):
    customers.write_bytes(customers.read_bytes() * 20_000)
    assert route.ssh(f"cat {customers}").stdout == (MASKED_ROW + b"\n") * 20_000


def test_binary_output_passes_for_a_user_with_download(bastion, route, customers, cpf, mark):
    done = route.ssh(f"printf '\\0\\1'; cat {customers}; echo {mark} >&2")
    assert done.stdout == b"\0\1" + customers.read_bytes()
    assert_not_stored(bastion, cpf, mark)


def test_an_archive_is_the_same_as_direct_for_a_user_with_download(routes, customers):
    assert customers.read_bytes() in routes.same_ssh(f"tar -C {customers.parent} -c .").stdout
    assert gzip.decompress(routes.same_ssh(f"gzip -c {customers}").stdout) == customers.read_bytes()


def test_binary_output_is_masked_for_others_and_they_are_told(routes_of, way, customers):
    done = getattr(routes_of("operator"), way).ssh(f"printf '\\0\\1'; cat {customers}")
    assert done.stdout == b"\0\1" + MASKED_ROW + b"\n"
    assert done.stderr.startswith(b"bastion: ") and b"masked" in done.stderr


def test_binary_output_on_a_terminal_is_masked(route, customers):
    assert MASKED_ROW in route.ssh(f"printf '\\0\\1'; cat {customers}", options=["-tt"]).stdout
