"""`bastion login`, `logout` and sent verbs, in a home of their own, against a real bastion and provider."""

import json
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness.daemon import free_port
from tests.harness.laptop import BASTION, Laptop

pytestmark = pytest.mark.sample(4)

OWN_CONFIG = b"# mine\r\nHost elsewhere\r\n  Port 2200\r\n"


@pytest.fixture(scope="module")
def bastion(start_module_bastion, provider):
    provider.account("lia", groups=["engineering"])
    return start_module_bastion(provider=provider)


@pytest.fixture
def laptop(tmp_path):
    with closing(Laptop(tmp_path / "home")) as client:
        yield client


def test_login_renewal_and_logout(bastion, laptop):
    laptop.configure(OWN_CONFIG)
    before = laptop.files()
    laptop.login(f"127.0.0.1:{bastion.port}", first_contact=True)
    assert laptop.ssh("web-1", "echo ana@example.com").stdout == b"***************\n"
    assert laptop.ssh("deploy+web-1@bastion", "true").returncode == 0
    assert b"lia@example.com" in laptop.bastion("whoami").stdout
    assert stat.S_IMODE((laptop.folder / "bastion").stat().st_mode) == 0o700
    assert b"bastion" not in laptop.ssh("-G", "elsewhere").stdout

    certificate = laptop.folder / "bastion/key-cert.pub"
    for words in ([], [f"127.0.0.1:{bastion.port}"]):
        old = certificate.read_text()
        laptop.login(*words)
        assert certificate.read_text() != old
    assert laptop.config.read_bytes().count(b"Include") == 1

    assert laptop.bastion("logout").returncode == 0
    assert laptop.files() == before
    assert laptop.bastion("logout").stdout == b"Not signed in.\n"


def test_a_new_laptop_under_another_name_for_the_bastion(bastion, tmp_path):
    with closing(Laptop(tmp_path / "Lia Souza")) as laptop:
        laptop.login(f"localhost:{bastion.port}", first_contact=True)
        assert laptop.ssh("deploy+web-1@bastion", "echo hello").stdout == b"hello\n"
        laptop.bastion("logout")
        assert laptop.files() == {}


def test_the_users_own_host_blocks_are_used_and_kept(bastion, laptop):
    laptop.known_hosts.write_text(bastion.http.get("/v1/known_hosts").text)
    own = (
        f"Host bastion\n  HostName 127.0.0.1\n  Port {bastion.port}\n"
        f"  UserKnownHostsFile {laptop.known_hosts}\n  BatchMode yes\nHost web-1\n  Port 2200\n"
    )
    laptop.configure(own.encode())
    assert "Use deploy+web-1@bastion" in laptop.login()
    assert b"proxyjump" not in laptop.ssh("-G", "web-1").stdout
    assert laptop.ssh("deploy+web-1@bastion", "true").returncode == 0


def test_a_verb_keeps_its_words_and_its_status(bastion, laptop):
    laptop.login(f"127.0.0.1:{bastion.port}", first_contact=True)
    assert [row["target"] for row in json.loads(laptop.bastion("ls", "--json").stdout)] == ["web-1"]
    sent, direct = (
        laptop.bastion("replay", "it's; two words"),
        laptop.ssh("bastion", '''replay "it's; two words"'''),
    )
    assert (sent.returncode, sent.stderr) == (direct.returncode, direct.stderr)
    assert sent.returncode != 0
    assert b"it's; two words" in sent.stderr


@pytest.mark.parametrize("keys", ["no\r", "\x03"])
def test_a_host_key_that_is_not_accepted_leaves_nothing(bastion, laptop, keys):
    terminal = laptop.terminal(*BASTION, "login", f"127.0.0.1:{bastion.port}")
    terminal.expect("continue connecting")
    terminal.type(keys)
    assert terminal.wait() == 1
    assert b"Traceback" not in terminal.output
    assert laptop.files() == {}


def test_a_failed_login_keeps_the_last_one(bastion, laptop):
    laptop.login(f"127.0.0.1:{bastion.port}", first_contact=True)
    before = laptop.files()
    done = laptop.bastion("login", f"127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert b"did not succeed" in done.stderr
    assert laptop.files() == before


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["login"], "bastion login HOST[:PORT]"),
        (["whoami"], "bastion login HOST[:PORT]"),
        (["sevre"], "no command 'sevre'. Did you mean 'serve'?"),
        (["login", "127.0.0.1:99999"], "is not HOST or HOST:PORT"),
        (["login", "https://127.0.0.1"], "is not HOST or HOST:PORT"),
    ],
)
def test_mistakes_are_explained(laptop, words, problem):
    done = laptop.bastion(*words)
    assert done.returncode == 1
    assert problem in done.stderr.decode()
    assert laptop.files() == {}


def test_a_folder_of_the_users_is_neither_used_nor_deleted(laptop):
    (laptop.folder / "bastion").mkdir(parents=True)
    (laptop.folder / "bastion/key").write_text("mine")
    assert b"Move it away" in laptop.bastion("login", f"127.0.0.1:{free_port()}").stderr
    laptop.bastion("logout")
    assert list(laptop.files().values()) == [b"mine"]


def test_the_laptop_commands_do_not_import_the_server():
    script = "import sys, bastion.client.laptop; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    others = {name for name in modules if name.startswith("bastion.") and name.split(".")[1] != "client"}
    assert others == {"bastion.base", "bastion.base.alias"}
    assert not {"asyncssh", "sqlalchemy", "pydantic", "protocols", "recordings"} & set(modules)
